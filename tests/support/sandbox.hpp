// What containers deny a process, and what it has used up.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace faro::test {

/// From now on these system calls get the seccomp `action`, on this thread and on those it starts.
/// With `others` it is all the other calls that do.
void filter_system_calls(const std::vector<long>& calls, std::uint32_t action, bool others = false);

/// Makes process_vm_readv fail with EPERM, as many containers do. Call it before joining.
void refuse_process_vm_readv();

/// Whether a process here may read a sibling's memory with process_vm_readv.
[[nodiscard]] bool siblings_are_readable();

/// Confines this process to the first core that it may use, which is the same for all ranks.
void keep_to_one_core();

/// A control group with a CPU quota.
class CpuQuota {
public:
    explicit CpuQuota(double cores);
    CpuQuota(const CpuQuota&) = delete;
    CpuQuota& operator=(const CpuQuota&) = delete;
    ~CpuQuota();

    /// False if this machine would not make the group.
    explicit operator bool() const { return !path_.empty(); }
    void enter() const;

private:
    std::string path_;
};

/// What this process holds.
struct Footprint {
    std::size_t descriptors = 0;
    std::size_t threads = 0;
    std::size_t mappings = 0;
    /// Resident shared pages, and what is allocated with malloc. What malloc merely keeps is left
    /// out: it swings by megabytes with the thread on which UCX happened to fill its pools.
    std::size_t memory_bytes = 0;

    [[nodiscard]] static Footprint now();
};

/// Processor time that all of this process's threads have used.
[[nodiscard]] std::chrono::nanoseconds processor_time();

}  // namespace faro::test
