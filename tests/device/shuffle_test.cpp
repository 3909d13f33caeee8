// Shuffles of records in GPU memory.
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/device/gpus.hpp"

#include <future>

namespace faro::test {
namespace {

Rig with(Rig rig, std::vector<std::string> environment) {
    rig.job.environment = std::move(environment);
    return rig;
}

std::uint64_t number(const Shuffle& shuffle, const char* name) {
    return shuffle.statistics().at(name);
}

std::size_t any_size(std::mt19937_64& random) {
    return random() % 3 == 0 ? 50'000 : random() % (1U << random() % 19);
}

std::size_t some_50k(std::mt19937_64& /*random*/) {
    return 50'000;
}

/// One record in five is from host memory, and so has no header. Some headers are long.
Blob header_of(const Workload::Item& item) {
    return blob(item.seed % 5 == 0 ? 0 : item.seed % (item.seed % 7 == 0 ? 70'000 : 40),
                ~item.seed);
}

/// All data passes through one buffer, so a copy that is out of stream order gets other bytes.
Shuffle run(const Workload& workload, Communicator& comm, Gpu& gpu) {
    const auto items = workload.items_of(comm.rank());
    Blob all;
    for (const auto& item : items) {
        const auto bytes = blob(item.size, item.seed);
        all.insert(all.end(), bytes.begin(), bytes.end());
    }
    const auto input = gpu.upload(all);
    const auto buffer = gpu.upload(Blob(std::min(all.size(), 2 * MiB)));

    Shuffle shuffle(comm, workload.options);
    for (std::size_t at = 0; const auto& item : items) {
        if (item.seed % 5 == 0) {
            shuffle.insert(item.partition, blob(item.size, item.seed));
        } else {
            gpu.device.copy(buffer.data(), input.data() + at, item.size, gpu.stream);
            shuffle.insert(item.partition, header_of(item), buffer.first(item.size), gpu.stream);
        }
        at += item.size;
    }
    shuffle.finish();
    return shuffle;
}

/// Reads on a stream of its own, and lets each record go before that stream has got to it.
void check(const Workload& workload, const Shuffle& shuffle, Communicator& comm) {
    Gpu reader;
    for (const auto partition : shuffle.local_partitions()) {
        std::vector<Workload::Item> items;
        Blob expected;
        for (int source = 0; source < comm.size(); ++source) {
            for (const auto& item : workload.items_of(source)) {
                if (item.partition != partition) continue;
                items.push_back(item);
                const auto bytes = blob(item.size, item.seed);
                expected.insert(expected.end(), bytes.begin(), bytes.end());
            }
        }
        const auto output = reader.upload(Blob(expected.size()));
        std::size_t count = 0;
        for (std::size_t at = 0; const Record& record : shuffle.read(partition, reader.stream)) {
            const auto& item = items.at(count++);
            ASSERT_EQ(record.source(), item.source);
            ASSERT_EQ(record.data().size(), item.size);
            ASSERT_TRUE(std::ranges::equal(record.header(), header_of(item)));
            ASSERT_EQ(reinterpret_cast<std::uintptr_t>(record.data().data()) % 256, 0U);
            ASSERT_TRUE(item.size == 0 || reader.device.holds(record.data().data()));
            reader.device.copy(output.data() + at, record.data().data(), item.size, reader.stream);
            at += item.size;
        }
        EXPECT_EQ(count, items.size());
        EXPECT_TRUE(output.download() == expected) << "partition " << partition;
    }
    workload.check(shuffle, comm.rank(), comm.size());
}

/// Refuses what would pass `capacity`, after asking for memory back as an engine would.
class Allocator final : public DeviceAllocator {
public:
    explicit Allocator(Device& device) : device_(device) {}

    void* allocate(std::size_t bytes, Stream stream) override {
        if (in_use + bytes > capacity && when_short) when_short(bytes);
        if (in_use + bytes > capacity) throw std::bad_alloc();
        in_use += bytes;
        return static_cast<std::byte*>(device_.allocate(bytes + skew, stream)) + skew;
    }
    void deallocate(void* memory, std::size_t bytes, Stream stream) noexcept override {
        device_.deallocate(static_cast<std::byte*>(memory) - skew, stream);
        in_use -= bytes;
    }

    std::atomic<std::size_t> in_use = 0;
    std::atomic<std::size_t> capacity = SIZE_MAX;
    std::size_t skew = 0;
    std::function<void(std::size_t)> when_short;

private:
    Device& device_;
};

using GpuShuffle = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuShuffle,
                         testing::ValuesIn(without_nccl({Wiring::shm, Wiring::tcp, Wiring::threads},
                                                        3)),
                         testing::PrintToStringParamName());

TEST_P(GpuShuffle, GivesTheSameFromTheGpuTheHostAndTheDisk) {
    const auto rig = with(GetParam(), {"FARO_DEVICE_MEMORY_LIMIT=300KiB"});
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        for (const std::size_t limit : {64 * MiB, 256 * KiB}) {
            const Workload workload{{7, limit}, 60, any_size};
            auto shuffle = run(workload, comm, gpu);
            EXPECT_GT(number(shuffle, "device_peak_bytes"), 0U);
            EXPECT_LE(number(shuffle, "device_peak_bytes"), 300 * KiB);
            EXPECT_GT(number(shuffle, "device_spilled_bytes"), 0U);
            check(workload, shuffle, comm);
            EXPECT_EQ(number(shuffle, "spilled_bytes") > 0, limit < MiB);
            EXPECT_LE(number(shuffle, "peak_bytes"), limit);
            for (const auto partition : shuffle.local_partitions()) shuffle.release(partition);
            EXPECT_EQ(number(shuffle, "device_held_bytes") + number(shuffle, "held_bytes"), 0U);
        }
    });
}

