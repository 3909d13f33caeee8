#include "lib/memory/copy.hpp"

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace faro {

#if defined(__x86_64__)

void stream_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept {
    constexpr std::size_t line = 64;
    std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(target) % line);
    copy_bytes(target, source, done);
    for (; bytes - done >= line; done += line) {
        const auto* from = reinterpret_cast<const __m128i*>(source + done);
        auto* to = reinterpret_cast<__m128i*>(target + done);
        for (std::size_t part = 0; part < line / sizeof(__m128i); ++part) {
            _mm_stream_si128(to + part, _mm_loadu_si128(from + part));
        }
    }
    copy_bytes(target + done, source + done, bytes - done);
    // A later release store does not cover streaming stores without this.
    _mm_sfence();
}

#else

// Arm cores notice a run of whole-line stores and stop allocating for it by themselves.
void stream_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept {
    copy_bytes(target, source, bytes);
}

#endif

}  // namespace faro
