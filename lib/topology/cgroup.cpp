#include "lib/topology/cgroup.hpp"

#include "lib/topology/system_file.hpp"

#include <sstream>

namespace faro {
namespace {

template <class T>
void tighten(std::optional<T>& limit, T value) {
    if (value > 0 && (!limit || value < *limit)) limit = value;
}

void read_limits(const std::string& group, CgroupLimits& limits) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
        tighten(limits.memory_bytes, parse_bytes(read_system_file(group + name)).value_or(0));
    }
    std::istringstream numbers(read_system_file(group + "/cpu.max") + " " +
                               read_system_file(group + "/cpu.cfs_quota_us") + " " +
                               read_system_file(group + "/cpu.cfs_period_us"));
    double quota = 0;
    double period = 0;
    if (numbers >> quota >> period && period > 0) tighten(limits.processors, quota / period);
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& membership, const std::string& root) {
    CgroupLimits limits;
    std::istringstream lines(membership);
    std::string number;
    std::string controllers;
    std::string path;
    while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
           std::getline(lines, path)) {
        // In a container the mount may be the group itself, which the walk reaches last.
        const auto mount = controllers.empty() ? root : (root + '/').append(controllers);
        for (auto end = path.size(); end != std::string::npos; end = path.rfind('/')) {
            path.resize(end);
            read_limits(mount + path, limits);
        }
    }
    return limits;
}

}  // namespace faro
