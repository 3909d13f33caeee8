// `faro doctor`, on hosts that have been made ill.
#include "tests/support/processes.hpp"
#include "tests/support/sandbox.hpp"
#include "tests/topology/machines.hpp"
#include "tools/doctor/links.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <set>

namespace faro::test {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// A line for each finding of a check: "warning: text; remedy".
std::string findings(const json& report, const std::string& check, std::size_t host = 0) {
    std::string text;
    for (const auto& finding : report.at("hosts").at(host).at("checks")) {
        if (finding["check"] != check) continue;
        EXPECT_EQ(finding["remedy"].is_null(), finding["status"] == "ok") << finding;
        text += fmt::format("{}: {}; {}\n", finding.value("status", ""), finding.value("text", ""),
                            finding["remedy"].dump());
    }
    return text;
}

json parse(const CommandResult& result) {
    auto report = json::parse(result.out, nullptr, false);
    if (report.is_discarded()) throw std::runtime_error(result.out + result.err);
    EXPECT_EQ(result.status, report["ok"] == true ? 0 : 1) << result;
    return report;
}

class Doctor : public testing::Test {
protected:
    void SetUp() override {
        if (const auto why = why_no_hosts()) GTEST_SKIP() << *why;
    }

    /// Runs a line of bash on a host of its own, which has only loopback.
    [[nodiscard]] CommandResult apart(const std::string& script) const {
        return run({"unshare", "--net", "--mount", "--uts", "bash", "-ec",
                    "hostname localhost; ip link set lo up; " + script},
                   {.environment = {"PATH=" + built("tools") + ":" + std::getenv("PATH")},
                    .directory = directory.path()});
    }
    [[nodiscard]] json after(const std::string& script) const {
        return parse(apart(script + " faro doctor --json"));
    }

