// The `faro` command, as a user runs it.
#include "lib/base/settings.hpp"
#include "lib/topology/machine.hpp"
#include "lib/topology/placement.hpp"
#include "tests/support/command.hpp"

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

namespace faro::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;
using Words = std::vector<std::string>;

std::string faro() {
    return built("tools/faro");
}

/// `faro run` with these options, on a line of bash.
Words job(const Words& options, const std::string& script) {
    Words command{faro(), "run"};
    command.insert(command.end(), options.begin(), options.end());
    command.insert(command.end(), {"bash", "-c", script});
    return command;
}

Words lines(const std::string& text) {
    Words result;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) result.push_back(line);
    return result;
}

bool await_lines(const Child& child, std::size_t count) {
    return eventually([&] { return lines(child.out()).size() >= count; });
}

/// A zombie counts as gone, since not every init reaps.
bool gone(const std::string& pid) {
    std::string facts;
    std::getline(std::ifstream("/proc/" + pid + "/stat"), facts);
    return facts.empty() || facts.find(") Z ") != std::string::npos;
}

/// Prints the ids of the rank and of a grandchild that is in a session of its own. Both ignore
/// SIGTERM.
const std::string stubborn_family = "trap '' TERM; (setsid sleep 100 & echo $!); echo $$; ";

TEST(Faro, ExplainsBadCommandLines) {
    const std::vector<std::pair<Words, std::string>> cases{
        {{faro(), "walk"}, "walk"},
        {{faro(), "run", "true"}, "-n is required"},
        {{faro(), "run", "-n", "0", "true"}, "-n is \"0\""},
        {{faro(), "run", "-n", "two", "true"}, "-n is \"two\""},
        {{faro(), "run", "-n", "2"}, "program to run"},
        {{faro(), "run", "-n", "2", "--bind", "tight", "true"}, "tight"},
        {{faro(), "run", "-n", "2", "--fast", "true"}, "no option --fast"},
        {{faro(), "topology", "-n", "-1"}, "-n is \"-1\""},
        {{faro(), "doctor", "--peer", "localhost"}, "has no port"},
        {{faro(), "doctor", "--listen", "localhost:1", "--peer", "localhost:1"}, "excludes"},
    };
    for (const auto& [command, message] : cases) {
        const auto result = run(command);
        EXPECT_EQ(result.status, 2) << result;
        EXPECT_THAT(result.err, HasSubstr(message));
    }
    EXPECT_EQ(run({faro(), "--version"}).out, "faro " FARO_VERSION "\n");
}

TEST(Settings, ShowsEveryValueButTheToken) {
    const auto result =
        run({faro(), "settings"}, {.environment = {"FARO_TIMEOUT=2min", "FARO_TOKEN=hunter2"}});
    EXPECT_EQ(result.status, 0) << result;
    for (const auto& setting : settings_table()) {
        EXPECT_THAT(result.out, HasSubstr(std::string(setting.variable)));
        EXPECT_THAT(result.out, HasSubstr(std::string(setting.meaning)));
    }
    EXPECT_THAT(result.out, HasSubstr("FARO_TIMEOUT=2min"));
    EXPECT_THAT(result.out + result.err, Not(HasSubstr("hunter2")));
}

TEST(Settings, ReportsBadValuesAndUnknownNames) {
    const auto bad = run({faro(), "settings"}, {.environment = {"FARO_TIMEOUT=soon"}});
    EXPECT_EQ(bad.status, 1);
    EXPECT_THAT(bad.err, HasSubstr("FARO_TIMEOUT is \"soon\""));
    const auto unknown = run({faro(), "settings"}, {.environment = {"FARO_TRANSPORT=tcp"}});
    EXPECT_EQ(unknown.status, 0);
    EXPECT_THAT(unknown.err, ContainsRegex("FARO_TRANSPORT is not.*mean FARO_TRANSPORTS"));
}

TEST(Run, LeavesTheProgramItsArguments) {
    const auto result = run({faro(), "run", "-n", "1", "printf", "%s|", "-n", "3", "", "[a,b]",
                             "++", "settings", "a b", "--", "--help"});
    EXPECT_EQ(result.out, "-n|3||[a,b]|++|settings|a b|--|--help|");
    EXPECT_EQ(run({faro(), "run", "-n", "1", "--", "echo", "a", "--"}).out, "a --\n");
}

