// The shuffle's interface for code that builds its records in place, as the table shuffle does.
#pragma once

#include "collectives/shuffle/format/config.hpp"
#include "collectives/shuffle/format/fill.hpp"

#include <future>

namespace faro {

using detail::Producer;

/// A Shuffle whose records are addressed by Position, with hidden partitions on each rank.
/// Any thread may call. If a call that sends throws, the caller must call fail_and_throw().
class detail::Producer {
public:
    /// Up to this many bytes, insert() is better than place(): the records share parcels with
    /// others, and copying them takes about as long as asking for a grant.
    static constexpr std::size_t most_staged = 256 * KiB;

    /// The partitions that each rank owns beside the caller's.
    enum class Hidden : std::uint8_t {
        /// Rows that a rank keeps for itself.
        own,
        sizes,
        metadata,
    };
    static constexpr unsigned hidden_partitions = 3;

    /// Collective. See LocalConfig for `fingerprint` and `account`.
    Producer(Communicator& comm, const ShuffleParameters& parameters, std::string_view fingerprint,
             std::shared_ptr<Account> account = {});

    /// For reading, releasing, aborting and statistics.
    [[nodiscard]] Shuffle& shuffle() noexcept { return shuffle_; }
    [[nodiscard]] CommunicatorState& group() const noexcept;
    [[nodiscard]] const shuffle::PartitionMap& map() const noexcept { return config_.map; }
    [[nodiscard]] int rank() const noexcept { return rank_; }
    [[nodiscard]] int ranks() const noexcept { return config_.map.ranks(); }
    [[nodiscard]] bool spans_hosts() const noexcept;
    [[nodiscard]] const std::shared_ptr<Account>& account() const noexcept;
    /// An eighth of the lowest memory limit of any rank.
    [[nodiscard]] std::size_t largest_parcel() const noexcept { return config_.sizes.fragment; }

    /// The number after the caller's last partition. position_of() and by_position() take it for
    /// this rank's Hidden::own.
    [[nodiscard]] std::size_t own_partition() const noexcept { return partitions_; }

    [[nodiscard]] shuffle::Position position_of(std::size_t partition) const noexcept {
        return partition == partitions_ ? hidden_position(Hidden::own, rank_)
                                        : config_.map.position_of(partition);
    }
    [[nodiscard]] shuffle::Position hidden_position(Hidden which, int rank) const noexcept {
        return config_.map.positions_of(rank).end - hidden_partitions +
               static_cast<unsigned>(which);
    }
    /// This rank's, by the number that Shuffle::read() takes.
    [[nodiscard]] std::size_t hidden_partition(Hidden which) const noexcept;
    /// Pairs of a position and its partition, ascending. Empty if there are too many partitions.
    [[nodiscard]] const auto& by_position() const noexcept { return by_position_; }

    /// Scratch that counts against the limit. A thread holds one block at a time, within one call.
    [[nodiscard]] Block take_memory(std::size_t bytes) const;

    /// Copies one record through the staging buffer.
    void insert(shuffle::Position position, ByteView record) const;
    /// Sends records that `fill` writes straight into their parcels. `entries` ascend by position.
    /// With parcel_overhead() they must fit in largest_parcel(), and in `packing` if spans_hosts().
    void place(std::span<const shuffle::RecordEntry> entries, const shuffle::FillFn& fill,
               shuffle::PackingMemory packing) const;
    /// Sends one record of `bytes`, at least 1, that is never in memory as a whole.
    void stream_record(shuffle::Position position, std::size_t bytes,
                       const shuffle::StreamFn& produce) const;

    /// Sends records that the work now on `stream` writes to GPU memory, in the background.
    /// `memory` holds them. The result is for await().
    [[nodiscard]] std::future<void> send_from_gpu(
        std::span<const std::pair<shuffle::Position, ByteView>> records,
        std::shared_ptr<const void> memory, Stream stream) const;
    void await(const std::future<void>& sent) const;
    /// Waits for an event as for a rank: it throws if the shuffle fails, and runs the wait hook.
    void await(DeviceEvent& event) const;

    /// The same records, each in the memory that it is in. Those on the GPU are for use on
    /// `stream`.
    [[nodiscard]] static Records in_place(const Records& records, Stream stream);

    /// Puts one record in every rank's metadata partition: `head`, then `bytes` from `produce`.
    void broadcast_metadata(std::string head, std::size_t bytes = 0,
                            const shuffle::StreamFn& produce = {}) const;

    /// Sends the next rank a small message that it can check before the shuffle has finished.
    void send_preview(ByteView message) const;
    /// Does what a wait would do, for a caller that computes for long: throws if the shuffle has
    /// failed, and runs the wait hook. Passes a preview that has arrived to `on_preview`.
    void poll(const std::function<void(int source, ByteView)>& on_preview) const;
    void run_wait_hook() const;

    /// Shuffle::finish(). Without `close`, it leaves ending this rank's inserts to another thread.
    void finish(bool close) const;

    [[nodiscard]] std::optional<Error> failure() const;
    /// `error`, with "shuffle on rank 2: " before its text.
    [[nodiscard]] Error with_context(const Error& error) const noexcept;
    /// For a catch block: fails the shuffle on every rank, and throws its first cause. An Error
    /// that names no rank becomes "rank 2 <action>: <text>".
    [[noreturn]] void fail_and_throw(std::string_view action) const;

private:
    Shuffle shuffle_;
    ShuffleState& state_;
    const shuffle::Config& config_;
    int rank_;
    std::size_t partitions_;
    std::vector<std::pair<shuffle::Position, std::uint32_t>> by_position_;
};

}  // namespace faro
