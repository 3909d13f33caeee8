// The results on standard output: a table that grows row by row, or JSON at the end.
#pragma once

#include "perf/measure.hpp"

#include <span>
#include <string>

namespace faro::perf {

/// What was measured, on what.
struct Heading {
    const Plan& plan;
    int ranks;
    /// Communicator::describe().
    std::string paths;
    /// What faro is measured against, if anything.
    std::string peer;
};

void print_heading(const Heading& heading);
void print_row(const Plan& plan, const Row& row);
void print_json(const Heading& heading, std::span<const Row> rows);

}  // namespace faro::perf
