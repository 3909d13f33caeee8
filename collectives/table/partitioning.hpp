// The rule by which a table shuffle places rows.
#pragma once

#include <faro/shuffle.hpp>

#include "lib/arrow/view.hpp"

#include <functional>

namespace faro::table {

using namespace arrow;

/// Rows are placed by the hash of `by`, by `partition_column`, by `copies`, or else by a
/// PartitionFn.
struct Partitioning {
    /// For a TableShuffle.
    [[nodiscard]] static Partitioning by_columns(const detail::ShuffleParameters& options);

    std::size_t partitions = 0;
    std::vector<std::string> by{};
    std::optional<std::string> partition_column{};
    /// Every row goes to each of these partitions, which ascend by position.
    std::vector<std::uint32_t> copies{};

    /// Must be equal on all ranks. It completes "rank 2 shuffles ...".
    std::string description{};
    /// The advice in the warning about a partition that is too large. If empty, there is none.
    std::string_view skew_advice{};
};

/// Gives the partitions of one batch's rows, from row `first` of its columns on. It may be asked
/// for a row more than once.
using Assign = std::function<void(std::uint64_t first, std::span<std::uint32_t> partitions)>;

/// Gives the partitions of all rows of a slice. It is called once for each of a stream's slices, in
/// order.
using PartitionFn = std::function<void(const View* slice, std::span<std::uint32_t> partitions)>;

/// Throws unless the schema has exactly one column of this name.
[[nodiscard]] const Type& find_column(const Type& schema, const std::string& name);

/// `"day", "id"`.
[[nodiscard]] std::string quote_names(std::span<const std::string> names);

}  // namespace faro::table
