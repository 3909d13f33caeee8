// What the command line asks for.
#pragma once

#include "perf/benchmarks.hpp"

#include <optional>
#include <string>
#include <vector>

namespace faro::perf {

struct Plan {
    /// Throws invalid_argument for a bad command line. Empty if it asked for help, now printed.
    [[nodiscard]] static std::optional<Plan> parse(int argc, char** argv);

    /// The sizes to measure, each rounded to a whole number of `unit` bytes, without repeats.
    [[nodiscard]] std::vector<std::size_t> sizes(std::size_t unit) const;

    [[nodiscard]] int rounds_at(std::size_t size) const;

    /// What faro is measured against: "mpi", "nccl", "copy" or "".
    [[nodiscard]] std::string peer() const {
        return compare_mpi ? "mpi" : compare_nccl ? "nccl" : compare_copy ? "copy" : "";
    }

    Benchmark benchmark = benchmarks.front();
    std::string pattern = "uniform";
    std::size_t smallest = 8;
    std::size_t largest = 64 * MiB;
    double factor = 2;
    std::optional<int> rounds;
    int warmup = 3;
    bool check = true;
    bool json = false;
    bool shared_buffers = false;
    bool compare_mpi = false;
    bool compare_nccl = false;
    bool compare_copy = false;
    bool strings = false;
    std::string memory = "host";
    std::size_t record_size = 256;
    std::size_t partitions_per_rank = 4;
};

}  // namespace faro::perf
