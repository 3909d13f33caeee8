// Start-up for ranks that are threads of one process.
#pragma once

#include "bootstrap/bootstrap.hpp"

#include <memory>

namespace faro {

/// One bootstrap for each rank, in rank order. Once one is destroyed, an allgather that still
/// needs it throws peer_lost.
[[nodiscard]] std::vector<std::unique_ptr<Bootstrap>> bootstraps_for_threads(int size);

}  // namespace faro
