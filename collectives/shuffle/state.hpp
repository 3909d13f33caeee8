// One rank's state in a shuffle.
#pragma once

#include "collectives/communicator/state.hpp"
#include "collectives/shuffle/gpu/gpu_sender.hpp"

namespace faro {

using detail::ShuffleState;

/// A shuffle runs until it has finished or failed. Once finished it needs no other rank, and only a
/// spill-file error that loses records, on any rank, can still fail it.
class detail::ShuffleState final : Task, public Waitable {
public:
    ShuffleState(CommunicatorState& group, const shuffle::LocalConfig& mine);
    ShuffleState(const ShuffleState&) = delete;
    ShuffleState& operator=(const ShuffleState&) = delete;
    ~ShuffleState();

    void insert(std::size_t partition, ByteView record) {
        const auto& map = config_.map;
        if (partition >= map.partitions() ||
            channel_.state().failed.load(std::memory_order_relaxed) ||
            !sender_.try_insert(map.position_of(partition), record)) {
            insert_slowly(partition, record);
        }
    }

    void insert(std::size_t partition, ByteView header, ByteView data, Stream stream);
    void insert(std::span<const std::size_t> partitions, std::span<const std::size_t> offsets,
                ByteView data, Stream stream);

    /// Ends this rank's inserts.
    void close();

    /// Waits until every rank has closed, and its records for this rank have arrived. A `wait` that
    /// is given waits for this Waitable, or only tests it. Returns whether the shuffle has
    /// finished.
    bool finish(const std::function<void()>& wait = {});

    /// Fails the shuffle on every rank, unless it has finished. `action` completes "rank 2 ...".
    void drop(std::string_view action) noexcept;

    [[nodiscard]] const std::vector<std::size_t>& local_partitions();
    [[nodiscard]] std::shared_ptr<const OpenPartition> read(std::size_t partition,
                                                            std::optional<Stream> stream = {});
    void release(std::size_t partition);
    [[nodiscard]] std::map<std::string, std::uint64_t> statistics();

    [[nodiscard]] Channel& channel() noexcept { return channel_; }
    [[nodiscard]] bool forked() const noexcept { return store_->forked(); }

    Progress advance() override;
    [[nodiscard]] std::vector<int> awaited() override;
    [[nodiscard]] std::string name() override { return "shuffle finish"; }

private:
    friend class Producer;

    Progress work() noexcept override;
    /// The end of a transfer is the only event that does not wake the task.
    [[nodiscard]] bool needs_polling() const noexcept override { return sender_.has_transfers(); }
    void abandon() noexcept;
    [[nodiscard]] bool lost_records();
    void insert_from_gpu(std::vector<shuffle::GpuRecord> records, ByteView data, Stream stream);
    [[nodiscard]] std::shared_ptr<const void> try_copy(std::vector<shuffle::GpuRecord>& records,
                                                       ByteView data, Stream stream);
    Device& open_gpu(std::string_view call, const void* memory, Stream stream);
    /// For a catch block: fails the shuffle, and throws its first cause in context.
    [[noreturn]] void fail_and_throw();
    [[noreturn]] void throw_failure();
    [[gnu::cold]] void insert_slowly(std::size_t partition, ByteView record);
    [[noreturn]] void refuse(std::string_view call, const std::string& reason) const;
    void check_range(std::string_view call, std::size_t partition) const;
    [[nodiscard]] shuffle::Position readable_position(std::string_view call, std::size_t partition);

    std::shared_ptr<CommunicatorState> group_;
    Channel channel_;
    std::shared_ptr<Account> account_;
    shuffle::Config config_;
    shuffle::Positions owned_;
    std::shared_ptr<shuffle::RecordStore> store_;
    shuffle::Receiver receiver_;
    shuffle::Sender sender_;
    shuffle::GpuSender gpu_sender_;

    /// Keeps advance() and abandon() from running at the same time.
    std::mutex mutex_;
    std::atomic<bool> finished_ = false;

    Once listed_;
    std::vector<std::size_t> local_partitions_;
};

}  // namespace faro
