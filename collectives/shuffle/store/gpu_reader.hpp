// Giving a reader records that are in GPU memory, or that it wants there.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/shuffle/format/parcel.hpp"
#include "lib/memory/gpu_memory.hpp"

namespace faro::shuffle {

/// Some bytes of a parcel or a page.
struct StoredBytes {
    /// Points to the first of them, and keeps them alive.
    std::shared_ptr<const std::byte> memory;
    std::size_t size = 0;
    /// Null if they are in host memory.
    const GpuPart* gpu = nullptr;

    [[nodiscard]] StoredBytes part(std::size_t from, std::size_t to) const noexcept {
        return {{memory, memory.get() + from}, to - from, gpu};
    }
};

/// The GPU's side of one pass over a partition. It waits for the reader's stream only to copy from
/// host memory into the memory of an `allocator`, which is usable on that stream alone.
class GpuReader {
public:
    /// Without a `stream`, only download() may be called. `allocator` may be null.
    GpuReader(const GpuMemory& gpu, std::optional<Stream> stream,
              std::shared_ptr<DeviceAllocator> allocator) noexcept
        : gpu_(gpu), stream_(stream.value_or(Stream{})), allocator_(std::move(allocator)) {}

    /// Whether a Record may point to these bytes themselves.
    [[nodiscard]] bool can_lend(const StoredBytes& bytes) const noexcept;
    /// GPU bytes, for use on the stream.
    [[nodiscard]] std::shared_ptr<const std::byte> lend(const StoredBytes& bytes) const;

    /// GPU memory for use on the stream. Null for no bytes.
    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const;
    /// Copies into memory from allocate().
    void fill(std::byte* target, const StoredBytes& from) const;

    /// Copies into host memory.
    void download(std::byte* target, const StoredBytes& from) const;

private:
    [[nodiscard]] std::shared_ptr<std::byte> from_allocator(std::size_t bytes) const;

    const GpuMemory& gpu_;
    Stream stream_;
    std::shared_ptr<DeviceAllocator> allocator_;
};

}  // namespace faro::shuffle
