// The GPU of a rank's shuffles.
#pragma once

#include "lib/memory/budget.hpp"
#include "lib/memory/device_heap.hpp"

namespace faro {

/// A GPU with its heap and budget, which are made when the rank first uses it. Any thread may call.
class GpuMemory {
public:
    /// How GPU records go to one peer.
    struct Route {
        bool direct = false;
        /// False if the peer may yet accept them directly.
        bool settled = true;
        /// Completes "because ...".
        std::string reason;
    };

    /// With no `limit`, `sharers` ranks divide a quarter of the GPUs that they see.
    GpuMemory(std::optional<std::size_t> limit, int sharers) noexcept
        : wanted_limit_(limit), sharers_(sharers) {}

    /// The first call chooses the rank's GPU: the one that holds `memory`, or else the thread's
    /// current one. Only a caller's thread knows that GPU, so device() is null until then.
    Device& open(const void* memory);
    [[nodiscard]] Device* device() const noexcept {
        return device_.load(std::memory_order_acquire);
    }

    /// By rank in the job. Nothing until GPU records have been sent to it.
    [[nodiscard]] std::optional<Route> route(int peer) const;
    void set_route(int peer, Route route);

    /// Returns at least `bytes` to the driver if it can, spilling if it must, and says how much.
    std::size_t give_back(std::size_t bytes) const;

    // The rest needs a device.

    [[nodiscard]] const std::shared_ptr<Budget>& budget() const noexcept { return budget_; }
    [[nodiscard]] DeviceHeap& heap() const noexcept { return *heap_; }

    /// A stream that never waits for the program's own, so waiting for it takes a bounded time.
    [[nodiscard]] Stream stream() const noexcept { return *stream_; }
    /// Copies on stream(), and waits for the copy.
    void copy(void* to, const void* from, std::size_t bytes) const;

    /// Memory that is not counted. If the GPU is full, this spills records to make room.
    [[nodiscard]] std::shared_ptr<std::byte> borrow(std::size_t bytes) const;
    /// For a caller that found the GPU full: frees some memory. False if there was none to free.
    [[nodiscard]] bool make_room(std::size_t bytes) const;

private:
    std::optional<std::size_t> wanted_limit_;
    int sharers_;

    mutable std::mutex mutex_;
    std::map<int, Route> routes_;

    /// A release store publishes the members below it.
    std::atomic<Device*> device_ = nullptr;
    std::shared_ptr<DeviceHeap> heap_;
    std::shared_ptr<Budget> budget_;
    std::shared_ptr<const Stream> stream_;
};

}  // namespace faro
