#include "tests/support/sandbox.hpp"

#include "tests/support/command.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace faro::test {
namespace {

bool write_to(const std::string& file, const std::string& text) {
    // Opened for update, so that a missing control file is not created.
    return static_cast<bool>(std::fstream(file) << text << std::flush);
}

std::size_t entries_in(const char* directory) {
    return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace

void filter_system_calls(const std::vector<long>& calls, std::uint32_t action, bool others) {
    std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const long call : calls) {
        code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(call), 0, 1));
        code.push_back(BPF_STMT(BPF_RET | BPF_K, others ? SECCOMP_RET_ALLOW : action));
    }
    code.push_back(BPF_STMT(BPF_RET | BPF_K, others ? action : SECCOMP_RET_ALLOW));
    const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

void refuse_process_vm_readv() {
    filter_system_calls({SYS_process_vm_readv}, SECCOMP_RET_ERRNO | EPERM);
}

bool siblings_are_readable() {
    const Fork owner([] { pause(); });
    const Fork reader([&] {
        char byte = 0;
        const iovec place{&byte, 1};
        _exit(process_vm_readv(owner.pid(), &place, 1, &place, 1, 0) == 1 ? 0 : 1);
    });
    return eventually([&] { return reader.status().has_value(); }) && reader.status() == 0;
}

void keep_to_one_core() {
    cpu_set_t cores;
    must(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 1; --core) CPU_CLR(core, &cores);
    must(sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
}

CpuQuota::CpuQuota(double cores) {
    const auto microseconds = std::to_string(static_cast<int>(cores * 100'000));
    for (const auto* parent : {"/sys/fs/cgroup/cpu", "/sys/fs/cgroup"}) {
        const auto group = parent + ("/faro-test-" + std::to_string(getpid()));
        if (mkdir(group.c_str(), 0755) != 0) continue;
        if (write_to(group + "/cpu.cfs_quota_us", microseconds) ||
            write_to(group + "/cpu.max", microseconds + " 100000")) {
            path_ = group;
            return;
        }
        rmdir(group.c_str());
    }
}

CpuQuota::~CpuQuota() {
    if (!path_.empty()) rmdir(path_.c_str());
}

void CpuQuota::enter() const {
    must(write_to(path_ + "/cgroup.procs", std::to_string(getpid())) ? 0 : -1, "enter the cgroup");
}

Footprint Footprint::now() {
    std::size_t shared_pages = 0;
    std::ifstream("/proc/self/statm") >> shared_pages >> shared_pages >> shared_pages;
    const auto heap = mallinfo2();
    std::ifstream maps("/proc/self/maps");
    const std::size_t mappings = std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
    return {entries_in("/proc/self/fd"), entries_in("/proc/self/task"), mappings,
            shared_pages * getpagesize() + heap.uordblks + heap.hblkhd};
}

std::chrono::nanoseconds processor_time() {
    timespec time{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace faro::test
