// The report of a finished table shuffle.
#pragma once

#include "collectives/table/state.hpp"

namespace faro::table {

/// Collective. The same on every rank.
[[nodiscard]] ShuffleReport make_report(TableShuffleState& state);

}  // namespace faro::table
