#include "lib/device/release_after.hpp"

#include "lib/base/descriptor.hpp"
#include "lib/base/thread.hpp"

#include <condition_variable>
#include <deque>
#include <map>

namespace faro {
namespace {

/// The delay only keeps memory from being reused, and a poll takes a microsecond for each stream.
constexpr Duration release_interval = 500us;

struct PendingRelease {
    std::shared_ptr<DeviceEvent> event;
    std::shared_ptr<const void> memory;
};

struct PendingReleases {
    std::mutex mutex;
    std::condition_variable released;
    /// By stream, oldest first, so that only the first of each needs polling.
    std::map<void*, std::deque<PendingRelease>> queues;
    std::uint64_t count = 0;
    bool polling = false;
};

/// Never destroyed, since its thread may run during the exit.
PendingReleases& pending_releases() {
    static auto& all = *new PendingReleases;
    return all;
}

/// A GPU that has failed uses no memory.
bool has_ended(DeviceEvent& event) noexcept {
    try {
        return event.reached();
    } catch (const std::exception&) {
        return true;
    }
}

/// The only code that removes entries, so its iterators stay valid while it is unlocked.
void poll_releases(PendingReleases& all) {
    std::unique_lock lock(all.mutex);
    while (!all.queues.empty()) {
        lock.unlock();
        std::this_thread::sleep_for(release_interval);
        lock.lock();
        for (auto next = all.queues.begin(); next != all.queues.end();) {
            auto& queue = next->second;
            while (!queue.empty() && has_ended(*queue.front().event)) {
                auto first = std::move(queue.front());
                queue.pop_front();
                lock.unlock();
                first = {};
                lock.lock();
                ++all.count;
                all.released.notify_all();
            }
            next = queue.empty() ? all.queues.erase(next) : std::next(next);
        }
    }
    all.polling = false;
}

/// For memory that may be in use, when there is no way to learn for how long.
void leak(std::shared_ptr<const void>& memory) noexcept {
    alignas(decltype(memory)) std::array<std::byte, sizeof memory> never_destroyed;
    new (never_destroyed.data()) std::shared_ptr<const void>(std::move(memory));
}

}  // namespace

void release_after(std::shared_ptr<DeviceEvent> event, Stream stream,
                   std::shared_ptr<const void> memory) noexcept {
    if (!memory || has_ended(*event)) return;
    try {
        auto& all = pending_releases();
        const std::lock_guard lock(all.mutex);
        if (!all.polling) start_thread("faro release", [&all] { poll_releases(all); }).detach();
        all.polling = true;
        all.queues[stream.handle].push_back({std::move(event), memory});
    } catch (const std::exception&) {
        leak(memory);
    }
}

void release_after(Device& device, Stream stream, std::shared_ptr<const void> memory) noexcept {
    try {
        std::shared_ptr event = device.create_event();
        event->record(stream);
        release_after(std::move(event), stream, std::move(memory));
    } catch (const std::exception&) {
        leak(memory);
    }
}

std::shared_ptr<std::byte> for_stream(Device& device, Stream stream,
                                      std::shared_ptr<const std::byte> memory) {
    auto* const data = const_cast<std::byte*>(memory.get());
    return {data, [&device, stream, kept = std::shared_ptr<const void>(std::move(memory)),
                   fork_guard = ForkGuard()](std::byte*) mutable {
                // CUDA does not survive a fork.
                fork_guard.forked() ? leak(kept) : release_after(device, stream, std::move(kept));
            }};
}

bool await_release(Duration timeout) {
    auto& all = pending_releases();
    std::unique_lock lock(all.mutex);
    const auto before = all.count;
    return !all.queues.empty() &&
           all.released.wait_for(lock, timeout, [&] { return all.count != before; });
}

}  // namespace faro
