// What the doctor found, for people and for programs.
#pragma once

#include "tools/doctor/checks.hpp"
#include "tools/doctor/links.hpp"

namespace faro::doctor {

struct HostReport {
    std::string name;
    /// Empty if the job did not start.
    std::vector<int> ranks;
    Findings findings;
};

struct Report {
    std::vector<HostReport> hosts;
    std::vector<Link> links;

    /// A slow link is a warning, and a broken one a failure.
    [[nodiscard]] int count(Status status) const;
    [[nodiscard]] std::string text() const;
    [[nodiscard]] std::string json() const;
};

}  // namespace faro::doctor
