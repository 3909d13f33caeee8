// Timing one size.
#pragma once

#include "perf/workload.hpp"

#include <cstdint>
#include <optional>

namespace faro::perf {

struct Timing {
    /// The median, over the rounds, of the slowest rank's time. For a ping-pong, half of that.
    double microseconds = 0;
    /// Bytes, over all ranks and rounds.
    std::uint64_t wrong = 0;
};

struct Row {
    std::size_t size = 0;
    int rounds = 0;
    Volume volume;
    Timing faro;
    std::optional<Timing> peer{};
    /// Of faro's last round, summed over the ranks.
    Statistics statistics{};
};

/// Collective, with the same result on every rank.
[[nodiscard]] Row measure(Communicator& comm, Libraries libraries, const Plan& plan,
                          std::size_t size);

}  // namespace faro::perf
