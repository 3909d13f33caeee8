// The sending side of a shuffle.
#pragma once

#include "collectives/shuffle/format/config.hpp"
#include "collectives/shuffle/send/background_sends.hpp"
#include "collectives/shuffle/send/parcel_compressor.hpp"

namespace faro::shuffle {

/// The sender stages records in writer slots, one for each inserting thread while there are enough.
/// A thread sends its full staging buffer before it goes on, which slows a rank that runs ahead.
/// Compressed parcels cross the network in the background, while the thread makes the next ones.
class Sender {
public:
    Sender(Channel& channel, Account& account, Receiver& receiver, const Config& config);

    /// The fast path. False unless this thread's own writer slot is free and has room.
    [[nodiscard]] bool try_insert(Position position, ByteView record) noexcept {
        auto* slot = own_slot();
        if (slot == nullptr || !slot->try_lock()) return false;
        const bool staged = stage(*slot, position, record);
        slot->unlock();
        return staged;
    }

    /// False once closed. If it throws, a record may be lost, so the shuffle must fail.
    [[nodiscard]] bool insert(Position position, ByteView record);

    /// As insert(). See Producer::place() and Producer::stream_record().
    [[nodiscard]] bool place(std::span<const RecordEntry> entries, const FillFn& fill,
                             PackingMemory packing);
    [[nodiscard]] bool stream_record(Position position, std::size_t bytes, const StreamFn& produce);

    /// Memory for sending. May wait until records have been spilled.
    [[nodiscard]] Block take_memory(std::size_t bytes, Use use, Pinning pinning = Pinning::none);

    /// Staging memory of `bytes`, a power of two, or of a lower one if the share is smaller.
    [[nodiscard]] Block take_staging(std::size_t bytes, Pinning pinning);

    /// As insert(), for records that another thread sends later. `enqueue` gets the number of this
    /// thread's writer slot, whose later records wait until each loan has been returned.
    [[nodiscard]] bool lend_slot(const std::function<void(std::uint32_t)>& enqueue);
    void return_slot(std::uint32_t slot, std::size_t loans) noexcept;

    /// These are for the borrower. `parcels` go to different ranks, ascending.
    void send_borrowed(std::uint32_t slot, const std::vector<PendingParcel>& parcels,
                       PackingMemory packing);
    void await_background(std::uint32_t slot) { background_.wait(slot, 0); }
    void count_direct(int rank, const ParcelHeader& header);

    [[nodiscard]] bool closed() const noexcept { return closed_.load(); }

    /// Waits for inserts that have begun, refuses later ones, and leaves the rest to drain().
    void close();

    /// Advances the background sends. Done once the sender is closed and every rank has had its
    /// last parcel and the `end`. One thread at a time.
    [[nodiscard]] Progress drain();
    void add_awaited(std::set<int>& ranks) { background_.add_awaited(ranks); }
    /// Whether drain() has begun to send a parcel, and has not yet seen its end.
    [[nodiscard]] bool has_transfers() const noexcept { return background_.has_transfers(); }

    /// After the channel has failed: frees the memory that no thread is using.
    void abandon() noexcept;

    void add_statistics(std::map<std::string, std::uint64_t>& numbers) const;

private:
    struct alignas(Heap::alignment) WriterSlot {
        /// Acquire and release hand the staging buffer and its memory from thread to thread.
        std::atomic<bool> locked = false;
        /// The holder is waiting for other ranks, and will call wake() afterwards.
        std::atomic<bool> sending = false;
        /// While this is above 0, only the borrower may send, or use `compressor` and `last_sent`.
        std::atomic<std::size_t> loans = 0;
        StagingBuffer staging;
        /// The staging buffer. If any rank is remote, packing memory of the same size follows.
        Block memory;
        ParcelCompressor compressor;
        /// When the last send for another host returned.
        std::optional<Instant> last_sent;

        [[nodiscard]] bool try_lock() noexcept {
            return !locked.exchange(true, std::memory_order_acquire);
        }
        void unlock() noexcept { locked.store(false, std::memory_order_release); }
    };

