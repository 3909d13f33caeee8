#include "lib/memory/device_heap.hpp"

#include "lib/base/error.hpp"
#include "lib/base/units.hpp"

namespace faro {
namespace {

std::size_t whole_steps(std::size_t bytes, std::size_t step) noexcept {
    return std::max(step, (bytes + step - 1) / step * step);
}

}  // namespace

std::shared_ptr<std::byte> DeviceHeap::allocate(std::size_t bytes) {
    if (const auto all = device_.facts().memory_bytes; bytes > all) {
        fail(ErrorCode::out_of_resources, "cannot allocate {}: the GPU has {}", format_bytes(bytes),
             format_bytes(all));
    }
    bytes = whole_steps(bytes, alignment);
    const auto start = take(bytes);
    return {
        reinterpret_cast<std::byte*>(start),
        [heap = shared_from_this(), start, bytes](std::byte*) { heap->give_back(start, bytes); }};
}

ChunkExchange::Address DeviceHeap::publish(const std::byte* block) {
    const auto address = reinterpret_cast<std::uint64_t>(block);
    const std::lock_guard lock(mutex_);
    const auto& [start, chunk] = *std::prev(chunks_.upper_bound(address));
    return {exchange_.publish(chunk.number, chunk.mapping), chunk.number, address - start};
}

std::uint64_t DeviceHeap::take(std::size_t bytes) {
    std::unique_lock lock(mutex_);
    if (const auto start = free_.take(bytes)) return *start;
    lock.unlock();
    const auto size = whole_steps(std::max(bytes, chunk_bytes_), DeviceMapping::granularity);
    const std::shared_ptr mapping = device_.create_mapping(size);
    const auto start = reinterpret_cast<std::uint64_t>(mapping->bytes().data());
    lock.lock();
    const auto chunk = chunks_.emplace(start, Chunk{++chunks_made_, mapping}).first;
    try {
        if (size > bytes) free_.add({start + bytes, start + size});
    } catch (...) {
        chunks_.erase(chunk);
        throw;
    }
    return start;
}

void DeviceHeap::give_back(std::uint64_t start, std::size_t bytes) noexcept {
    std::unique_lock lock(mutex_);
    const auto chunk = std::prev(chunks_.upper_bound(start));
    const FreeList::Range bounds{chunk->first,
                                 chunk->first + chunk->second.mapping->bytes().size()};
    const auto gap = free_.take_neighbours({start, start + bytes}, bounds);
    try {
        if (gap != bounds) return free_.add(gap);
        auto unused = chunks_.extract(chunk);
        lock.unlock();
        released_bytes_ += bounds.end - bounds.start;
        exchange_.withdraw(unused.mapped().number, std::move(unused.mapped().mapping));
    } catch (const std::exception&) {
        // The chunk, or a peer's mapping of it, then stays as long as the heap.
    }
}

}  // namespace faro
