// Moving Arrow tables between ranks, through the Arrow C stream interface.
#pragma once

#include <faro/arrow.h>
#include <faro/communicator.hpp>
#include <faro/shuffle.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace faro {

namespace detail {
struct TableContents;
class TableShuffleState;
}  // namespace detail

/// A source of streams: fills its argument with the next one, or returns false.
using NextStream = std::function<bool(ArrowArrayStream*)>;

/// Rows from TableShuffle::read() or allgather_table(). A copy shares them. A Table, its streams
/// and their batches all stay valid after the shuffle and the communicator are gone. Any thread may
/// call.
///
/// Batches may lie in shared memory, so a forked child's are valid only while its parent keeps
/// them.
class Table {
public:
    /// A struct of the columns, the same on every rank. The caller releases it.
    FARO_API void export_schema(ArrowSchema* out) const;

    /// A new stream, from the first row. The caller releases it.
    FARO_API void export_stream(ArrowArrayStream* out) const;

    /// As export_stream(), with the batches in the memory of this rank's GPU. They are complete
    /// when they are given. Work that is put on `stream` before a batch is released can use it to
    /// the end, so the stream must outlive the batches.
    FARO_API void export_device_stream(ArrowDeviceArrayStream* out, Stream stream = {}) const;

    /// The same as one batch, which is what cuDF takes. Throws `unsupported` if one batch of the
    /// schema cannot hold the rows.
    FARO_API void export_device_array(ArrowDeviceArray* out, Stream stream = {}) const;

    /// The number of rows. This and nbytes() read no rows.
    [[nodiscard]] FARO_API std::uint64_t num_rows() const;

    /// About the size of the rows' Arrow buffers.
    [[nodiscard]] FARO_API std::uint64_t nbytes() const;

private:
    friend class detail::TableShuffleState;
    explicit Table(std::shared_ptr<const detail::TableContents> contents) noexcept
        : contents_(std::move(contents)) {}
    [[nodiscard]] const std::shared_ptr<const detail::TableContents>& contents() const;

    std::shared_ptr<const detail::TableContents> contents_;
};

/// The options of a TableShuffle. All but the memory limit and the spill directories are the same
/// on every rank. A later release may add members at the end.
struct TableShuffleOptions {
    /// The key columns. Rows with equal keys meet in one partition.
    std::vector<std::string> by{};

    /// In place of `by`: an integer column that holds each row's partition.
    std::optional<std::string> partition_column{};

    /// By default, the number of ranks.
    std::optional<std::size_t> partitions{};

    /// As in ShuffleOptions.
    std::optional<std::size_t> memory_limit{};
    /// As in ShuffleOptions.
    std::string spill_directory{};
    /// As in ShuffleOptions.
    std::vector<int> owners{};
    /// As in ShuffleOptions.
    std::vector<std::string> spill_directories{};

    /// If not null, the schema of the result. It is only read, and only during construction.
    const ArrowSchema* schema = nullptr;
};

/// Rows and bytes by rank, the largest partitions, spills and waits.
struct ShuffleReport {
    /// A table for people to read.
    std::string text;
    /// The same facts, for programs.
    std::string json;
};

/// A Shuffle of rows: every rank inserts any number of streams, all finish, and each reads the
/// partitions that it owns.
///
/// Only construction is a collective of the communicator. Any number of threads may insert or read.
/// If it fails, it fails on every rank; unless a rank was lost, the communicator stays usable.
class TableShuffle {
public:
    /// Collective.
    TableShuffle(Communicator& comm, const TableShuffleOptions& options)
        : TableShuffle(
              {.partitions = options.partitions.value_or(static_cast<std::size_t>(comm.size())),
               .memory_limit = options.memory_limit.value_or(SIZE_MAX),
               .spill_paths = detail::spill_paths(options),
               .owners = options.owners,
               .by = options.by,
               .partition_column = options.partition_column ? &*options.partition_column : nullptr,
               .schema = options.schema},
              comm) {}

    /// Takes over the shuffle of `other`.
    FARO_API TableShuffle(TableShuffle&& other) noexcept;
    FARO_API TableShuffle& operator=(TableShuffle&& other) noexcept;

    /// Destroying an unfinished shuffle fails it on every rank.
    FARO_API ~TableShuffle();