TEST(Run, GivesEachJobItsOwnTokenAndRankZeroTheInput) {
    const auto command = job({"-n", "2"}, "echo $FARO_RANK/$FARO_SIZE ${FARO_STORE%:*} $(cat)");
    EXPECT_THAT(lines(run(command, {.input = "hello"}).out),
                UnorderedElementsAre("0/2 127.0.0.1 hello", "1/2 127.0.0.1"));
    const auto tokens = [] { return lines(run(job({"-n", "2"}, "echo $FARO_TOKEN")).out); };
    const auto first = tokens();
    ASSERT_THAT(first, ElementsAre(testing::SizeIs(64), first.at(0)));
    EXPECT_NE(first, tokens());
}

TEST(Run, SaysOnceWhyAProgramCannotRun) {
    const TemporaryDirectory directory;
    const auto attempt = [&](const std::string& program) {
        const auto result =
            run({faro(), "run", "-n", "3", program}, {.directory = directory.path()});
        return fmt::format("{} {}", result.status, result.err);
    };
    ASSERT_EQ(shell("chmod +x " + directory.write("unrunnable", "#!/absent\n")).status, 0);
    static_cast<void>(directory.write("data", ""));
    EXPECT_EQ(attempt("absent"), "127 faro run: cannot run \"absent\": it is not in PATH\n");
    EXPECT_THAT(attempt("unrunnable"), ContainsRegex("^127.*write ./unrunnable"));
    EXPECT_THAT(attempt("./unrunnable"), ContainsRegex("^127.*interpreter"));
    EXPECT_THAT(attempt("./data"), ContainsRegex("^126.*Permission denied"));
}

TEST(Run, KeepsLinesWhole) {
    const auto result =
        run(job({"-n", "3", "--bind", "none"},
                "for i in {1..200}; do printf $FARO_RANK; printf '%s\\n' $FARO_RANK; done;"
                "head -c 3000000 /dev/zero | tr '\\0' $FARO_RANK; echo;"
                "printf last$FARO_RANK; printf error >&2"));
    std::map<std::string, int> seen;
    for (const auto& line : lines(result.out)) ++seen[line];
    std::map<std::string, int> expected;
    for (const char rank : {'0', '1', '2'}) {
        expected[std::string(2, rank)] = 200;
        expected[std::string(3000000, rank)] = 1;
        expected[std::string("last") + rank] = 1;
    }
    EXPECT_TRUE(seen == expected) << seen.size() << " different lines";
    EXPECT_EQ(result.err, "error\nerror\nerror");
}

TEST(Run, EndsWhenItsOutputCannotBeWritten) {
    const auto piped = shell(faro() + " run -n 2 yes | head -n 1; exit ${PIPESTATUS[0]}");
    EXPECT_EQ(piped.status, 128 + SIGPIPE) << piped;
    const auto full = shell(faro() + " run -n 1 echo text >/dev/full");
    EXPECT_EQ(full.status, 1);
    EXPECT_THAT(full.err, HasSubstr("No space left"));
    EXPECT_EQ(shell(faro() + " run -n 2 echo text <&- >&- 2>&-").status, 0);
}

/// Rank 1 fails once the others are ready, and they wait until it has been reaped.
std::string after_rank_1_fails(const TemporaryDirectory& directory, const std::string& failure) {
    return fmt::format(
        "cd {}; echo $$ >pid$FARO_RANK; until [ -s pid0 -a -s pid1 -a -s pid2 ]; do sleep 0.01; "
        "done;"
        "[ $FARO_RANK = 1 ] && {}; while [ -e /proc/$(<pid1) ]; do sleep 0.01; done; ",
        directory.path(), failure);
}

TEST(Run, ReportsTheFirstFailureAndEndsTheRest) {
    const TemporaryDirectory directory;
    const auto result =
        run(job({"-n", "3"}, stubborn_family + after_rank_1_fails(directory, "exit 7") +
                                 "[ $FARO_RANK = 0 ] && { echo noticed >&2; exit 1; }; sleep 100"));
    EXPECT_EQ(result.status, 7) << result;
    EXPECT_THAT(result.err, ContainsRegex("rank 1 .pid [0-9]+. exited with status 7"));
    EXPECT_THAT(result.err, HasSubstr("noticed"));
    EXPECT_THAT(result.err, ContainsRegex("ending rank.* 2"));
    EXPECT_THAT(lines(result.out), AllOf(testing::SizeIs(6), Each(testing::Truly(gone))));
}

