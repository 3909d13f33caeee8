// Keeping the ranks in step through a call that is made of several collectives.
#pragma once

#include "collectives/table/state.hpp"

namespace faro::table {

/// Collective. Every rank's blob, which `write` makes. If it throws on any rank, all ranks throw.
[[nodiscard]] std::vector<std::string> gather_blobs(const Producer& producer,
                                                    const std::function<void(Writer&)>& write);

/// Finishes a shuffle after which the call goes on. If that fails here while other ranks may have
/// finished, it fails the communicator too, since they would wait for this rank's next step.
void finish_step(TableShuffleState& state);

}  // namespace faro::table
