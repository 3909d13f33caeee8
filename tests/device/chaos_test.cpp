// A random rank is killed at a random moment of random GPU shuffles, under random limits.
//
//   CHAOS_ROUNDS=1000 CHAOS_SEED=1 build/tests/device-test --gtest_filter='GpuChaos.*'
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/device/tables.hpp"
#include "tests/faults/survival.hpp"

namespace faro::test {
namespace {

void shuffle_gpu_records(Communicator& comm, Gpu& gpu, std::uint64_t seed) {
    const Workload workload{{.partitions = 1 + seed % 7},
                            seed % 12,
                            [](auto& random) { return random() % (1U << random() % 18); },
                            seed};
    std::deque<Gpu::Array<std::byte>> data;
    Shuffle shuffle(comm, workload.options);
    for (const auto& item : workload.items_of(comm.rank())) {
        const auto bytes = blob(item.size, item.seed);
        if (item.seed % 4 == 0) {
            shuffle.insert(item.partition, bytes);
        } else {
            shuffle.insert(item.partition, blob(item.seed % 3, 1),
                           data.emplace_back(gpu.upload(bytes)), gpu.stream);
        }
    }
    shuffle.finish();
    if (seed % 3 == 0) comm.spill(seed % 2 == 0 ? Memory::device : Memory::host, 100 * KiB);
    workload.check(shuffle, comm.rank(), comm.size());
}

void shuffle_gpu_table(Communicator& comm, Gpu& gpu, std::uint64_t seed) {
    const auto type = field("", "+s", {field("key", "l"), field("text?", "z")});
    const auto rows = static_cast<std::int64_t>(seed % 3000);
    const RandomTable table(type, rows, seed + comm.rank());
    DeviceSource source(type, {table.root}, gpu);
    TableShuffle shuffle(comm, {.by = {"key"}, .partitions = 1 + seed % 9});
    shuffle.insert_device_stream(&source);
    shuffle.finish();
    const auto mine = gpu_rows(shuffle.read(), gpu).size();
    EXPECT_EQ(comm.allreduce(mine, Reduce::sum), static_cast<std::size_t>(rows * comm.size()));
}

TEST(GpuChaos, EndsInAnErrorThatNamesTheVictimAndTheSurvivorsGoOn) {
    const auto first = setting("CHAOS_SEED", 1);
    for (auto seed = first; seed < first + setting("CHAOS_ROUNDS", 12); ++seed) {
        SCOPED_TRACE(testing::Message() << "CHAOS_SEED=" << seed);
        Random plan(seed);
        const auto one_of = [&](const auto& choices) {
            return choices.at(plan() % choices.size());
        };
        const Rig rig{
            .job = {
                .wiring = one_of(std::array{Wiring::shm, Wiring::shm, Wiring::tcp}),
                .size = one_of(std::array{2, 3, 4}),
                .environment = {one_of(std::array{"FARO_MEMORY_LIMIT", "FARO_MEMORY_LIMIT=128KiB"}),
                                one_of(std::array{"FARO_DEVICE_MEMORY_LIMIT",
                                                  "FARO_DEVICE_MEMORY_LIMIT=1",
                                                  "FARO_DEVICE_MEMORY_LIMIT=128KiB"})},
                // The victim may die between a grant and its mapping.
                .allowed_warnings = "go through host memory"}};
        const int victim = static_cast<int>(plan() % rig.job.size);
        const std::chrono::microseconds delay(plan() % (std::uint64_t{1024} << plan() % 8));
        run_on_gpus(rig, [&](Communicator& comm, Process& self, Gpu& gpu) {
            const std::jthread killer([&] {
                if (comm.rank() != victim) return;
                std::this_thread::sleep_for(delay);
                self.die();
            });
            const auto error = error_in_time([&] {
                (plan() % 2 == 0 ? shuffle_gpu_records : shuffle_gpu_table)(comm, gpu, plan());
            });
            ASSERT_THAT(error, Is(ErrorCode::peer_lost, "", victim));
            auto survivors = comm.shrink();
            shuffle_gpu_records(survivors, gpu, seed);
        });
    }
}

}  // namespace
}  // namespace faro::test
