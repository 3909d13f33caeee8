// The subcommands of `faro`. Each returns the exit status, or throws faro::Error.
#pragma once

#include "lib/base/clock.hpp"

#include <span>
#include <string>
#include <vector>

namespace faro {

struct RunArguments {
    int ranks = 0;
    bool keep_going = false;
    bool bind = true;
    bool label = false;
    bool line_buffering = true;
    /// Between SIGTERM and SIGKILL.
    Duration grace = 30s;
    std::vector<std::string> program;
    /// The part of argv before the program.
    std::span<char*> own_words;
};

[[nodiscard]] int run_command(const RunArguments& arguments);

/// Returns only if the program cannot run.
[[nodiscard]] int bind_command(std::vector<std::string> program);

struct TopologyArguments {
    std::string xml_file;
    /// 0 to choose.
    int ranks = 0;
    bool json = false;
};

[[nodiscard]] int topology_command(const TopologyArguments& arguments);

struct DoctorArguments {
    std::string listen;
    std::string peer;
    bool json = false;
};

[[nodiscard]] int doctor_command(const DoctorArguments& arguments);

[[nodiscard]] int settings_command();

[[nodiscard]] int drop_in_command();

}  // namespace faro