TEST_P(GpuShuffle, SurvivesAnEngineThatKeepsAskingForMemory) {
    const auto rig = with(GetParam(), {"FARO_MEMORY_LIMIT=512KiB"});
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        const std::jthread engine([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) {
                comm.spill(Memory::device, 100'000);
            }
        });
        const Workload workload{{.partitions = 5}, 40, any_size};
        check(workload, run(workload, comm, gpu), comm);
    });
}

using GpuShuffleMemory = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuShuffleMemory, testing::ValuesIn(without_nccl({Wiring::shm}, 2)),
                         testing::PrintToStringParamName());

TEST_P(GpuShuffleMemory, AnEngineSuppliesReadersMemoryAndTakesTheRestBack) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto allocator = std::make_shared<Allocator>(gpu.device);
        Workload workload{{.partitions = 4, .device_allocator = allocator}, 30, some_50k};
        std::optional shuffle = run(workload, comm, gpu);
        EXPECT_EQ(number(*shuffle, "device_spilled_bytes"), 0U);
        EXPECT_EQ(number(*shuffle, "device_limit_bytes"),
                  gpu.device.facts().memory_bytes / 4 / (cuda_module().count() > 1 ? 1 : 2));
        const auto held = number(*shuffle, "device_held_bytes");
        EXPECT_EQ(allocator->in_use, 0U);
        check(workload, *shuffle, comm);

        // The reader's stream lets go of the last records a moment after it has read them.
        std::size_t freed = 0;
        EXPECT_TRUE(
            eventually([&] { return (freed += comm.spill(Memory::device, 60'000)) >= held; }));
        comm.spill(Memory::device, SIZE_MAX);
        EXPECT_EQ(number(*shuffle, "device_held_bytes"), 0U);
        const auto in_use = number(*shuffle, "device_spilled_bytes");
        EXPECT_GT(in_use, held * 9 / 10);
        if (!GetParam().hardware) {
            EXPECT_GE(CUDA(doubles_bytes_pinned)(), in_use);
        }
        check(workload, *shuffle, comm);
        EXPECT_GE(comm.spill(Memory::host, SIZE_MAX), in_use);
        EXPECT_GE(number(*shuffle, "spilled_bytes"), in_use);
        check(workload, *shuffle, comm);

        const auto kept = *shuffle->read(comm.rank(), gpu.stream).begin();
        const auto on_host = *shuffle->read(comm.rank()).begin();
        shuffle.reset();
        EXPECT_EQ(allocator->in_use, 50'000U);
        EXPECT_TRUE(holds(on_host, gpu.download(kept.data())));
    });
}

TEST_P(GpuShuffleMemory, AFailedAllocationSpillsAndRetriesAndIsAtWorstAnError) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        for (const bool engine_asks : {false, true}) {
            const auto allocator = std::make_shared<Allocator>(gpu.device);
            allocator->capacity = 200'000;
            if (engine_asks) {
                allocator->when_short = [&](auto bytes) { comm.spill(Memory::device, bytes); };
            }
            const Workload workload{{.partitions = 4, .device_allocator = allocator}, 30, some_50k};
            const auto shuffle = run(workload, comm, gpu);
            check(workload, shuffle, comm);

            allocator->capacity = 0;
            const auto records = shuffle.read(comm.rank(), gpu.stream);
            EXPECT_THAT(error_of([&] { std::ignore = std::ranges::distance(records); }),
                        Is(ErrorCode::out_of_resources, "rank . has no GPU memory", comm.rank()));
            allocator->capacity = 50'000;
            check(workload, shuffle, comm);
        }
    });
}

