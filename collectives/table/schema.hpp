// How the schemas of all ranks' streams become one.
#pragma once

#include "collectives/table/type.hpp"

namespace faro::table {

/// The one schema for rows of either. A schema with no columns adopts the other, a null field
/// adopts the other's type, and dictionary indices take the wider type. The metadata of the whole
/// is `first`'s. Throws `mismatch` for any other difference.
[[nodiscard]] Type merge(const Type& first, const Type& second);

/// Removes a pandas index and pandas' metadata. Gives the former numbers of the columns that stay.
[[nodiscard]] std::vector<std::size_t> drop_pandas_index(Type& schema);

}  // namespace faro::table
