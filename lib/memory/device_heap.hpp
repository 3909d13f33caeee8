// The allocator for the GPU memory that a rank shares with the other ranks of its host.
#pragma once

#include "lib/memory/chunk_exchange.hpp"
#include "lib/memory/free_list.hpp"
#include "lib/memory/page_source.hpp"

#include <atomic>

namespace faro {

/// A best-fit allocator over chunks of GPU memory. A chunk goes back to the driver with its last
/// block. Allocating and freeing involve no stream, so a block must be idle when it is freed.
class DeviceHeap final : public PageSource, public std::enable_shared_from_this<DeviceHeap> {
public:
    /// As of cudaMalloc.
    static constexpr std::size_t alignment = 256;

    /// A block that is larger than `chunk_bytes` gets a chunk of its own.
    DeviceHeap(Device& device, std::size_t chunk_bytes)
        : device_(device), chunk_bytes_(chunk_bytes), exchange_(device) {}

    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) override;
    void trim() override { exchange_.await_unmapping(); }

    /// The size of all chunks that have been freed so far.
    [[nodiscard]] std::uint64_t released_bytes() const noexcept { return released_bytes_.load(); }

    /// Where local peers find a block of this heap, with ChunkExchange::try_reach().
    [[nodiscard]] ChunkExchange::Address publish(const std::byte* block);
    [[nodiscard]] ChunkExchange& exchange() noexcept { return exchange_; }

private:
    struct Chunk {
        std::uint64_t number;
        std::shared_ptr<DeviceMapping> mapping;
    };

    [[nodiscard]] std::uint64_t take(std::size_t bytes);
    void give_back(std::uint64_t start, std::size_t bytes) noexcept;

    Device& device_;
    std::size_t chunk_bytes_;
    std::mutex mutex_;
    /// By address, as are the gaps.
    std::map<std::uint64_t, Chunk> chunks_;
    std::uint64_t chunks_made_ = 0;
    std::atomic<std::uint64_t> released_bytes_ = 0;
    FreeList free_;
    ChunkExchange exchange_;
};

}  // namespace faro
