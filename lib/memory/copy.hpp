// Copying between cores, and past the cache.
#pragma once

#include <cstddef>
#include <cstring>

namespace faro {

/// memcpy for lines that may be in another core's cache. `streaming` stores bypass the cache, and
/// so need not fetch the lines they overwrite.
void copy_lines(std::byte* target, const std::byte* source, std::size_t bytes,
                bool streaming) noexcept;

/// The pointers may be null when there is nothing to copy.
inline void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes,
                       bool streaming = false) noexcept {
    constexpr std::size_t worth_prefetching = 2048;
    if (bytes >= worth_prefetching) return copy_lines(target, source, bytes, streaming);
    if (bytes > 0) std::memcpy(target, source, bytes);
}

}  // namespace faro
