#include "tests/support/command.hpp"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <filesystem>

namespace faro::test {
namespace {

using Json = nlohmann::json;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string alone;

std::string on_ranks(int count) {
    return "'" + built("tools/faro") + "' run -n " + std::to_string(count);
}

CommandResult perf(const std::string& launcher, const std::string& arguments) {
    return shell(launcher + " '" + built("perf/faro-perf") + "' " + arguments,
                 {.environment = {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}});
}

Json results(const std::string& launcher, const std::string& arguments) {
    const auto result = perf(launcher, arguments + " -n 3 -w 1 --json");
    EXPECT_EQ(result.status, 0) << result;
    return Json::parse(result.out).at("results");
}

std::vector<std::size_t> column(const Json& rows, const char* name) {
    std::vector<std::size_t> values;
    for (const auto& row : rows) values.push_back(row.at(name));
    return values;
}

TEST(Perf, PrintsATableAlone) {
    const auto result = perf(alone, "allgather -b 1k -e '1 MiB' -f 1024 -c 0");
    EXPECT_EQ(result.status, 0) << result;
    EXPECT_THAT(result.out, ContainsRegex("size +count +time +algbw +busbw +#wrong\n"));
    EXPECT_THAT(result.out, ContainsRegex("\n +1048576 +1048576( +[0-9.]+){3} +N/A\n"));
}

TEST(Perf, DefinesSizeAndBandwidthAsNcclTestsDoes) {
    for (const std::string benchmark : {"alltoallv", "allgather --shared-buffers"}) {
        const auto rows = results(on_ranks(3), benchmark + " -b 1 -e 1M -f 1000");
        EXPECT_THAT(column(rows, "size"), ElementsAre(3, 999, 999999));
        EXPECT_THAT(column(rows, "count"), ElementsAre(1, 333, 333333));
        EXPECT_THAT(column(rows, "wrong"), ElementsAre(0, 0, 0));
        const double algbw = 999999 / rows[2].at("time_us").get<double>() / 1000;
        EXPECT_DOUBLE_EQ(rows[2].at("algbw"), algbw);
        EXPECT_DOUBLE_EQ(rows[2].at("busbw"), algbw * 2 / 3);
    }
}

TEST(Perf, ChecksEveryPatternAndTheShuffle) {
    for (const std::string benchmark :
         {"alltoallv --pattern skewed", "alltoallv --pattern=SPARSE --shared-buffers", "shuffle",
          "shuffle --record-size 13 --partitions-per-rank 1"}) {
        EXPECT_THAT(column(results(on_ranks(4), benchmark + " -b 5 -e 5M -f 512"), "wrong"),
                    ElementsAre(0, 0, 0))
            << benchmark;
    }
}

TEST(Perf, ShufflesTables) {
    // The last size has only its last round read in full.
    const auto plain = results(on_ranks(3), "table -b 17 -e 17M -f 1024");
    EXPECT_THAT(column(plain, "size"), ElementsAre(32, 17 * 1024, 17 * 1024 * 1024));
    EXPECT_THAT(column(plain, "row"), ElementsAre(32, 32, 32));
    EXPECT_THAT(column(plain, "wrong"), ElementsAre(0, 0, 0));
    const auto strings =
        results(on_ranks(2), "table --strings --partitions-per-rank 1 -b 8 -e 8M -f 1024");
    EXPECT_THAT(column(strings, "row"), ElementsAre(44, 44, 44));
    EXPECT_THAT(column(strings, "wrong"), ElementsAre(0, 0, 0));
}

TEST(Perf, ShufflesTablesOnTheDoublesOfAGpu) {
    const auto doubles = built("tests/device/doubles");
    if (!std::filesystem::exists(doubles)) GTEST_SKIP() << "CUDA or NCCL is not installed";
    for (const std::string direct : {"auto", "off"}) {
        const auto row =
            results("FARO_GPU_DIRECT=" + direct + " " + on_ranks(2) + " env LD_LIBRARY_PATH='" +
                        doubles + "' LD_PRELOAD=libfaro-kernels.so",
                    "table --memory cuda --strings --compare-copy -b 44000 -e 44000")
                .at(0);
        EXPECT_EQ(row.at("wrong"), 0);
        EXPECT_DOUBLE_EQ(row.at("speedup"), row.at("copy").at("time_us").get<double>() /
                                                row.at("time_us").get<double>());
        const auto& counts = row.at("statistics");
        EXPECT_EQ(counts.at("device_partitioned_rows"), 2000);
        EXPECT_EQ(counts.at("device_direct_bytes") == 0, direct == "off");
        EXPECT_EQ(counts.at("device_staged_bytes") == 0, direct == "auto");
    }
}

TEST(Perf, FindsAWrongValueInATable) {
    // The key, the row's number, a value and the strings.
    for (const std::string damaged : {"0", "1", "2", "4"}) {
        const auto result = perf(
            "env LD_PRELOAD='" + built("tests/perf/libcorrupt.so") + "' CORRUPT_COLUMN=" + damaged,
            "table --strings -b 17M -e 17M -n 1 -w 0");
        EXPECT_EQ(result.status, 1) << result;
        EXPECT_THAT(result.err, HasSubstr("of the bytes received were wrong")) << damaged;
    }
}

/// For 120,000 bytes on three ranks.
struct Definition {
    std::string name;
    std::size_t count;
    double bus_factor;
};

const std::vector<Definition> definitions{{"alltoall", 40000, 2. / 3},
                                          {"allgatherv", 40000, 2. / 3},
                                          {"broadcast", 120000, 1},
                                          {"gather", 40000, 2. / 3},
                                          {"gatherv", 40000, 2. / 3},
                                          {"scatter", 40000, 2. / 3},
                                          {"scatterv", 40000, 2. / 3},
                                          {"allreduce", 120000, 4. / 3},
                                          {"reduce", 120000, 1},
                                          {"reduce_scatter", 40000, 2. / 3},
                                          {"reduce_scatterv", 40000, 2. / 3},
                                          {"scan", 120000, 1},
                                          {"exscan", 120000, 1},
                                          {"pingpong", 120000, 1}};

TEST(Perf, TimesEveryCall) {
    for (const auto& [name, count, bus_factor] : definitions) {
        SCOPED_TRACE(name);
        const auto rows = results(on_ranks(3), name + " -b 12 -e 120000 -f 10000");
        EXPECT_THAT(column(rows, "size"), ElementsAre(12, 120000));
        EXPECT_THAT(column(rows, "wrong"), ElementsAre(0, 0));
        EXPECT_EQ(rows.at(1).at("count"), count);
        const double algbw = 120000 / rows[1].at("time_us").get<double>() / 1000;
        EXPECT_DOUBLE_EQ(rows[1].at("algbw"), algbw);
        EXPECT_DOUBLE_EQ(rows[1].at("busbw"), algbw * bus_factor);
    }
    EXPECT_THAT(column(results(on_ranks(3), "barrier"), "size"), ElementsAre(0));
}

TEST(Perf, FindsAWrongByteInEveryKindOfResult) {
    // Four rounds each. A wrong float counts as four bytes.
    for (const auto& [name, wrong] : std::map<std::string, std::size_t>{
             {"broadcast", 4}, {"scatter", 4}, {"reduce_scatter", 16}, {"exscan", 16}}) {
        const auto result =
            perf(on_ranks(2) + " env LD_PRELOAD='" + built("tests/perf/libcorrupt.so") + "'",
                 name + " -b 160 -e 160 -n 3 -w 1 --json");
        EXPECT_EQ(result.status, 1) << result;
        EXPECT_THAT(column(Json::parse(result.out).at("results"), "wrong"), ElementsAre(wrong));
    }
}

TEST(Perf, CountsAWrongByteAndFails) {
    const auto result =
        perf(on_ranks(2) + " env LD_PRELOAD='" + built("tests/perf/libcorrupt.so") + "'",
             "alltoallv -b 10 -e 160 -f 16 -n 3 -w 1 --json");
    EXPECT_EQ(result.status, 1) << result;
    EXPECT_THAT(column(Json::parse(result.out).at("results"), "wrong"), ElementsAre(4, 4));
    EXPECT_THAT(result.err, HasSubstr("8 of the bytes received were wrong"));
}

TEST(Perf, ComparesWithMpiUnderItsLauncherOnly) {
    const auto refusal = perf(alone, "alltoallv --compare-mpi");
    EXPECT_NE(refusal.status, 0);
    EXPECT_THAT(refusal.err, HasSubstr("--compare-mpi needs"));
    if (refusal.err.find("a build with MPI") != std::string::npos) GTEST_SKIP() << refusal.err;

    for (const std::string benchmark :
         {"alltoallv --pattern skewed", "broadcast", "reduce_scatterv", "pingpong"}) {
        const auto row = results("OMPI_MCA_rmaps_base_oversubscribe=1 mpirun -np 2",
                                 benchmark + " -b 4k -e 4k --compare-mpi")
                             .at(0);
        EXPECT_EQ(row.at("mpi").at("wrong"), 0);
        EXPECT_DOUBLE_EQ(row.at("speedup"), row.at("mpi").at("time_us").get<double>() /
                                                row.at("time_us").get<double>());
    }
}

TEST(Perf, NamesWhatIsWrongWithTheCommandLine) {
    for (const auto& [arguments, complaint] : std::map<std::string, std::string>{
             {"", "name a benchmark"},
             {"allsort", "allsort"},
             {"pingpong", "needs two ranks"},
             {"scan --memory cuda", "--memory"},
             {"alltoallv -b lots", "-b is \"lots\""},
             {"alltoallv -e 0", "-e is \"0\""},
             {"alltoallv -b 2M -e 1M", "more than -e"},
             {"alltoallv -e 1000T", "do not fit"},
             {"alltoallv -f 1", "-f is 1"},
             {"alltoallv -f nan", "-f is nan"},
             {"alltoallv -n 0", "--iters"},
             {"alltoallv --pattern dense", "dense"},
             {"allgather --compare-nccl", "needs --memory cuda"},
             {"allgather --memory cuda --shared-buffers", "for host memory"},
             {"allgather --memory disk", "--memory"},
             {"table --compare-copy", "needs --memory cuda"},
             {"table --record-size 8", "--record-size"},
             {"shuffle --compare-mpi", "--compare-mpi"}}) {
        const auto result = perf(alone, arguments);
        EXPECT_EQ(result.status, 2) << arguments;
        EXPECT_THAT(result.err, HasSubstr(complaint));
    }
}

}  // namespace
}  // namespace faro::test