    /// Reads `stream` to its end on this thread and releases it, also when it throws. Any error,
    /// the stream's own included, fails the shuffle. Runs the wait hook between batches.
    FARO_API void insert(ArrowArrayStream* stream);

    /// As insert(), for batches in the memory of this rank's GPU, or in host memory.
    FARO_API void insert_device_stream(ArrowDeviceArrayStream* stream);

    /// Fails the shuffle on every rank with `aborted` and this reason, unless it has finished.
    FARO_API void abort(std::string_view reason);

    /// Ends this rank's inserts, and returns when every rank's rows for it have arrived. A rank
    /// that inserted nothing adopts the others' schema.
    FARO_API void finish();

    /// The partitions that this rank owns, ascending.
    [[nodiscard]] FARO_API const std::vector<std::size_t>& local_partitions() const
        FARO_LIFETIME_BOUND;
    [[nodiscard]] std::vector<std::size_t> local_partitions(detail::OnTemporary /*tag*/ = {}) && {
        return local_partitions();
    }

    /// After finishing: a local partition, by source rank, then in each inserting thread's order.
    /// The Table keeps its rows, even after release().
    [[nodiscard]] FARO_API Table read(std::size_t partition) const;

    /// After finishing: all local partitions, ascending. The stream fails if it reaches a partition
    /// that was released.
    [[nodiscard]] FARO_API Table read() const;

    /// Gives up a local partition. Until then it can be read again.
    FARO_API void release(std::size_t partition);

    /// Shuffle::statistics(), and "sent_rows". Any thread, at any time.
    [[nodiscard]] FARO_API std::map<std::string, std::uint64_t> statistics() const;

    /// Collective of the communicator, after finishing. Every rank gets the same report.
    [[nodiscard]] FARO_API ShuffleReport report() const;

private:
    friend class detail::TableShuffleState;
    explicit TableShuffle(std::shared_ptr<detail::TableShuffleState> state) noexcept
        : state_(std::move(state)) {}
    FARO_API TableShuffle(const detail::ShuffleParameters& parameters, Communicator& comm);
    /// For programs that were compiled before ShuffleParameters existed.
    FARO_API TableShuffle(Communicator& comm, std::span<const std::string> by,
                          const std::optional<std::string>& partition_column,
                          std::size_t partitions, std::size_t memory_limit,
                          std::string_view spill_directory, std::span<const int> owners);
    [[nodiscard]] detail::TableShuffleState& state() const;

    std::shared_ptr<detail::TableShuffleState> state_;
};

/// Collective. Every rank's rows, in rank order. If `next` throws, so does this call, and the other
/// ranks get `aborted`.
[[nodiscard]] FARO_API Table allgather_table(Communicator& comm, const NextStream& next);

/// The same for one stream, which is read and released. A rank with no rows may pass null.
[[nodiscard]] FARO_API Table allgather_table(Communicator& comm, ArrowArrayStream* stream);

/// The options of range_shuffle(). A later release may add members at the end.
struct RangeShuffleOptions {
    /// The key columns, the most significant first.
    std::vector<std::string> by{};

    /// Whether high values come first: one flag for each key, or one for all. By default, no.
    std::vector<bool> descending{};
    /// Whether nulls come last, in the same form. By default, no.
    std::vector<bool> nulls_last{};

    /// Whether rows with equal keys must share a partition, however large that makes it.
    bool keep_ties = false;

    /// As in TableShuffleOptions.
    std::optional<std::size_t> partitions{};
    /// As in ShuffleOptions.
    std::optional<std::size_t> memory_limit{};
    /// As in ShuffleOptions.
    std::string spill_directory{};
    /// As in ShuffleOptions.
    std::vector<int> owners{};
    /// As in ShuffleOptions.
    std::vector<std::string> spill_directories{};
    /// As in TableShuffleOptions.
    const ArrowSchema* schema = nullptr;
};

/// The kind of join that the caller will run. `semi` and `anti` keep rows of the left side.
enum class Join : std::uint8_t {
    inner,  ///< Only rows that match.
    left,   ///< Also the left rows with no match.
    right,  ///< Also the right rows with no match.
    outer,  ///< Also the rows of both sides with no match.
    semi,   ///< The left rows that have a match.
    anti    ///< The left rows that have no match.
};

