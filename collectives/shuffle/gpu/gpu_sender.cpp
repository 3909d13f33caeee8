#include "collectives/shuffle/gpu/gpu_sender.hpp"

#include "collectives/gpu/host_side.hpp"
#include "collectives/shuffle/send/insert_wait.hpp"
#include "lib/base/thread.hpp"
#include "lib/device/release_after.hpp"

namespace faro::shuffle {
namespace {

/// So that a finished shuffle keeps no thread. Starting one again takes some 100 us.
constexpr Duration gpu_queue_idle_time = 100ms;

}  // namespace

void GpuSender::stop() noexcept {
    {
        const std::lock_guard lock(mutex_);
        closing_ = true;
    }
    changed_.notify_all();
    for (auto& [slot, queue] : queues_) {
        if (queue.thread.joinable()) queue.thread.join();
    }
}

std::future<void> GpuSender::add(Insert insert, Stream stream) {
    std::list<Entry> added;
    auto& entry =
        added.emplace_back(Entry{std::move(insert), stream, gpu_.device()->create_event(), {}});
    entry.written->record(stream);
    auto ended = entry.ended.get_future();
    const auto enqueue = [&](std::uint32_t slot) {
        const std::lock_guard lock(mutex_);
        auto& queue = queues_[slot];
        if (!queue.running) {
            if (queue.thread.joinable()) queue.thread.join();
            queue.thread =
                start_thread("faro gpu send", [this, slot, &queue] { run(slot, queue); });
            queue.running = true;
        }
        queue.entries.splice(queue.entries.end(), added);
        queued_bytes_ += entry.insert.host_bytes();
        changed_.notify_all();
    };
    try {
        if (sender_.lend_slot(enqueue)) return ended;
    } catch (...) {
        release(added);
        throw;
    }
    release(added);
    return {};
}

void GpuSender::await(const std::future<void>& insert) {
    try {
        wait_in_insert(channel_, [&] {
            return insert.wait_for(0s) == std::future_status::ready ? Progress::done
                                                                    : Progress::idle;
        });
    } catch (...) {
        // The channel has failed, so the queue's thread waits for nothing but its own copies.
        insert.wait();
        throw;
    }
    if (channel_.failed()) throw Error(channel_.failure());
}

void GpuSender::run(std::uint32_t slot, Queue& queue) {
    std::optional<GpuTransfer> transfer;
    std::unique_lock lock(mutex_);
    for (;;) {
        changed_.wait_for(lock, gpu_queue_idle_time,
                          [&] { return closing_ || !queue.entries.empty(); });
        if (queue.entries.empty()) break;
        std::list<Entry> taken;
        taken.splice(taken.end(), queue.entries, queue.entries.begin());
        lock.unlock();
        try {
            if (!transfer) transfer.emplace(channel_, sender_, receiver_, gpu_, config_, slot);
            if (!channel_.failed()) send_some(queue, *transfer, taken);
        } catch (...) {
            channel_.fail(current_error());
        }
        const auto count = taken.size();
        for (const auto& entry : taken) queued_bytes_ -= entry.insert.host_bytes();
        release(taken);
        sender_.return_slot(slot, count);
        lock.lock();
    }
    queue.running = false;
}

/// Sends the insert in `taken`, with those after it whose bytes are written too.
void GpuSender::send_some(Queue& queue, GpuTransfer& transfer, std::list<Entry>& taken) {
    poll_until(
        channel_, [] { return "shuffle insert"; },
        [&] { return taken.front().written->reached(); });
    {
        const std::lock_guard lock(mutex_);
        while (!queue.entries.empty() && queue.entries.front().written->reached())
            taken.splice(taken.end(), queue.entries, queue.entries.begin());
    }
    std::vector<GpuRecord> records;
    for (std::size_t number = 0; const auto& entry : taken) {
        for (const auto& record : entry.insert.records)
            records.emplace_back(record).insert_number = number;
        ++number;
    }
    if (!records.empty()) transfer.send(std::move(records));
}

/// If the inserts were not sent, the program's stream may have yet to write their memory.
void GpuSender::release(std::list<Entry>& entries) noexcept {
    for (auto& entry : entries)
        release_after(entry.written, entry.stream, std::move(entry.insert.memory));
    entries.clear();
}

}  // namespace faro::shuffle
