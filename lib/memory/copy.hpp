// Copying that does not push everything else out of the cache.
#pragma once

#include <cstddef>
#include <cstring>

namespace faro {

/// memcpy with stores that bypass the cache, and so need not fetch the lines they overwrite.
void stream_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept;

/// memcpy for pointers that may be null when there is nothing to copy.
inline void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes,
                       bool streaming = false) noexcept {
    if (streaming) return stream_bytes(target, source, bytes);
    if (bytes > 0) std::memcpy(target, source, bytes);
}

}  // namespace faro
