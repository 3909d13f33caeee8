// Sending GPU records in the background, so that an insert need not wait for its stream.
#pragma once

#include "collectives/shuffle/gpu/gpu_transfer.hpp"

#include <future>

namespace faro::shuffle {

/// A queue of inserts for each writer slot. A thread of the queue's own borrows the slot, waits for
/// each insert's bytes to be written, and sends them. Any thread may call.
class GpuSender {
public:
    struct Insert {
        std::vector<GpuRecord> records;
        /// Keeps the records' bytes. May be null if the caller waits for the insert to end.
        std::shared_ptr<const void> memory;

        /// About the host memory that it takes in a queue.
        [[nodiscard]] std::size_t host_bytes() const noexcept {
            const auto header = records.empty() ? 0 : records[0].host.size();
            return KiB + header + records.size() * sizeof(GpuRecord);
        }
    };

    GpuSender(Channel& channel, Sender& sender, Receiver& receiver, GpuMemory& gpu,
              const Config& config)
        : channel_(channel), sender_(sender), receiver_(receiver), gpu_(gpu), config_(config) {}
    GpuSender(const GpuSender&) = delete;
    GpuSender& operator=(const GpuSender&) = delete;
    ~GpuSender() { stop(); }

    /// Ends the threads. The shuffle must have finished or failed.
    void stop() noexcept;

    /// The records go after the work that is on `stream` now, and after this thread's earlier
    /// records. The result is ready once nothing reads them. It is invalid if the sender is closed.
    [[nodiscard]] std::future<void> add(Insert insert, Stream stream);

    /// Waits for a result of add(). If the shuffle fails, it throws, but only once that is ready.
    void await(const std::future<void>& insert);

    /// Insert::host_bytes() of all queues.
    [[nodiscard]] std::size_t queued_bytes() const noexcept { return queued_bytes_.load(); }

private:
    struct Entry {
        Insert insert;
        Stream stream;
        std::shared_ptr<DeviceEvent> written;
        /// Its destruction makes the future ready.
        std::promise<void> ended;
    };
    struct Queue {
        std::list<Entry> entries;
        /// False once the thread has decided to end, which it does when it is idle.
        bool running = false;
        std::thread thread;
    };

    void run(std::uint32_t slot, Queue& queue);
    void send_some(Queue& queue, GpuTransfer& transfer, std::list<Entry>& taken);
    static void release(std::list<Entry>& entries) noexcept;

    Channel& channel_;
    Sender& sender_;
    Receiver& receiver_;
    GpuMemory& gpu_;
    const Config& config_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<std::uint32_t, Queue> queues_;
    std::atomic<std::size_t> queued_bytes_ = 0;
    bool closing_ = false;
};

}  // namespace faro::shuffle
