// One rank's state in a table shuffle.
#pragma once

#include "collectives/table/contents.hpp"
#include "collectives/table/stream_sender.hpp"

namespace faro {

using detail::TableShuffleState;

/// A shuffle that turns streams into records, and has one schema for all ranks once it has
/// finished. Any thread may call.
class detail::TableShuffleState : public std::enable_shared_from_this<TableShuffleState> {
public:
    using Statistics = std::map<std::string, std::uint64_t>;

    /// Collective. `account` is null, or that of an earlier shuffle of the same call.
    TableShuffleState(Communicator& comm, const ShuffleParameters& options,
                      table::Partitioning partitioning, std::shared_ptr<Account> account = {});

    [[nodiscard]] Shuffle& shuffle() noexcept { return producer_.shuffle(); }
    [[nodiscard]] const Producer& producer() const noexcept { return producer_; }
    [[nodiscard]] bool forked() const noexcept { return fork_guard_.forked(); }

    /// Calls `use` with each stream that `next` gives. If `next` throws, the shuffle is aborted.
    void for_each_stream(const NextStream& next, const std::function<void(ArrowArrayStream&)>& use);

    /// Runs `send` as an insert: any error in it fails the shuffle.
    void insert(const std::function<void(table::SendContext&)>& send);
    void insert(ArrowArrayStream& stream);
    void insert(ArrowDeviceArrayStream& stream);

    void finish();

    /// One local partition, or all of them.
    [[nodiscard]] Table read(std::optional<std::size_t> partition);
    void release(std::size_t partition);
    [[nodiscard]] Statistics statistics();

    [[noreturn]] void refuse(const std::string& reason) const;
    /// Throws unless the shuffle has finished, and has such a partition.
    void require_finished(std::optional<std::size_t> partition = {});

    // The rest is only for a finished shuffle.

    [[nodiscard]] const std::string& description() const noexcept {
        return context_.partitioning.description;
    }
    [[nodiscard]] const arrow::Type& schema() const noexcept { return catalog_->schema(); }
    /// Of a local partition, with the repeated rows.
    [[nodiscard]] table::Size size_of(std::size_t partition) const noexcept;

    /// The rows that were sent to Producer::own_partition().
    [[nodiscard]] Table own_rows();
    void release_own_rows();

    // These may be called only before publish().

    /// Puts these rows at the end of every local partition.
    void set_repeated_rows(const Table& rows) { repeated_ = rows.contents(); }
    /// Adds to the statistics what another shuffle of the same call has sent, spilled and waited.
    void add_costs_of(TableShuffleState& other);
    void set_statistic(const std::string& name, std::uint64_t value) { added_[name] = value; }

    [[nodiscard]] static TableShuffle publish(std::shared_ptr<TableShuffleState> state) noexcept {
        return TableShuffle(std::move(state));
    }

private:
    void send_metadata();
    void warn_of_skew();
    [[nodiscard]] Table make_table(TableContents contents) const;

    ForkGuard fork_guard_;
    Producer producer_;
    table::SendContext context_;

    std::mutex mutex_;
    bool closed_ = false;
    /// These two are set when the shuffle finishes, and never change again.
    std::shared_ptr<const table::Catalog> catalog_;
    table::ReceivedSizes sizes_;

    std::shared_ptr<const TableContents> repeated_;
    Statistics added_;
};

}  // namespace faro