TEST(Run, KeepsGoingIfAsked) {
    const TemporaryDirectory directory;
    const auto result =
        run(job({"-n", "3", "--keep-going"},
                after_rank_1_fails(directory, "kill -9 $$") + "sleep 1.5; echo done"));
    EXPECT_EQ(result.status, 128 + SIGKILL) << result;
    EXPECT_THAT(result.err, ContainsRegex("rank 1 .* killed by signal 9"));
    EXPECT_EQ(result.out, "done\ndone\n");
}

TEST(Run, EndsWhatSuccessfulRanksLeftRunning) {
    const auto result = run(job({"-n", "1"}, "setsid sleep 100 & echo $!"));
    EXPECT_EQ(result.status, 0) << result;
    EXPECT_THAT(lines(result.out), ElementsAre(testing::Truly(gone)));
}

TEST(Run, PassesSignalsOn) {
    for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGUSR1}) {
        auto command = job({"-n", "2"}, fmt::format("trap 'echo got; exit 5' {}; echo ready; "
                                                    "while :; do sleep 0.02; done",
                                                    number));
        // A test that runs in the background inherits ignored signals, which bash cannot trap.
        command.insert(command.begin(), {"env", "--default-signal"});
        Child child(command);
        ASSERT_TRUE(await_lines(child, 2));
        child.signal(number);
        const auto result = child.wait();
        EXPECT_EQ(result.status, 5) << result;
        EXPECT_EQ(result.out, "ready\nready\ngot\ngot\n");
    }
}

TEST(Run, LeavesNoOrphansWhicheverWayItIsKilled) {
    for (const std::string_view victim : {"front", "group", "supervisor"}) {
        Child child(job({"-n", "2"}, stubborn_family + "echo $PPID; sleep 100"));
        ASSERT_TRUE(await_lines(child, 6));
        // Each rank prints its parent last, so the very last line is that too.
        const auto pids = lines(child.out());
        const pid_t front = victim == "group" ? -child.pid() : child.pid();
        kill(victim == "supervisor" ? std::stoi(pids.back()) : front, SIGKILL);
        EXPECT_TRUE(eventually([&] { return std::ranges::all_of(pids, gone); })) << victim;
        EXPECT_EQ(child.wait().status, 128 + SIGKILL);
    }
}

TEST(Run, CanBeEndedWhileNobodyReadsItsOutput) {
    const TemporaryDirectory directory;
    Child child({"bash", "-c",
                 fmt::format("mkfifo stuck; exec {} run -n 1 sh -c 'head -c 99999 /dev/zero; echo; "
                             "touch written; exec sleep 100' 1<>stuck",
                             faro())},
                {.directory = directory.path()});
    ASSERT_TRUE(eventually([&] { return std::ifstream(directory.path() + "/written").good(); }));
    EXPECT_TRUE(eventually([&] {
        child.signal(SIGTERM);
        return !child.running();
    }));
}

TEST(Run, NamesTheDescriptorLimit) {
    const auto result = shell("ulimit -n 32; exec " + faro() + " run -n 40 sleep 100");
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("ulimit -n"));
}

TEST(Run, BindsOnlyWhenEachRankCanHaveACore) {
    const std::string show = "grep Cpus_allowed_list /proc/self/status";
    const auto places = [&](std::size_t ranks, const std::string& bind) {
        const auto all = lines(run(job({"-n", std::to_string(ranks), "--bind", bind}, show)).out);
        return std::set(all.begin(), all.end());
    };
    auto hardware = host_cores();
    restrict_cores(hardware, allowed_processors());
    const auto cores = hardware.cores.size();
    const std::set unbound{lines(shell(show).out).at(0)};
    EXPECT_EQ(places(cores, "auto").size(), cores);
    EXPECT_EQ(places(cores, "none"), unbound);
    EXPECT_EQ(places(cores + 1, "auto"), unbound);
    EXPECT_THAT(run(job({"-n", std::to_string(cores + 1)}, "true")).err,
                ContainsRegex("^faro run: [0-9]+ ranks share [0-9]+ cores?, so none is bound\n$"));
    EXPECT_EQ(run(job({"-n", std::to_string(cores)}, "true")).err, "");
}

}  // namespace
}  // namespace faro::test
