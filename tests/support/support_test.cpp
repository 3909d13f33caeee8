// The helpers must fail a test when its ranks go wrong, or every other test proves nothing.
#include "tests/support/processes.hpp"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>

namespace faro::test {
namespace {

/// What a test that runs this job would print. It runs in a process of its own, since gtest's way
/// of intercepting failures would be inherited by the ranks and hide theirs.
std::string report_of(const Job& job, const std::function<void(Process&)>& body) {
    const Capture report;
    const Fork tester([&] {
        dup2(report.descriptor(), STDOUT_FILENO);
        run_processes(job, body);
        std::fflush(stdout);
    });
    EXPECT_TRUE(eventually([&] { return tester.status() == 0; }));
    return report.text();
}

void expect_report(const Job& job, void (*second_rank)(), const char* text) {
    const auto report = report_of(job, [&](Process& self) {
        if (self.rank() == 1) second_rank();
    });
    EXPECT_PRED_FORMAT2(testing::IsSubstring, text, report);
}

TEST(Processes, ReportWhatGoesWrongInAnyRank) {
    expect_report(
        {}, [] { ADD_FAILURE() << "wrong byte"; }, "wrong byte");
    expect_report(
        {}, [] { throw std::runtime_error("oops"); }, "threw: oops");
    expect_report(
        {}, [] { raise(SIGKILL); }, "process 1 ended with 137");
    expect_report(
        {.deadline = 100ms}, [] { pause(); }, "process 1 was still running");
    expect_report(
        {}, [] { std::fputs("faro rank 1: warning: late\n", stderr); }, "unexpected");
}

TEST(Processes, AcceptWhatWasAnnouncedAndLeaveNobodyBehind) {
    const Shared<std::atomic<pid_t>> stopped;
    const auto outcome = run_processes({.size = 3, .allowed_warnings = "late"}, [&](Process& self) {
        EXPECT_EQ(self.allgather(std::to_string(self.rank())),
                  (std::vector<std::string>{"0", "1", "2"}));
        if (self.rank() == 1) self.die();
        if (self.rank() == 2) self.stop();
        self.sync();
        *stopped = self.pid_of(2);
        std::fputs("faro rank 0: warning: late\n", stderr);
    });
    EXPECT_EQ(outcome.output, "faro rank 0: warning: late\n");
    EXPECT_EQ(kill(*stopped, 0), -1);
}

TEST(Processes, RunOnTheirHosts) {
    run_processes({.wiring = Wiring::mixed, .size = 3}, [](Process& self) {
        const int host = self.job().host_of(self.rank());
        EXPECT_EQ(shell("uname -n").out, "host" + std::to_string(host + 1) + "\n");
        EXPECT_NE(shell("ip address show eth0").out.find(Hosts::address(host)), std::string::npos);
        EXPECT_EQ(std::filesystem::read_symlink("/proc/self"), std::to_string(getpid()));
        const auto boots = self.allgather(shell("cat /proc/sys/kernel/random/boot_id").out);
        EXPECT_EQ(boots[0], boots[2]);
        EXPECT_NE(boots[0], boots[1]);
    });
}

TEST(Hosts, FallSilentWhenCut) {
    if (const auto why = why_no_hosts()) GTEST_SKIP() << *why;
    const auto& hosts = Hosts::shared(2);
    const auto knock = [&](const std::string& seconds) {
        return hosts.shell(0, "LC_ALL=C timeout " + seconds + " bash -c ': </dev/tcp/host2/9'").err;
    };
    run_processes({.wiring = Wiring::mixed, .size = 1}, [&](Process& self) {
        self.cut(1);
        EXPECT_EQ(knock("0.2"), "");
    });
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "Connection refused", knock("30"));
}

TEST(Command, GivesStatusAndOutput) {
    const auto result =
        shell("cat; echo $WORD >&2; exit 3", {.environment = {"WORD=err"}, .input = "out"});
    EXPECT_EQ(result.status, 3);
    EXPECT_EQ(result.out, "out");
    EXPECT_EQ(result.err, "err\n");
    EXPECT_NONFATAL_FAILURE(run({"sleep", "100"}, {.deadline = 50ms}), "passed its deadline");
}

}  // namespace
}  // namespace faro::test
