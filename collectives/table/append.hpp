// Appending rows of any array to a piece: the one place that knows how each form is copied. It
// serves to measure, to scatter, to dictate and to join.
#pragma once

#include "collectives/table/piece.hpp"

namespace faro::table {

/// Appends `rows` of `view`, which must exist, to `out`. Writes through the pens that are set, and
/// counts in any case. The same calls give the same extents. Throws Malformed.
void append(const Type& type, const View* view, Rows rows, Output* out);

}  // namespace faro::table
