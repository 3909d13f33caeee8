// Sharing this process's cores among the ranks.
#pragma once

#include <vector>

namespace faro {

/// Processor numbers, as sched_setaffinity takes them.
using Processors = std::vector<int>;

/// The cores that this process may use, neighbours next to each other.
[[nodiscard]] std::vector<Processors> allowed_cores();

/// A run of whole cores for `rank`. Empty if there are more ranks than cores.
[[nodiscard]] Processors share_of(const std::vector<Processors>& cores, int rank, int ranks);

/// Binds this process, if the system lets it. An empty list changes nothing.
void bind_to(const Processors& processors);

}  // namespace faro
