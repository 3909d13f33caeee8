// The choice of route, the device interface, faro-perf on GPUs, and the doubles' own strictness.
#include "collectives/gpu/route.hpp"
#include "tests/device/gpus.hpp"

#include <nlohmann/json.hpp>

#include <thread>

namespace faro::test {
namespace {

using testing::HasSubstr;

TEST(GpuRoute, IsNcclOnlyWhereItWouldStart) {
    const auto route = [](const std::function<void(GpuInfo&)>& change) {
        std::vector<GpuInfo> cards{{"a", "01", "a 1", true, "2.28.9"},
                                   {"b", "01", "b 1", true, "2.28.9"},
                                   {"b", "02", "b 2", true, "2.28.9"}};
        change(cards[2]);
        cards[2] = GpuInfo::decode(cards[2].encode());
        const auto chosen = choose_gpu_route(cards);
        return fmt::format("{}{}{}: {}", chosen.nccl ? "nccl" : "staged",
                           chosen.surprising ? "!" : "", chosen.threads ? " threads" : "",
                           chosen.reason);
    };
    EXPECT_EQ(route([](GpuInfo&) {}), "nccl: every rank has NCCL 2.28.9 and its own GPU");
    EXPECT_THAT(route([](GpuInfo& card) { card.process = "b 1"; }), HasSubstr("nccl threads:"));
    EXPECT_EQ(route([](GpuInfo& card) { card.bus_id = "01"; }),
              "staged: ranks 1 and 2 share the GPU at 01");
    EXPECT_EQ(route([](GpuInfo& card) { card.allows_nccl = false; }),
              "staged: FARO_TRANSPORTS on rank 2 leaves out nccl");
    EXPECT_EQ(route([](GpuInfo& card) { card.nccl_version = "2.27.3"; }),
              "staged!: rank 0 has NCCL 2.28.9, but rank 2 has 2.27.3");
    EXPECT_EQ(route([](GpuInfo& card) { card = {"b", "02", "b 2", true, "", "no such file"}; }),
              "staged!: rank 2 has no NCCL: no such file");
}

TEST(GpuRoute, IsStagedWhereNcclDoesNotLoad) {
    const TemporaryDirectory libraries;
    static_cast<void>(libraries.write("libnccl.so.2", "not a library"));
    const auto result =
        run({beside_test("../tools/faro"), "run", "-n", "2", beside_test("../perf/faro-perf"),
             "allgather", "--memory", "cuda", "-b", "1K", "-e", "1K", "-n", "3"},
            {.environment = {"LD_LIBRARY_PATH=" + libraries.path() + ":" +
                             beside_test("device/doubles")}});
    EXPECT_EQ(result.status, 0) << result;
    EXPECT_THAT(result.err,
                testing::ContainsRegex("warning: .*staged, because rank 0 has no NCCL"));
}

TEST(RealLibraries, LoadAndGiveTheirVersions) {
    run_processes({.size = 1}, [](Process& /*self*/) {
        const auto report = probe_gpus();
        EXPECT_TRUE(report.has_cuda_module) << report.why_no_cuda;
        EXPECT_THAT(report.nccl, testing::MatchesRegex("2\\.[0-9]+\\.[0-9]+"))
            << report.why_no_nccl;
        EXPECT_EQ(report.why_no_cuda.empty(), report.devices > 0);
    });
}

using OneGpu = testing::TestWithParam<Rig>;

TEST_P(OneGpu, AllocatesCopiesAndOrdersStreams) {
    run_on_gpus(GetParam(), [](Communicator& /*comm*/, Process& /*self*/, Gpu& gpu) {
        auto& device = gpu.device;
        EXPECT_THAT(error_of([&] { return device.allocate(2 * device.facts().memory_bytes); }),
                    Is(ErrorCode::out_of_resources, "out of memory"));
        const auto values = gpu.upload(std::vector{1, 2, 3});
        auto* copy = static_cast<int*>(device.allocate(values.size_bytes(), gpu.stream));
        std::atomic<bool> open = false;
        gpu.on_stream([&] { static_cast<void>(eventually([&] { return open.load(); })); });
        device.copy(copy, values.data(), values.size_bytes(), gpu.stream);
        const auto copied = device.create_event();
        EXPECT_TRUE(copied->reached());
        copied->record(gpu.stream);
        EXPECT_FALSE(copied->reached());

        Gpu other;
        copied->precede(other.stream);
        open = true;
        EXPECT_THAT(other.download<int>({copy, 3}), testing::ElementsAre(1, 2, 3));
        copied->wait();
        EXPECT_TRUE(copied->reached());
        device.deallocate(copy, gpu.stream);

        auto* stream = static_cast<cudaStream_t>(other.stream.handle);
        cudaGraph_t graph = nullptr;
        EXPECT_EQ(CUDA(cudaStreamBeginCapture)(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
        EXPECT_TRUE(copied->reached());
        EXPECT_EQ(CUDA(cudaStreamEndCapture)(stream, &graph), cudaSuccess);
    });
}

INSTANTIATE_TEST_SUITE_P(, OneGpu,
                         testing::Values(Rig{false, false, {.size = 1}},
                                         Rig{true, false, {.size = 1}}),
                         testing::PrintToStringParamName());

using Perf = testing::TestWithParam<Rig>;

TEST_P(Perf, TimesGpuMemoryAndPlainNccl) {
    const auto& rig = GetParam();
    if (const auto why = rig.hardware ? why_no_hardware(rig.nccl) : std::nullopt) {
        GTEST_SKIP() << *why;
    }
    std::string setup = "export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 ";
    setup += rig.nccl ? "NCCL_HOSTID=host$FARO_RANK " : "FARO_TRANSPORTS=shm ";
    if (!rig.hardware) setup += "LD_LIBRARY_PATH=$0:$LD_LIBRARY_PATH";
    for (const std::string benchmark : {"alltoallv --pattern skewed", "allgather"}) {
        const auto result = run(
            {beside_test("../tools/faro"), "run", "-n", "2", "bash", "-c",
             setup + "; exec \"$1\" " + benchmark + " --memory cuda -b 8 -e 1M -f 400 -n 3 --json" +
                 (rig.nccl ? " --compare-nccl" : ""),
             beside_test("device/doubles"), beside_test("../perf/faro-perf")},
            {.deadline = 60s});
        ASSERT_EQ(result.status, 0) << result;
        // NCCL_DEBUG prints to standard output.
        const auto report = nlohmann::json::parse(result.out.substr(result.out.find("{\n")));
        EXPECT_THAT(report.at("paths"), HasSubstr(rig.nccl ? ": nccl, " : ": staged, "));
        ASSERT_EQ(report.at("results").size(), 2);
        for (const auto& row : report.at("results")) {
            EXPECT_EQ(row.at("wrong"), 0);
            EXPECT_EQ(row.contains("nccl") && row["nccl"].at("wrong") == 0, rig.nccl);
        }
    }
}

INSTANTIATE_TEST_SUITE_P(, Perf, testing::ValuesIn(rigs({Wiring::shm}, {2})),
                         testing::PrintToStringParamName());

/// A process that does this on the doubles must end as `ending` says.
void expect_refusal(const std::string& ending, const std::function<void(Gpu&)>& misuse) {
    const Capture errors;
    const Fork process([&] {
        dup2(errors.descriptor(), STDERR_FILENO);
        use_doubles();
        Gpu gpu;
        misuse(gpu);
        gpu.finish();
    });
    ASSERT_TRUE(eventually([&] { return process.status().has_value(); }));
    EXPECT_THAT(errors.text() + "status " + std::to_string(*process.status()), HasSubstr(ending));
}

TEST(Doubles, RefuseWhatHardwareWouldPunish) {
    expect_refusal("status 139", [](Gpu& gpu) {
        *static_cast<volatile std::byte*>(gpu.device.allocate(1).get()) = {};
    });
    expect_refusal("past the end", [](Gpu& gpu) {
        const auto memory = gpu.device.allocate(8);
        gpu.device.copy(memory.get() + 4, memory.get(), 5, gpu.stream);
    });
    expect_refusal("not yet allocated", [](Gpu& gpu) {
        gpu.on_stream([] { std::this_thread::sleep_for(60s); });
        Gpu other;
        static_cast<void>(
            other.download<int>({static_cast<int*>(gpu.device.allocate(4, gpu.stream)), 1}));
    });

    // Two ranks of one process, on GPUs 0 and 1, each with one step or none.
    const auto expect_of_nccl = [](const std::string& ending, std::size_t sent, int received) {
        expect_refusal(ending, [&](Gpu& /*gpu*/) {
            const auto id = nccl_module().make_id();
            const auto play = [&](int rank) {
                CUDA(cudaSetDevice)(rank);
                Gpu gpu;
                const auto memory = gpu.device.allocate(8);
                const auto nccl = nccl_module().start(id, rank, 2);
                const auto post = [&](std::size_t count) {
                    const Nccl::Step step{rank == 0 ? Nccl::Step::send : Nccl::Step::recv,
                                          memory.get(), memory.get(), count, 1 - rank};
                    static_cast<void>(eventually([&] { return nccl->ready(); }));
                    nccl->launch({&step, 1}, gpu.stream);
                };
                post(8);
                if (rank == 0 || received >= 0) post(rank == 0 ? sent : received);
                static_cast<void>(eventually([&] { return nccl->ready(); }));
                nccl->end(false);
            };
            const std::jthread second(play, 1);
            play(0);
        });
    };
    expect_of_nccl("status 0", 4, 4);
    expect_of_nccl("ranks disagree", 4, 8);
    expect_of_nccl("misuse: a send that", 0, -1);
}

}  // namespace
}  // namespace faro::test