TEST_P(GpuShuffleMemory, ARecordMayExceedEveryLimit) {
    const auto rig = with(GetParam(), {"FARO_DEVICE_MEMORY_LIMIT=3MiB", "FARO_MEMORY_LIMIT=1MiB"});
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        const auto allocator = std::make_shared<Allocator>(gpu.device);
        const Workload workload{
            {.partitions = 2, .device_allocator = allocator}, 4, [](auto&) { return 2 * MiB - 3; }};
        const auto shuffle = run(workload, comm, gpu);
        check(workload, shuffle, comm);
        comm.spill(Memory::device, SIZE_MAX);
        EXPECT_EQ(number(shuffle, "device_held_bytes"), 0U);
        check(workload, shuffle, comm);
        EXPECT_LE(number(shuffle, "peak_bytes"), MiB);
    });
}

TEST_P(GpuShuffleMemory, RecordsLeaveTheGpuForTheHostsSakeOnlyIfItCannotGoOn) {
    const auto rig = with(GetParam(), {"FARO_MEMORY_LIMIT=128KiB"});
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        const auto data = gpu.upload(blob(1000, 1));
        // The headers of many records need more than the limit.
        for (const std::size_t records : {3, 200}) {
            Shuffle shuffle(comm, {.partitions = 2});
            for (std::size_t each = 0; each < records; ++each)
                shuffle.insert(comm.rank(), blob(900, each), data, gpu.stream);
            shuffle.finish();
            comm.spill(Memory::host, SIZE_MAX);
            EXPECT_EQ(number(shuffle, "spilled_bytes") > 0, records > 3);
            std::size_t count = 0;
            for (const Record& record : shuffle.read(comm.rank())) {
                EXPECT_TRUE(holds(record, blob(1000, 1)));
                EXPECT_TRUE(std::ranges::equal(record.header(), blob(900, count++)));
            }
            EXPECT_EQ(count, records);
        }
    });
}

TEST_P(GpuShuffleMemory, HostMemoryComesBackFromBehindOlderGpuRecords) {
    const auto rig = with(GetParam(), {"FARO_MEMORY_LIMIT=1MiB"});
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        Shuffle shuffle(comm, {.partitions = 2});
        shuffle.insert(comm.rank(), {}, gpu.upload(blob(4 * MiB, 1)), gpu.stream);
        shuffle.insert(comm.rank(), blob(300 * KiB, 2));
        shuffle.finish();
        comm.spill(Memory::host, SIZE_MAX);
        EXPECT_EQ(number(shuffle, "held_bytes"), 0U);
        auto next = shuffle.read(comm.rank()).begin();
        EXPECT_TRUE(holds(*next, blob(4 * MiB, 1)) && holds(*++next, blob(300 * KiB, 2)));
    });
}

TEST_P(GpuShuffleMemory, BadInputIsRefused) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto data = gpu.upload(blob(100, 1));
        Shuffle shuffle(comm, {.partitions = 2});
        EXPECT_THAT(error_of([&] { shuffle.insert(0, {}, blob(100, 1), gpu.stream); }),
                    Is(ErrorCode::invalid_argument, "not in the memory of GPU"));
        EXPECT_THAT(error_of([&] { shuffle.insert(2, {}, data, gpu.stream); }),
                    Is(ErrorCode::invalid_argument, "partition is 2"));
        shuffle.finish();
        EXPECT_THAT(error_of([&] { shuffle.insert(0, {}, data, gpu.stream); }),
                    Is(ErrorCode::invalid_argument, "has called finish"));

        const auto allocator = std::make_shared<Allocator>(gpu.device);
        allocator->skew = 16;
        Shuffle skewed(comm, {.partitions = 2, .device_allocator = allocator});
        skewed.insert(comm.rank(), {}, data, gpu.stream);
        skewed.finish();
        EXPECT_THAT(error_of([&] { return skewed.read(comm.rank(), gpu.stream).begin(); }),
                    Is(ErrorCode::invalid_argument, "not aligned to 256"));
    });
}

