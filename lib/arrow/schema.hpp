// Settling the schemas of several streams into one.
#pragma once

#include "lib/arrow/type.hpp"

namespace faro::arrow {

/// The one schema that holds all values of both, with the column order of `first`. A blank schema
/// adopts the other, one with no rows adopts the other's pandas index, and a field with no values
/// adopts the other's type. The metadata of the whole is `first`'s, except that pandas' is merged.
///
/// Throws `mismatch` if a value could be lost. Two schemas with rows that fail here also fail once
/// more values have been noted in them, or other schemas have been merged into them.
[[nodiscard]] Type merge(const Type& first, const Type& second);

/// A column that one of two schemas lacks. Each text is its type, or "missing".
struct UnmatchedColumn {
    std::string name;
    std::string in_first;
    std::string in_second;
};

[[nodiscard]] std::optional<UnmatchedColumn> unmatched_column(const Type& first,
                                                              const Type& second);

}  // namespace faro::arrow
