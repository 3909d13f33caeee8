#include "lib/memory/gpu_memory.hpp"

#include "lib/base/error.hpp"
#include "lib/base/units.hpp"
#include "lib/device/release_after.hpp"

#include <bit>

namespace faro {
namespace {

/// A peer maps each chunk once, so chunks are large. One that is partly used holds memory beyond
/// the limit, so they are also small against the limit.
constexpr std::size_t chunks_in_limit = 64;
constexpr std::size_t largest_shared_chunk = 64 * MiB;

/// How long a full GPU waits for the program's streams to finish with memory that it has dropped.
constexpr Duration release_timeout = 5s;

}  // namespace

Device& GpuMemory::open(const void* memory) {
    if (auto* known = device()) return *known;
    const std::lock_guard lock(mutex_);
    if (auto* known = device()) return *known;
    auto& opened = open_device(memory);
    const auto gpus = cuda_module().count();
    const auto ranks = static_cast<std::size_t>((sharers_ + gpus - 1) / gpus);
    const auto limit = wanted_limit_.value_or(opened.facts().memory_bytes / 4 / ranks);
    heap_ = std::make_shared<DeviceHeap>(
        opened, std::min(std::bit_floor(limit / chunks_in_limit), largest_shared_chunk));
    budget_ = std::make_shared<Budget>(heap_, Budget::OnGpu{limit});
    stream_ = opened.create_stream();
    device_.store(&opened, std::memory_order_release);
    return opened;
}

std::optional<GpuMemory::Route> GpuMemory::route(int peer) const {
    const std::lock_guard lock(mutex_);
    const auto found = routes_.find(peer);
    return found != routes_.end() ? std::optional(found->second) : std::nullopt;
}

void GpuMemory::set_route(int peer, Route route) {
    const std::lock_guard lock(mutex_);
    routes_[peer] = std::move(route);
}

std::size_t GpuMemory::give_back(std::size_t bytes) const {
    if (device() == nullptr) return 0;
    const auto before = heap_->released_bytes();
    std::size_t released = 0;
    // A chunk is freed only with its last block. Running shuffles refill the room, so this frees
    // at most the blocks that exist now.
    for (auto left = budget_->held() + budget_->pooled(); released < bytes && left > 0;) {
        const auto freed = budget_->give_back(std::max(bytes - released, budget_->pooled()));
        left = freed == 0 ? 0 : left - std::min(left, freed);
        released = heap_->released_bytes() - before;
    }
    return released;
}

void GpuMemory::copy(void* to, const void* from, std::size_t bytes) const {
    const auto done = device()->create_event();
    device()->copy(to, from, bytes, stream());
    done->record(stream());
    done->wait();
}

std::shared_ptr<std::byte> GpuMemory::borrow(std::size_t bytes) const {
    do {
        try {
            return budget_->borrow(bytes);
        } catch (const Error& error) {
            if (error.code() != ErrorCode::out_of_resources) throw;
        }
    } while (make_room(bytes));
    // Even with nothing to free, make_room() has waited for earlier chunks to be unmapped.
    return budget_->borrow(bytes);
}

bool GpuMemory::make_room(std::size_t bytes) const {
    return bytes <= device()->facts().memory_bytes &&
           (budget_->give_back(bytes) > 0 || await_release(release_timeout));
}

}  // namespace faro
