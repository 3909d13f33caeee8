// Copying between cores, and past the cache.
#pragma once

#include <cstddef>
#include <cstring>

namespace faro {

/// memcpy into lines that may be in another core's cache.
void push_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept;

/// memcpy with stores that bypass the cache, and so need not fetch the lines they overwrite.
void stream_bytes(std::byte* target, const std::byte* source, std::size_t bytes) noexcept;

/// The pointers may be null when there is nothing to copy.
inline void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes,
                       bool streaming = false) noexcept {
    if (bytes == 0) return;
    if (streaming) return stream_bytes(target, source, bytes);
    std::memcpy(target, source, bytes);
}

}  // namespace faro
