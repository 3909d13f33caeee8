// The one clock that deadlines use.
#pragma once

#include <chrono>

namespace faro {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Instant = Clock::time_point;
using namespace std::chrono_literals;

/// Longer than any job, yet safe to add to an Instant.
inline constexpr Duration forever = std::chrono::hours(24 * 365 * 100);

}  // namespace faro
