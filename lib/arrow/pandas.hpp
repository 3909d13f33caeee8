// The schema's "pandas" metadata, from which pandas restores dtypes, column labels and the index.
#pragma once

#include "lib/arrow/type.hpp"

#include <functional>

namespace faro::arrow {

/// A named RangeIndex. Its values are in the metadata and in no column, so they must become a
/// column before rows can move.
struct RangeIndex {
    std::int64_t start = 0;
    std::int64_t step = 1;
    std::uint64_t length = 0;
};

[[nodiscard]] bool has_pandas_metadata(const Type& schema);

/// A stream's schema whose metadata stays true when rows are moved.
struct PandasImport {
    /// The former numbers of the columns that stay.
    std::vector<std::size_t> columns;
    /// The values of one more column, which is the schema's last.
    std::optional<RangeIndex> range;
};

/// Removes the unnamed levels of the index from `schema`, and what its metadata says wrongly about
/// the columns. Adds a column for a named RangeIndex if `is_current` accepts the index's length:
/// the metadata outlives slices and filters, and the index is then that of other rows.
[[nodiscard]] PandasImport import_pandas(Type& schema,
                                         const std::function<bool(std::uint64_t)>& is_current);

/// Whether `schema` is that of a frame with no rows, and with no columns outside its index.
[[nodiscard]] bool is_empty_index(const Type& schema);

/// `schema` with the index columns of `other` in place of its own.
[[nodiscard]] Type with_index_of(const Type& schema, const Type& other);

/// Gives `merged` pandas metadata that suits both schemas. Its columns are in the order of `first`,
/// and `matches` has their numbers in `second`.
void merge_pandas(Type& merged, const Type& first, const Type& second,
                  std::span<const std::size_t> matches);

}  // namespace faro::arrow