    /// A lock on a writer slot. A mutex would double the cost of an insert, and would keep a
    /// waiting thread from running its wait hook.
    class SlotLock {
    public:
        SlotLock(Sender& sender, WriterSlot& slot);
        SlotLock(WriterSlot& slot, std::adopt_lock_t /*locked*/) noexcept : slot_(slot) {}
        SlotLock(const SlotLock&) = delete;
        SlotLock& operator=(const SlotLock&) = delete;
        ~SlotLock() { slot_.unlock(); }

    private:
        WriterSlot& slot_;
    };

    /// The parcels of one send, for this host and for others. Each list ascends by rank.
    struct Routed {
        std::vector<PendingParcel> local;
        std::vector<PendingParcel> remote;

        [[nodiscard]] std::vector<PendingParcel> all() const;
    };

    /// Differs between live threads, and unlike std::this_thread::get_id() takes no call.
    [[nodiscard]] static const void* this_thread() noexcept { return __builtin_thread_pointer(); }

    [[nodiscard]] WriterSlot* own_slot() noexcept {
        for (std::size_t number = 0; number < slots_.size(); ++number) {
            if (owners_[number].load(std::memory_order_relaxed) == this_thread()) {
                return &slots_[number];
            }
        }
        return nullptr;
    }
    [[nodiscard]] bool stage(WriterSlot& slot, Position position, ByteView record) const noexcept {
        return record.size() <= sizes_.longest_staged && slot.staging.append(position, record);
    }
    [[nodiscard]] bool is_remote(int rank) const {
        return rank != channel_.rank() && channel_.path(rank) != Path::shm;
    }
    [[nodiscard]] WriterSlot& choose_slot() noexcept;
    [[nodiscard]] std::uint32_t number_of(const WriterSlot& slot) const noexcept;

    [[nodiscard]] bool flush(WriterSlot& slot);
    void send_fragments(WriterSlot& slot, Position position, std::size_t whole, ByteView part);
    void send_last(WriterSlot& slot);
    [[nodiscard]] bool send_returned();
    [[nodiscard]] bool grow(WriterSlot& slot, std::size_t record_bytes);
    void deliver(WriterSlot& slot, const std::vector<PendingParcel>& parcels,
                 PackingMemory packing = {}, const FillFn* fill = nullptr);
    void transmit(WriterSlot& slot, const std::vector<PendingParcel>& parcels,
                  PackingMemory packing, const FillFn* fill);
    [[nodiscard]] Routed route(const std::vector<PendingParcel>& parcels,
                               PackingMemory packing) const;
    void probe_network(WriterSlot& slot, std::vector<PendingParcel>& remote, const FillFn* fill);
    void deliver_across_hosts(WriterSlot& slot, Routed& parcels, const FillFn* fill);
    void deliver_compressed(WriterSlot& slot, Routed& parcels, const FillFn* fill,
                            const ParcelCompressor::Plan& plan);
    void send_now(std::span<const PendingParcel> parcels, LinkMeter* meter, const FillFn* fill);
    [[nodiscard]] ParcelCompressor::Plan plan_compression(WriterSlot& slot, const Routed& parcels);
    void take_receipts();
    void count(std::span<const PendingParcel> parcels);
    void count(int rank, const ParcelHeader& header) noexcept;

    Channel& channel_;
    Account& account_;
    Receiver& receiver_;
    const PartitionMap& map_;
    Sizes sizes_;
    Compression compression_;
    std::vector<WriterSlot> slots_;
    /// The thread of each writer slot. Kept apart, so that the search causes no false sharing.
    std::array<std::atomic<const void*>, most_slots> owners_{};
    std::atomic<bool> closed_ = false;
    BackgroundSends background_;

    enum class Stage { open, draining, ended };
    mutable std::mutex mutex_;
    Stage stage_ = Stage::open;
    /// The writer slots that were lent when the sender closed. drain() sends their last records.
    std::vector<WriterSlot*> lent_at_close_;
    std::uint64_t parcels_ = 0;
    std::uint64_t own_bytes_ = 0;
    std::uint64_t gpu_direct_bytes_ = 0;
    std::uint64_t gpu_staged_bytes_ = 0;
    std::uint64_t network_uncompressed_bytes_ = 0;
    std::uint64_t network_sent_bytes_ = 0;
    std::array<std::uint64_t, path_names.size()> path_bytes_{};
};

}  // namespace faro::shuffle
