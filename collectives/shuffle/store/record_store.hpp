// The records that a rank has received, in GPU memory, in host memory and on disk.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/communicator/forked.hpp"
#include "collectives/shuffle/spill/disk_store.hpp"
#include "collectives/shuffle/store/memory_store.hpp"
#include "lib/memory/gpu_memory.hpp"
#include "lib/runtime/channel.hpp"

namespace faro::shuffle {

/// The store of one shuffle. Parcels are added, the store is sealed, and then partitions are read
/// and released. At any time the spiller may move the oldest parcels to a new sorted run on disk. A
/// reader merges the runs, oldest first, with the parcels in memory, by origin.
///
/// The GPU has a budget and a spiller of its own, which moves the oldest parcels there to host
/// memory. So a parcel that is still on the GPU goes to disk only with newer ones from the host.
///
/// Open partitions share the store, so it may outlive its shuffle. Any thread may call.
class RecordStore final : Spillable, public std::enable_shared_from_this<RecordStore> {
public:
    /// Where a partition's records are just now.
    struct View {
        std::vector<ParcelSlice> slices;
        /// Null if nothing is on disk. The caller must seek().
        std::unique_ptr<Scan> scan;
        /// Parcels from this number on were in memory.
        std::uint64_t frontier = 0;
    };

    /// The store fails `channel` if a full or damaged disk loses records.
    RecordStore(Channel& channel, std::shared_ptr<Account> account, Positions owned,
                std::string spill_paths, std::shared_ptr<DeviceAllocator> allocator);
    RecordStore(const RecordStore&) = delete;
    RecordStore& operator=(const RecordStore&) = delete;
    ~RecordStore();

    void add(int source, const ParcelHeader& header, Block block);
    /// A parcel whose data is in `on_gpu`, or will be once it has been `uploaded`.
    void add_on_gpu(int source, const ParcelHeader& header, Block on_gpu, Block rest,
                    std::shared_ptr<DeviceEvent> uploaded = {});
    /// GPU records that have arrived in host memory. They are copied to `on_gpu`, if it is given.
    void add_staged(int source, const ParcelHeader& header, Block block, Block on_gpu);
    /// Throws if a spill has failed.
    void seal();
    /// Drops all records, after a failure or the last release.
    void clear() noexcept;
    /// For the shuffle's destructor: releases every partition, and forgets the channel.
    void detach() noexcept;

    /// An open partition keeps its records, even if it is then released. Null if it was released.
    [[nodiscard]] std::shared_ptr<const detail::OpenPartition> open(Position position,
                                                                    std::optional<Stream> stream);
    void close(Position position) noexcept;
    void release(Position position);

    /// These are for an open partition.
    [[nodiscard]] View view(Position position);
    [[nodiscard]] std::shared_ptr<const Parcel> parcel_of(const ParcelSlice& slice);
    [[nodiscard]] SortedRuns runs_from(std::uint64_t frontier) const;
    [[nodiscard]] DiskStore& disk_store() noexcept { return disk_; }
    /// Keeps a scan for the reader of the next partition.
    void keep_scan(std::unique_ptr<Scan> scan);
    /// For a reader's catch block: the error to throw. Fails the channel if the disk is at fault.
    [[nodiscard]] Error read_error();

    [[nodiscard]] GpuMemory& gpu() const noexcept { return *account_->budget().gpu(); }
    /// Null until the rank has a GPU.
    [[nodiscard]] Account* gpu_account();
    /// For the GPU memory of readers. May be null.
    [[nodiscard]] const std::shared_ptr<DeviceAllocator>& allocator() const noexcept {
        return allocator_;
    }

    [[nodiscard]] bool forked() const noexcept { return fork_guard_.forked(); }
    void add_statistics(std::map<std::string, std::uint64_t>& numbers) const;

private:
    /// The store's part in the GPU's budget.
    struct GpuTier final : Spillable {
        explicit GpuTier(RecordStore& of);
        GpuTier(const GpuTier&) = delete;
        GpuTier& operator=(const GpuTier&) = delete;
        ~GpuTier();

        [[nodiscard]] Holdings holdings() const override;
        std::size_t drop_cache() override { return 0; }
        std::size_t spill() override;

        RecordStore& store;
        std::shared_ptr<Account> account;
    };

    void add(std::shared_ptr<const Parcel> parcel, Block block, Block on_gpu);
    void move_to_host(std::uint64_t number, std::shared_ptr<const Parcel> parcel);
    [[nodiscard]] Holdings holdings() const override;
    std::size_t drop_cache() override;
    std::size_t spill() override;
    std::size_t write_run();
    void merge_runs();
    void set_runs(SortedRuns runs);

    [[nodiscard]] bool released(Position position) const noexcept;
    /// Needs the lock, and unlocks it.
    void drop(Position position, std::unique_lock<std::mutex>& lock) noexcept;
    /// The exception being handled, with this rank's number in front.
    [[nodiscard]] Error current_error_with_rank() const noexcept;
    void report_loss(const Error& error);

    ForkGuard fork_guard_;
    std::shared_ptr<Account> account_;
    Positions owned_;
    int rank_;
    DiskStore disk_;
    std::shared_ptr<DeviceAllocator> allocator_;

    mutable std::mutex gpu_tier_mutex_;
    std::optional<GpuTier> gpu_tier_;

    std::mutex channel_mutex_;
    /// Null after detach().
    Channel* channel_;

    mutable std::mutex mutex_;
    MemoryStore memory_;
    /// Replaced, never changed, so that readers can go on with the old list.
    std::shared_ptr<const SortedRuns> runs_ = std::make_shared<SortedRuns>();
    std::vector<std::unique_ptr<Scan>> idle_scans_;
    std::atomic<std::uint64_t> frontier_ = 0;
    std::atomic<bool> sealed_ = false;
    bool cleared_ = false;
    /// Why the last spill failed. Until `retry_at_`, later spills fail with the same error.
    std::optional<Error> failure_;
    Instant retry_at_;

    std::unordered_map<Position, std::size_t> open_;
    std::vector<bool> released_;
    std::size_t unreleased_;

    std::uint64_t received_bytes_ = 0;
    std::uint64_t spilled_bytes_ = 0;
    std::atomic<std::uint64_t> gpu_spilled_bytes_ = 0;
};

}  // namespace faro::shuffle

/// A partition that is being read: the contents of a Records.
struct faro::detail::OpenPartition {
    OpenPartition() = default;
    OpenPartition(const OpenPartition&) = delete;
    OpenPartition& operator=(const OpenPartition&) = delete;
    ~OpenPartition() {
        forget_if_forked(store);
        if (store && !original) store->close(position);
    }

    std::shared_ptr<shuffle::RecordStore> store;
    shuffle::Position position = 0;
    /// Set if the partition is read into GPU memory.
    std::optional<Stream> stream;
    /// If set, this reads that partition, and leaves each record in the memory that it is in.
    std::shared_ptr<const OpenPartition> original;
};
