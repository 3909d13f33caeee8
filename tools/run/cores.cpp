#include "tools/run/cores.hpp"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace faro {

std::vector<Processors> allowed_cores() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return {};
    const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                            hwloc_topology_destroy);
    const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc(),
                                                                            hwloc_bitmap_free);
    if (hwloc_topology_load(topology) != 0 ||
        hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
        return {};
    }
    std::vector<Processors> cores;
    hwloc_obj_t last_core = nullptr;
    hwloc_obj_t unit = nullptr;
    while ((unit = hwloc_get_next_obj_inside_cpuset_by_type(topology, allowed.get(), HWLOC_OBJ_PU,
                                                            unit)) != nullptr) {
        auto* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit);
        if (core == nullptr || core != last_core) cores.emplace_back();
        cores.back().push_back(static_cast<int>(unit->os_index));
        last_core = core;
    }
    return cores;
}

Processors share_of(const std::vector<Processors>& cores, int rank, int ranks) {
    Processors share;
    if (std::cmp_less(cores.size(), ranks)) return share;
    const auto end = cores.size() * (rank + 1) / ranks;
    for (auto core = cores.size() * rank / ranks; core < end; ++core) {
        share.insert(share.end(), cores[core].begin(), cores[core].end());
    }
    return share;
}

void bind_to(const Processors& processors) {
    if (processors.empty()) return;
    std::vector<cpu_set_t> mask(std::ranges::max(processors) / CPU_SETSIZE + 1);
    const auto bytes = mask.size() * sizeof(cpu_set_t);
    for (const int processor : processors) CPU_SET_S(processor, bytes, mask.data());
    sched_setaffinity(0, bytes, mask.data());
}

}  // namespace faro
