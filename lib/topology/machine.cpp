#include "lib/topology/machine.hpp"

#include "lib/topology/cgroup.hpp"
#include "lib/topology/system_file.hpp"

#include <hwloc.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

namespace faro {
namespace {

Caches probe_caches() {
    Caches caches;
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return caches;
    const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                            hwloc_topology_destroy);
    // Left alone, hwloc visits each processor with the caller's thread.
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(topology) != 0) return caches;
    for (const auto* object = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); object != nullptr;
         object = object->parent) {
        if (hwloc_obj_type_is_dcache(object->type) == 0 || object->attr->cache.size == 0) continue;
        if (object->type == HWLOC_OBJ_L1CACHE) continue;
        if (object->type == HWLOC_OBJ_L2CACHE) caches.private_bytes = object->attr->cache.size;
        caches.last_level_bytes = object->attr->cache.size;
        caches.last_level_sharers =
            static_cast<std::size_t>(std::max(1, hwloc_bitmap_weight(object->cpuset)));
    }
    return caches;
}

std::vector<int> allowed_processors() {
    std::vector<cpu_set_t> sets(8);
    const auto bytes = sets.size() * sizeof(cpu_set_t);
    std::vector<int> processors;
    if (sched_getaffinity(0, bytes, sets.data()) != 0) return processors;
    for (std::size_t processor = 0; processor < 8 * bytes; ++processor) {
        if (CPU_ISSET_S(processor, bytes, sets.data())) {
            processors.push_back(static_cast<int>(processor));
        }
    }
    return processors;
}

bool has_active_rdma_port() {
    using std::filesystem::directory_iterator;
    std::error_code absent;
    // A container may see the host's devices in /sys and have no way to open them.
    if (!std::filesystem::exists("/dev/infiniband", absent)) return false;
    for (const auto& device : directory_iterator("/sys/class/infiniband", absent)) {
        for (const auto& port : directory_iterator(device.path() / "ports", absent)) {
            if (read_system_file(port.path() / "state").ends_with("ACTIVE")) return true;
        }
    }
    return false;
}

}  // namespace

Machine probe_machine() {
    static const Caches caches = probe_caches();
    Machine machine;
    machine.caches = caches;
    utsname names{};
    if (uname(&names) == 0) machine.host_name = names.nodename;
    machine.boot_id = read_system_file("/proc/sys/kernel/random/boot_id");
    if (machine.boot_id.empty()) machine.boot_id = machine.host_name;
    struct stat status {};
    if (stat("/proc/thread-self/ns/net", &status) == 0) machine.network_namespace = status.st_ino;
    machine.processors = allowed_processors();
    const auto limits = cgroup_limits(read_system_file("/proc/self/cgroup"), "/sys/fs/cgroup");
    machine.cpu_quota = limits.processors;
    const auto physical = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    machine.memory_bytes = std::min(physical, limits.memory_bytes.value_or(physical));
    machine.has_rdma = has_active_rdma_port();
    return machine;
}

}  // namespace faro
