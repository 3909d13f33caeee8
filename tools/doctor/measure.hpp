// Sending checked data over links.
#pragma once

#include "bootstrap/bootstrap.hpp"
#include "lib/base/settings.hpp"
#include "tools/doctor/links.hpp"

namespace faro::doctor {

/// Collective. Returns what this rank saw of its own links. Each pair is a job of its own, which
/// takes the path that a real one would, so a broken link fails nothing else.
[[nodiscard]] std::vector<Reading> measure_links(Bootstrap& bootstrap, const Hosts& hosts,
                                                 const Settings& settings);

}  // namespace faro::doctor