/// The options of join_shuffle(). A later release may add members at the end.
struct JoinShuffleOptions {
    /// The key columns, if both sides have the same names for them.
    std::vector<std::string> on{};
    /// In place of `on`: the key columns of the left side.
    std::vector<std::string> left_on{};
    /// In place of `on`: the key columns of the right side.
    std::vector<std::string> right_on{};

    /// The join that the caller will run on each pair of partitions.
    Join how = Join::inner;

    /// As in TableShuffleOptions.
    std::optional<std::size_t> partitions{};
    /// As in ShuffleOptions, for both sides together.
    std::optional<std::size_t> memory_limit{};
    /// As in ShuffleOptions.
    std::string spill_directory{};
    /// As in ShuffleOptions.
    std::vector<int> owners{};
    /// As in ShuffleOptions.
    std::vector<std::string> spill_directories{};
    /// If not null, the schema of the left result.
    const ArrowSchema* left_schema = nullptr;
    /// If not null, the schema of the right result.
    const ArrowSchema* right_schema = nullptr;
};

/// Two finished shuffles. Join each partition of `left` with the same one of `right`: together they
/// are the whole join.
struct JoinShuffle {
    TableShuffle left;   ///< The rows of the left side.
    TableShuffle right;  ///< The rows of the right side.
};

namespace detail {
/// Takes over `stream`, which may be null.
[[nodiscard]] FARO_API NextStream one_stream(ArrowArrayStream* stream);

[[nodiscard]] FARO_API TableShuffle range_shuffle(Communicator& comm, const NextStream& next,
                                                  const ShuffleParameters& parameters,
                                                  const std::vector<bool>& descending,
                                                  const std::vector<bool>& nulls_last,
                                                  bool keep_ties);
[[nodiscard]] FARO_API JoinShuffle join_shuffle(Communicator& comm, const NextStream& next_left,
                                                const NextStream& next_right,
                                                const ShuffleParameters& left_given,
                                                const ShuffleParameters& right_given,
                                                std::span<const std::string> on, Join how);

/// The members that all tables' options have. `paths` must outlive the result.
template <class Options>
ShuffleParameters table_parameters(const Communicator& comm, const Options& options,
                                   const std::string& paths, std::span<const std::string> by,
                                   const ArrowSchema* schema) {
    return {.partitions = options.partitions.value_or(static_cast<std::size_t>(comm.size())),
            .memory_limit = options.memory_limit.value_or(SIZE_MAX),
            .spill_paths = paths,
            .owners = options.owners,
            .by = by,
            .schema = schema};
}
}  // namespace detail

/// Collective. A finished shuffle in which no row of a partition sorts after a row of the next one.
/// It does not sort within a partition. If `next` throws, the other ranks get `aborted`.
[[nodiscard]] inline TableShuffle range_shuffle(Communicator& comm, const NextStream& next,
                                                const RangeShuffleOptions& options) {
    const auto paths = detail::spill_paths(options);
    return detail::range_shuffle(
        comm, next, detail::table_parameters(comm, options, paths, options.by, options.schema),
        options.descending, options.nulls_last, options.keep_ties);
}

/// The same for one stream, which is read and released. A rank with no rows may pass null.
[[nodiscard]] inline TableShuffle range_shuffle(Communicator& comm, ArrowArrayStream* stream,
                                                const RangeShuffleOptions& options) {
    return range_shuffle(comm, detail::one_stream(stream), options);
}

/// Collective. Shuffles both sides of a join, and spreads the rows of keys that are too frequent
/// for one partition. So equal keys need not meet. It reads all of `left` before `right`.
[[nodiscard]] inline JoinShuffle join_shuffle(Communicator& comm, const NextStream& left,
                                              const NextStream& right,
                                              const JoinShuffleOptions& options) {
    const auto paths = detail::spill_paths(options);
    return detail::join_shuffle(
        comm, left, right,
        detail::table_parameters(comm, options, paths, options.left_on, options.left_schema),
        detail::table_parameters(comm, options, paths, options.right_on, options.right_schema),
        options.on, options.how);
}

/// The same for two streams, which are read and released. Either may be null.
[[nodiscard]] inline JoinShuffle join_shuffle(Communicator& comm, ArrowArrayStream* left,
                                              ArrowArrayStream* right,
                                              const JoinShuffleOptions& options) {
    return join_shuffle(comm, detail::one_stream(left), detail::one_stream(right), options);
}

}  // namespace faro
