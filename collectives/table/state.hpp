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
    void for_each_stream(const std::function<bool(ArrowArrayStream*)>& next,
                         const std::function<void(ArrowArrayStream&)>& use);

    /// Runs `send` as an insert: any error in it fails the shuffle.
    void insert(const std::function<void(table::SendContext&)>& send);
    void insert(ArrowArrayStream& stream);

    void finish();

    /// One local partition, or all of them.
    [[nodiscard]] Table read(std::optional<std::size_t> partition);
    void release(std::size_t partition);
    [[nodiscard]] Statistics statistics();

    [[noreturn]] void refuse(const std::string& reason) const;

private:
    void send_metadata();
    void warn_of_skew();
    /// Throws unless the shuffle has finished, and has such a partition.
    void require_finished(std::optional<std::size_t> partition);

    ForkGuard fork_guard_;
    Producer producer_;
    table::SendContext context_;

    std::mutex mutex_;
    bool closed_ = false;
    /// These two are set when the shuffle finishes, and never change again.
    std::shared_ptr<const table::Catalog> catalog_;
    table::ReceivedSizes sizes_;
};

}  // namespace faro