TEST_P(GpuShuffleMemory, AStuckStreamDoesNotHideAFailure) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process& self, Gpu& gpu) {
        const auto data = gpu.upload(blob(100, 1));
        Shuffle shuffle(comm, {.partitions = 2});
        std::promise<void> go;
        gpu.on_stream([gone = go.get_future().share()] { gone.wait(); });
        self.sync();
        if (comm.rank() == 1) shuffle.abort("enough");
        // A long header makes the insert wait for the stream.
        EXPECT_THAT(error_of([&] { shuffle.insert(1, blob(MiB, 1), data, gpu.stream); }),
                    Is(ErrorCode::aborted, "enough", 1));
        go.set_value();
    });
}

TEST_P(GpuShuffleMemory, LeavesAloneAGraphThatAnotherStreamCaptures) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto data = gpu.upload(blob(50'000, 1));
        gpu.finish();
        const Gpu other;
        auto* captured = static_cast<cudaStream_t>(other.stream.handle);
        ASSERT_EQ(CUDA(cudaStreamBeginCapture)(captured, cudaStreamCaptureModeGlobal), cudaSuccess);
        Shuffle shuffle(comm, {.partitions = 2});
        for (const int partition : {0, 1}) shuffle.insert(partition, {}, data, gpu.stream);
        shuffle.finish();
        cudaGraph_t graph = nullptr;
        EXPECT_EQ(CUDA(cudaStreamEndCapture)(captured, &graph), cudaSuccess);
        EXPECT_EQ(number(shuffle, "received_bytes"), 2 * 50'000U);
    });
}

TEST(GpuShuffleOnDoubles, CudaFailingIsAnErrorOnlyIfThereIsNoWayRound) {
    run_on_gpus(with({}, {"FARO_GPU_DIRECT=off"}), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto data = gpu.upload(blob(50'000, 1));
        for (const std::string function : {"cudaMalloc", "cudaHostRegister", "cudaMemcpyAsync"}) {
            comm.spill(Memory::device, SIZE_MAX);
            comm.spill(Memory::host, SIZE_MAX);
            Shuffle shuffle(comm, {.partitions = 2});
            if (comm.rank() == 1) CUDA(doubles_fail)(function.c_str(), 0, 1);
            const auto error = error_of([&] {
                for (const int partition : {1, 0}) shuffle.insert(partition, {}, data, gpu.stream);
                shuffle.finish();
            });
            EXPECT_EQ(CUDA(doubles_times_to_fail)(function.c_str()), 0);
            if (function == "cudaMemcpyAsync") {
                EXPECT_THAT(error, Is(ErrorCode::system, "CUDA cannot copy"));
                continue;
            }
            ASSERT_EQ(error, std::nullopt);
            for (const Record& record : shuffle.read(comm.rank(), gpu.stream)) {
                EXPECT_TRUE(gpu.download(record.data()) == blob(50'000, 1));
            }
        }
        EXPECT_TRUE(eventually([&] {
            comm.spill(Memory::device, SIZE_MAX);
            return CUDA(doubles_bytes_in_use)() == 50'000;
        }));
        // Rank 0's GPU is number 1, so faro's threads made no context where they started.
        EXPECT_EQ(CUDA(doubles_contexts)(), 2U);
    });
}

TEST(GpuShuffleOnDoubles, ARankThatNeverUsesItsGpuReadsFromTheHost) {
    run_on_gpus({}, [](Communicator& comm, Process&, Gpu& gpu) {
        Shuffle shuffle(comm, {.partitions = 1});
        if (comm.rank() == 1)
            shuffle.insert(0, blob(5, 2), gpu.upload(blob(99'999, 1)), gpu.stream);
        shuffle.finish();
        if (comm.rank() == 1) return;
        const auto record = *shuffle.read(0).begin();
        EXPECT_TRUE(holds(record, blob(99'999, 1)) &&
                    std::ranges::equal(record.header(), blob(5, 2)));
        EXPECT_EQ(CUDA(doubles_bytes_in_use)() + CUDA(doubles_bytes_pinned)(), 0U);
    });
}

}  // namespace
}  // namespace faro::test
