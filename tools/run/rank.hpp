// Starting one rank's process.
#pragma once

#include "lib/base/descriptor.hpp"
#include "tools/binding.hpp"

#include <csignal>
#include <string>

namespace faro {

struct StartedRank {
    pid_t pid;
    Descriptor output;
    Descriptor errors;
    /// The errno that kept the program from running, or 0.
    int failure;
};

/// The rank inherits this process's environment, and rank 0 its standard input too. This process
/// must have one thread.
[[nodiscard]] StartedRank start_rank(int rank, std::vector<std::string> program,
                                     const Processors& processors, const sigset_t& mask);

}  // namespace faro