    const TemporaryDirectory directory;
    const std::string doctor = built("tools/faro") + " doctor";
};

TEST_F(Doctor, PassesAHealthyHostAndItsLocalLinks) {
    const auto result = apart("FARO_TRACE=run.json faro run -n 3 --bind none faro doctor");
    EXPECT_EQ(result.status, 0) << result;
    EXPECT_THAT(result.out, StartsWith("localhost: ranks 0-2\n"));
    EXPECT_THAT(result.out, ContainsRegex("WARN +interfaces +only loopback.*\n +remedy: bring"));
    EXPECT_THAT(
        result.out,
        ContainsRegex("1 .localhost. +2 .localhost. +shm +[0-9.]+ us( +[0-9.]+ .B/s){2}\n"));
    EXPECT_THAT(result.out, ContainsRegex("\n0 failures, [0-9]+ warnings?: a job can run.\n$"));
}

TEST_F(Doctor, FindsSettingsThatMakeNoSense) {
    const auto result = apart(
        "FARO_TIMEOUT=$'so\\e\"on\\xff' FARO_LOG=loud FARO_TRANSPORT=tcp FARO_TRANSPORTS=shm "
        "FARO_PEER_TIMEOUT=5ms FARO_MEMORY_LIMIT=256 FARO_TOKEN=hunter2 "
        "UCX_NET_DEVICES=lo,mlx5_9:1 FARO_TRACE=absent/run.json "
        "FARO_INTERFACE=eth7 faro doctor --json");
    const auto report = parse(result);
    EXPECT_EQ(report["failures"], 4);
    for (const auto* expected :
         {"failure: FARO_TRACE cannot be written in absent", "failure: FARO_TIMEOUT is \"so",
          "failure: FARO_LOG", "did you mean FARO_TRANSPORTS?", "no path between hosts",
          "FARO_PEER_TIMEOUT is 5 ms", "add a unit", "short enough",
          "names mlx5_9:1, which is absent"}) {
        EXPECT_THAT(findings(report, "settings"), HasSubstr(expected));
    }
    EXPECT_THAT(findings(report, "interfaces"), ContainsRegex("^failure: .*eth7"));
    EXPECT_THAT(result.out, Not(HasSubstr("hunter2")));
    EXPECT_THAT(apart("FARO_LOG=$'\\e[2J' faro doctor").out, HasSubstr("\"\\x1b[2J\""));
    EXPECT_THAT(findings(after("FARO_RANK=1"), "start-up"), HasSubstr("FARO_STORE is not set"));
}

TEST_F(Doctor, FindsLimitsAndBadSpillDirectories) {
    const auto report = after(
        "mkdir small locked; mount -t tmpfs -o size=4m x small; mount -t tmpfs -o ro x locked; "
        "hostname nameless; ulimit -n 200; FARO_MEMORY_LIMIT=1000TB "
        "FARO_SPILL_DIR=small,locked,absent");
    EXPECT_THAT(findings(report, "spill"),
                ContainsRegex("^warning: small has 4 MiB free and takes [0-9]+ MB/s.*tmpfs.*\n"
                              "failure: .*locked: Read-only.*\nfailure: .*absent: No such"));
    EXPECT_THAT(findings(report, "descriptors"), ContainsRegex("^warning: .*200.*limits.conf"));
    EXPECT_THAT(findings(report, "memory"), ContainsRegex("^warning: .*lower FARO_MEMORY_LIMIT"));
    EXPECT_THAT(findings(report, "host name"), StartsWith("warning: nameless does not resolve"));

    const auto worse = after(
        "echo 10.77.0.9 localhost >hosts; mount --bind hosts /etc/hosts; ip link set lo down; "
        "ulimit -n 20 -f 1000;");
    EXPECT_THAT(findings(worse, "descriptors"), ContainsRegex("^failure: .*limits.conf"));
    EXPECT_THAT(findings(worse, "shared memory"), ContainsRegex("^failure: .*ulimit -f"));
    EXPECT_THAT(findings(worse, "interfaces"), HasSubstr("ip link set lo up"));
    EXPECT_THAT(findings(worse, "host name"), HasSubstr("not an address of this host"));
}

TEST_F(Doctor, AgreesWithTheLibraryOnLimits) {
    const auto report = after(
        "mount -t tmpfs x /sys/fs/cgroup; echo 0::/ >groups; mount --bind groups /proc/$$/cgroup; "
        "echo 1073741824 >/sys/fs/cgroup/memory.high; ulimit -Sn 20 -d 524288; exec");
    EXPECT_THAT(findings(report, "descriptors"), StartsWith("ok"));
    EXPECT_THAT(findings(report, "memory"),
                ContainsRegex("^ok: the cgroup allows 1 GiB.*hold 128 MiB, as RLIMIT_DATA"));
    EXPECT_THAT(findings(after("ulimit -f 102400; FARO_MEMORY_LIMIT=200MiB"), "memory"),
                ContainsRegex("^warning: .*RLIMIT_FSIZE.*room for 24 MiB"));
}

TEST_F(Doctor, FindsWhatAContainerWithholds) {
    const auto report = after(
        "mount -t tmpfs x /sys/fs/cgroup; echo 0::/ >groups; mount --bind groups /proc/$$/cgroup; "
        "echo 50000 100000 >/sys/fs/cgroup/cpu.max; echo 104857600 >/sys/fs/cgroup/memory.max; "
        "exec");
    EXPECT_THAT(findings(report, "processors"), ContainsRegex("^warning: .*quota of 0.5"));
    EXPECT_THAT(findings(report, "memory"), StartsWith("warning: the cgroup allows 100 MiB of"));
    EXPECT_EQ(findings(report, "single copy").starts_with("ok"), siblings_are_readable());
    run_processes({.size = 1}, [&](Process&) {
        refuse_process_vm_readv();
        EXPECT_THAT(findings(after(""), "single copy"), StartsWith("warning: process_vm_readv is"));
    });
}

TEST_F(Doctor, ExplainsRdmaPortsAndAMissingModule) {
    const std::string devices =
        "mount -t tmpfs x /sys/class; mount -t tmpfs x /dev; n=0; "
        "for state in '4: ACTIVE' '1: DOWN' '2: INIT'; do "
        "  port=/sys/class/infiniband/mlx5_$((n++))/ports/1; mkdir -p $port; "
        "  echo $state >$port/state; echo InfiniBand >$port/link_layer; echo 200 >$port/rate; "
        "done; "
        "ulimit -l 64; mkdir -p bin; cp $(type -P faro) bin; PATH=bin:$PATH; ";
    const auto accessible =
        devices +
        "verbs=/sys/class/infiniband_verbs/uverbs0; mkdir -p $verbs /dev/infiniband; "
        "echo mlx5_0 >$verbs/ibdev; touch /dev/infiniband/uverbs0; ";
    // Outside a user namespace of its own, root is exempt from the limit on locked memory.
    const auto report = after(accessible + "unshare --user --map-root-user");
    EXPECT_THAT(findings(report, "rdma"),
                ContainsRegex("^ok: mlx5_0:1 .InfiniBand. is active at 200 Gb/s.*\n"
                              "warning: mlx5_1:1 .* DOWN.*cable.*\nwarning: .* INIT.*opensm"));
    EXPECT_THAT(findings(report, "locked memory"), StartsWith("warning: the limit is 64 KiB"));
    EXPECT_THAT(findings(report, "ucx"), ContainsRegex("^warning: .*ucx module did not load"));
    EXPECT_THAT(findings(after(accessible + "UCX_TLS=tcp,sm"), "settings"),
                HasSubstr("UCX_TLS=tcp,sm has no RDMA transport"));
    EXPECT_EQ(report["ok"], true);

    const auto forced = after(devices + "FARO_TRANSPORTS=ucx");
    EXPECT_THAT(findings(forced, "rdma"), HasSubstr("no file in /dev/infiniband"));
    EXPECT_THAT(findings(forced, "ucx"), StartsWith("failure: "));
}

TEST_F(Doctor, ShowsGpuVersionsOrWhyThereAreNone) {
    const auto pretend = "HWLOC_XMLFILE=" + directory.write("gpus.xml", eight_gpus.xml());
    const std::string copy = "mkdir -p bin lib/faro; cp $(type -P faro) bin; PATH=bin:$PATH; ";
    const auto bare = after(copy + pretend + " CUDA_VISIBLE_DEVICES=0,9 NCCL_P2P_DISABLE=1");
    EXPECT_THAT(findings(bare, "cuda"), ContainsRegex("^warning: .*cuda module did not load"));
    EXPECT_THAT(findings(bare, "settings"),
                AllOf(HasSubstr("is not one of the 8 GPUs"), HasSubstr("off NVLink")));

    const auto doubles = built("tests/device/doubles");
    if (!std::filesystem::exists(doubles + "/libnccl.so")) GTEST_SKIP() << "needs CUDA and NCCL";
    const auto preload = fmt::format("LD_PRELOAD={0}/libcuda.so:{0}/libnccl.so", doubles);
    const auto whole = after(preload);
    EXPECT_THAT(findings(whole, "cuda"), ContainsRegex("^ok: driver for CUDA [0-9.]+; GPUs: 8"));
    EXPECT_THAT(findings(whole, "nccl"), ContainsRegex("^ok: NCCL 2\\.[0-9]+"));
    const auto half = after(copy + "cp " + built("lib/faro/cuda.so") + " lib/faro; " + preload);
    EXPECT_THAT(findings(half, "nccl"), ContainsRegex("^warning: .*nccl module did not load"));
}

TEST_F(Doctor, TestsLinksOverUcx) {
    if (const auto why = why_not({.wiring = Wiring::ucx})) GTEST_SKIP() << *why;
    const auto report = after("FARO_TRANSPORTS=ucx UCX_TLS=tcp faro run -n 2");
    EXPECT_THAT(findings(report, "ucx"), ContainsRegex("^ok: UCX 1\\.[0-9]+"));
    EXPECT_EQ(report["links"].at(0)["path"], "ucx");
    EXPECT_EQ(report["ok"], true) << report;
}

TEST_F(Doctor, NoticesDamagedData) {
    const auto report =
        after("FARO_TRANSPORTS=tcp LD_PRELOAD=" + built("tests/tools/libnoisy-link.so") +
              " faro run -n 2");
    EXPECT_EQ(report["links"].at(0)["status"], "broken");
    EXPECT_THAT(report["links"][0].value("problem", ""), HasSubstr("bytes arrived wrong"));
}

TEST_F(Doctor, MarksTheSlowLinkAndTheBlockedOne) {
    const Hosts hosts(4);
    for (const auto& [host, script] : std::vector<std::pair<int, std::string>>{
             {3,
              "tc qdisc add dev eth0 root handle 1: htb && "
              "tc class add dev eth0 parent 1: classid 1:1 htb rate 16mbit && "
              "tc filter add dev eth0 parent 1: u32 match ip dst 10.77.0.2 flowid 1:1"},
             {1, "ip neighbor replace 10.77.0.3 dev eth0 lladdr 02:00:00:00:00:99"},
             {2, "ip neighbor replace 10.77.0.2 dev eth0 lladdr 02:00:00:00:00:99"}}) {
        const auto result = hosts.shell(host, script);
        if (result.status != 0) GTEST_SKIP() << "cannot shape a link: " << result.err;
    }
    const auto rank = [&](int number) {
        return hosts.shell(number, fmt::format("FARO_STORE=host1:29500 FARO_RANK={} FARO_SIZE=4 "
                                               "FARO_TOKEN=0123456789abcdef {} --json",
                                               number, doctor));
    };
    const Fork second([&] { rank(1); });
    const Fork third([&] { rank(2); });
    const Fork fourth([&] { rank(3); });
    const auto report = parse(rank(0));
    EXPECT_EQ(report["failures"], 1);
    EXPECT_THAT(findings(report, "host name", 3), StartsWith("ok: host4 is 10.77.0.4"));
    ASSERT_EQ(report["links"].size(), 6U) << report;
    for (const auto& link : report["links"]) {
        SCOPED_TRACE(link.dump());
        EXPECT_EQ(link["path"], "tcp");
        EXPECT_EQ(link["status"] == "broken", link["ranks"] == json({1, 2}));
        if (link["ranks"] == json({1, 2})) {
            EXPECT_THAT(link.value("problem", ""), ContainsRegex("rank (1 .host2|2 .host3)"));
            EXPECT_THAT(link.value("remedy", ""), HasSubstr("let TCP through"));
        } else if (link["ranks"] == json({1, 3})) {
            EXPECT_EQ(link["status"], "slow");
            EXPECT_THAT(link.value("problem", ""), StartsWith("rank 3 sends to rank 1 at"));
        }
    }
}

TEST_F(Doctor, ListensForAPeerThatHasItsToken) {
    const auto result =
        run({source("tests/support/testhosts"), "2", "bash", "-c",
             fmt::format("export PATH={}:$PATH; "
                         "$ON_HOST host1 'faro doctor --json --listen host1:29500' >first 2>hint & "
                         "until grep -q peer hint; do sleep 0.02; done; "
                         "$ON_HOST host2 'faro doctor --peer host1:29500' >tokenless; "
                         "$ON_HOST host2 \"$(cut -d'`' -f2 hint) --json\" && wait $! && "
                         "grep -q 'FAIL.*FARO_TOKEN' tokenless && grep -q host2 first",
                         built("tools"))},
            {.environment = {"FARO_TOKEN"}, .directory = directory.path()});
    const auto report = parse(result);
    EXPECT_EQ(report["links"].at(0)["hosts"], json::array({"host1", "host2"}));
    EXPECT_GT(report["links"][0]["bytes_per_second"][1], 0);

    const auto alone = parse(apart("FARO_INIT_TIMEOUT=50ms faro doctor --json --peer 127.0.0.1:9"));
    EXPECT_THAT(findings(alone, "start-up"), ContainsRegex("^failure: .*Connection refused"));
    EXPECT_THAT(findings(alone, "memory"), StartsWith("ok"));
}

TEST(Links, ArePlannedSoThatEveryHostIsTriedAndNoneTwiceAtOnce) {
    for (const auto& [count, each] :
         {std::pair{1, 1}, {1, 8}, {4, 2}, {1, 128}, {16, 3}, {500, 8}}) {
        std::vector<int> labels(count * each);
        for (int rank = 0; rank < count * each; ++rank) labels[rank] = rank % count;
        const faro::Hosts hosts(labels);
        const auto rounds = doctor::plan_rounds(hosts);
        std::set<doctor::Pair> pairs;
        std::set<std::set<int>> joined;
        std::set<int> tried;
        for (const auto& round : rounds) {
            std::set<int> busy;
            for (const auto& pair : round) {
                EXPECT_TRUE(pairs.insert(pair).second && pair[0] < pair[1]);
                const std::set ends{hosts.of(pair[0]), hosts.of(pair[1])};
                for (const int host : ends) EXPECT_TRUE(busy.insert(host).second);
                joined.insert(ends);
                tried.insert(pair.begin(), pair.end());
            }
        }
        const int ranks = count * each;
        EXPECT_LE(rounds.size(), 64U);
        EXPECT_EQ(std::ssize(tried), ranks == 1 ? 0 : count * std::min(each, 8));
        EXPECT_TRUE(ranks > 8 || std::ssize(pairs) == ranks * (ranks - 1) / 2);
        EXPECT_TRUE(count > 16 || each == 1 || std::ssize(joined) == count * (count + 1) / 2);
    }
}

TEST(Links, AreSlowBesideTheirLikeOrByThemselves) {
    const faro::Hosts hosts(std::vector{0, 0, 1, 2, 3});
    const auto reading = [](doctor::Pair ranks, std::uint64_t microseconds,
                            std::uint64_t megabytes) {
        return doctor::Reading{.ranks = ranks,
                               .stage = doctor::Reading::Stage::done,
                               .latency_nanoseconds = microseconds * 1000,
                               .bytes_per_second = {megabytes * 1'000'000, megabytes * 1'000'000}};
    };
    const auto verdicts = [&](const std::vector<doctor::Reading>& readings) {
        std::string letters;
        for (const auto& link : judge(readings, hosts))
            letters += "-SB"[static_cast<int>(link.verdict)];
        return letters;
    };
    EXPECT_EQ(verdicts({reading({0, 1}, 1, 20000),
                        reading({0, 2}, 30, 1200),
                        reading({0, 3}, 400, 600),
                        reading({0, 4}, 30, 118),
                        reading({2, 3}, 900, 1200),
                        reading({2, 4}, 30, 1200),
                        {{2, 4}}}),
              "---SSB");
    EXPECT_EQ(verdicts({reading({0, 2}, 900, 118)}), "-");
    EXPECT_EQ(verdicts({reading({0, 2}, 30, 11)}), "S");
}

}  // namespace
}  // namespace faro::test
