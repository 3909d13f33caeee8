#include "lib/memory/copy.hpp"

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace faro {

#if defined(__x86_64__)
namespace {

constexpr std::size_t line_bytes = 64;

/// Processors prefetch for reading by themselves, but not for ownership. Asking this far ahead made
/// a copy into another die's lines 15% faster than glibc's; 512 to 2,048 measured alike.
constexpr std::size_t lead = 1024;

template <bool Streaming>
[[gnu::target("avx2,prfchw")]] void copy_with_avx2(std::byte* target, const std::byte* source,
                                                   std::size_t bytes) noexcept {
    std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(target) % line_bytes);
    std::memcpy(target, source, done);
    for (; bytes - done >= line_bytes; done += line_bytes) {
        if (!Streaming && bytes - done > lead) {
            __builtin_prefetch(source + done + lead);
            __builtin_prefetch(target + done + lead, 1);
        }
        const auto* from = reinterpret_cast<const __m256i*>(source + done);
        auto* to = reinterpret_cast<__m256i*>(target + done);
        const auto low = _mm256_loadu_si256(from);
        const auto high = _mm256_loadu_si256(from + 1);
        if constexpr (Streaming) {
            _mm256_stream_si256(to, low);
            _mm256_stream_si256(to + 1, high);
        } else {
            _mm256_store_si256(to, low);
            _mm256_store_si256(to + 1, high);
        }
    }
    std::memcpy(target + done, source + done, bytes - done);
    // A later release store does not cover streaming stores without this.
    if constexpr (Streaming) _mm_sfence();
}

}  // namespace
#endif

void push_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return copy_with_avx2<false>(target, source, bytes);
#endif
    std::memcpy(target, source, bytes);
}

void stream_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return copy_with_avx2<true>(target, source, bytes);
#endif
    // Arm cores notice a run of whole-line stores and stop allocating for it by themselves.
    std::memcpy(target, source, bytes);
}

}  // namespace faro
