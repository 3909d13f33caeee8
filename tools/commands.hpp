// The subcommands of `faro`. Each returns the exit status, or throws faro::Error.
#pragma once

#include <string>
#include <vector>

namespace faro {

struct RunArguments {
    int ranks = 0;
    bool keep_going = false;
    bool bind = true;
    std::vector<std::string> program;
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

}  // namespace faro
