#include "tests/support/hosts.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace faro::test {
namespace {

// The script's own first step, taken here so that we know a process in the switch's namespaces.
Child start_script(int count, std::vector<std::string> environment, const std::string& directory) {
    environment.push_back("ON_HOST=" + directory + "/on-host");
    return Child({"unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc",
                  source("tests/support/testhosts"), std::to_string(count), "bash", "-c",
                  "echo ready; exec sleep infinity"},
                 {.environment = std::move(environment)});
}

}  // namespace

std::optional<std::string> why_no_hosts() {
    static const auto trial =
        run({"unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "bash", "-ec",
             "ip link add switch type bridge; ip link add type veth"});
    if (trial.status == 0) return std::nullopt;
    return "test hosts need root, iproute2 and network namespaces: " + trial.err;
}

Hosts::Hosts(int count, std::vector<std::string> environment)
    : script_(start_script(count, std::move(environment), directory_.path())) {
    const auto settled = [&] { return script_.out() == "ready\n" || !script_.running(); };
    if (!eventually(settled, 60s) || !script_.running()) {
        throw std::runtime_error("the test hosts did not start: " + script_.err());
    }
}

Hosts& Hosts::shared(int count) {
    static std::map<int, Hosts> made;
    const auto enough = made.lower_bound(count);
    if (enough != made.end()) return enough->second;
    count = std::max(count, 3);
    return made.try_emplace(count, count).first->second;
}

std::string Hosts::address(int host) {
    return fmt::format("10.77.0.{}", host + 1);
}

std::string Hosts::namespaces(int host) const {
    int pid = 0;
    std::ifstream(fmt::format("{}/host{}", directory_.path(), host + 1)) >> pid;
    return fmt::format("/proc/{}/root/proc/{}/ns", script_.pid(), pid);
}

void Hosts::enter(int host) const {
    const auto here = std::filesystem::current_path();
    const auto folder = namespaces(host);
    // A sanitizer's own thread shares this, which would forbid a change of mount namespace.
    must(unshare(CLONE_FS), "unshare");
    for (const auto* kind : {"net", "uts", "ipc", "mnt"}) {
        const int file = must(open((folder + "/" + kind).c_str(), O_RDONLY | O_CLOEXEC), "open");
        must(setns(file, 0), "setns");
        close(file);
    }
    // This process stays in the test's PID namespace, which the host's /proc does not show.
    must(unshare(CLONE_NEWNS), "unshare");
    must(mount("proc", "/proc", "proc", 0, nullptr), "mount /proc");
    const auto boot = fmt::format("{}/boot{}", directory_.path(), host + 1);
    must(mount(boot.c_str(), "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr),
         "mount boot_id");
    std::filesystem::current_path(here);
}

CommandResult Hosts::shell(int host, const std::string& script) const {
    const auto pid = std::to_string(script_.pid());
    return run({"nsenter", "--mount=/proc/" + pid + "/ns/mnt",
                "--pid=/proc/" + pid + "/ns/pid_for_children", directory_.path() + "/on-host",
                fmt::format("host{}", host + 1), script});
}

void Hosts::change_link(int host, const std::string& change) const {
    const auto result = test::shell(
        fmt::format("nsenter -t {} -n ip link set link{} {}", script_.pid(), host + 1, change));
    if (result.status != 0) throw std::runtime_error("cannot change a link: " + result.err);
}

void Hosts::cut(int host) const {
    change_link(host, "nomaster");
}

void Hosts::mend(int host) const {
    change_link(host, "master switch");
}

}  // namespace faro::test
