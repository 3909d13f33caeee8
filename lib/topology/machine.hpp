// Plain facts about the machine that this process runs on.
#pragma once

#include <faro/arguments.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace faro {

/// The defaults stand in where hwloc finds no caches.
struct Caches {
    std::size_t private_bytes = 512 * KiB;
    std::size_t last_level_bytes = 16 * MiB;
    /// How many processors share one last-level cache.
    std::size_t last_level_sharers = 8;
};

struct Machine {
    std::string host_name;
    /// Equal for processes under one kernel, whatever their containers.
    std::string boot_id;
    std::uint64_t network_namespace = 0;
    Caches caches;
    /// The processors that the calling thread may run on.
    std::vector<int> processors;
    /// The cgroup's CPU quota, in processors.
    std::optional<double> cpu_quota;
    /// The least of the host's memory and the cgroup's limit.
    std::size_t memory_bytes = 0;
    /// Whether an RDMA device has a port that is up.
    bool has_rdma = false;
};

[[nodiscard]] Machine probe_machine();

}  // namespace faro
