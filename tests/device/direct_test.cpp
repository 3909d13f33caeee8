// The path of GPU records from one rank's GPU to another's.
#include "collectives/shuffle/format/protocol.hpp"
#include "collectives/shuffle/gpu/gpu_parcel.hpp"
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/device/gpus.hpp"

#include <dlfcn.h>

#include <future>

namespace faro::test {
namespace {

using testing::HasSubstr;

constexpr std::size_t record_bytes = 100'000;

/// A rank has no GPU to offer until it has used one.
void open_gpus(Communicator& comm, Gpu& gpu) {
    Shuffle shuffle(comm, {.partitions = 1});
    shuffle.insert(0, {}, {}, gpu.stream);
    shuffle.finish();
}

/// Each of two ranks sends the other one record.
Shuffle swap_records(Communicator& comm, Gpu& gpu) {
    const int other = 1 - comm.rank();
    Shuffle shuffle(comm, {.partitions = 2});
    shuffle.insert(other, {}, gpu.upload(blob(record_bytes, other)), gpu.stream);
    shuffle.finish();
    EXPECT_TRUE(gpu.download(shuffle.read(comm.rank(), gpu.stream).begin()->data()) ==
                blob(record_bytes, comm.rank()));
    return shuffle;
}

void expect_path(const Shuffle& shuffle, Communicator& comm, bool direct, const std::string& why) {
    const auto numbers = shuffle.statistics();
    EXPECT_EQ(numbers.at("device_direct_bytes"), direct ? record_bytes : 0);
    EXPECT_EQ(numbers.at("device_staged_bytes"), direct ? 0 : record_bytes);
    EXPECT_EQ(numbers.at("sent_bytes"), record_bytes);
    EXPECT_THAT(comm.describe(),
                HasSubstr(fmt::format("GPU records go {}, because {}",
                                      direct ? "directly" : "through host memory", why)));
}

TEST(GpuParcels, HoldEveryByteInOrderWithinTheirSize) {
    using namespace shuffle;
    const Bytes memory(4 * MiB);
    std::mt19937_64 random(7);
    for (const std::size_t most : {2 * KiB, 256 * KiB}) {
        std::vector<GpuRecord> records;
        std::size_t used = 0;
        const auto take = [&](std::size_t bytes) {
            return ByteView(memory).subspan(std::exchange(used, used + bytes), bytes);
        };
        for (Position position = 0; used < 3 * MiB; position += random() % 2 == 0 ? 0 : 1) {
            const auto data = take(random() % (1U << random() % 19));
            const auto header = take(random() % 3 == 0 ? random() % (1U << random() % 18) : 0);
            records.push_back({position,
                               data,
                               header,
                               header.empty() ? 0 : data.size() + header.size(),
                               {header.size()}});
        }
        const auto* next = memory.data();
        for (const auto& parcel : cut_into_parcels(records, 0, 0, most)) {
            ASSERT_TRUE(parcel.header.plausible());
            ASSERT_LE(parcel.header.bytes(), most);
            std::size_t on_gpu = 0;
            for (const auto source : parcel.sources()) {
                ASSERT_EQ(source.data(), std::exchange(next, next + source.size()));
                on_gpu += source.size();
            }
            if (on_gpu > 0) {
                ASSERT_EQ(parcel.header.gpu_bytes(), on_gpu);
                ASSERT_LE(parcel.host_part().size(), longest_host_part);
            }
            next += parcel.records[0].host.size();
        }
        EXPECT_EQ(next, memory.data() + used);
    }
}

using GpuPath = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuPath,
                         testing::ValuesIn(without_nccl({Wiring::shm, Wiring::tcp, Wiring::threads},
                                                        2)),
                         testing::PrintToStringParamName());

TEST_P(GpuPath, IsDirectWithinAHostAndSaysSo) {
    const bool local = GetParam().job.wiring != Wiring::tcp;
    run_on_gpus(GetParam(), [&](Communicator& comm, Process&, Gpu& gpu) {
        open_gpus(comm, gpu);
        const auto shuffle = swap_records(comm, gpu);
        expect_path(shuffle, comm, local, local ? "a test copy" : "tcp takes no GPU memory");
        EXPECT_GE(shuffle.statistics().at("device_held_bytes"), record_bytes);
        EXPECT_EQ(shuffle.statistics().at("device_spilled_bytes"), 0U);
    });
}

TEST_P(GpuPath, TakesManyPartitionsInOneInsert) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        open_gpus(comm, gpu);
        const Workload workload{
            {.partitions = 9}, 300, [](auto& random) { return random() % 3 * (random() % 700); }};
        Blob all(5);
        std::vector<std::size_t> partitions;
        std::vector<std::size_t> offsets{all.size()};
        for (const auto& item : workload.items_of(comm.rank())) {
            std::ranges::copy(blob(item.size, item.seed), std::back_inserter(all));
            partitions.push_back(item.partition);
            offsets.push_back(all.size());
        }
        const auto data = gpu.upload(all);
        Shuffle shuffle(comm, workload.options);
        const auto refusal = [&](std::vector<std::size_t> to, std::vector<std::size_t> cuts) {
            return error_of([&] { shuffle.insert(to, cuts, data, gpu.stream); });
        };
        const auto invalid = [](const char* text) { return Is(ErrorCode::invalid_argument, text); };
        EXPECT_THAT(refusal({0, 1}, {0, 1}), invalid("2 offsets for 2 partitions"));
        EXPECT_THAT(refusal({0, 1}, {0, 2, 1}), invalid("offsets.2. is 1"));
        EXPECT_THAT(refusal({0}, {0, all.size() + 1}), invalid("offsets.1. is"));
        EXPECT_THAT(refusal({0, 9}, {0, 1, 2}), invalid("partition is 9"));
        EXPECT_EQ(refusal({}, {0}), std::nullopt);
        shuffle.insert(partitions, offsets, data, gpu.stream);
        shuffle.finish();
        EXPECT_EQ(shuffle.statistics().at("sent_parcels"), 2U);
        workload.check(shuffle, comm.rank(), comm.size());
        for (const Record& record : shuffle.read(comm.rank(), gpu.stream))
            ASSERT_EQ(reinterpret_cast<std::uintptr_t>(record.data().data()) % 256, 0U);
    });
}

using GpuDirect = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuDirect, testing::ValuesIn(without_nccl({Wiring::shm}, 2)),
                         testing::PrintToStringParamName());

TEST_P(GpuDirect, CanBeTurnedOff) {
    auto rig = GetParam();
    rig.job.environment = {"FARO_GPU_DIRECT=off"};
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        open_gpus(comm, gpu);
        expect_path(swap_records(comm, gpu), comm, false, "FARO_GPU_DIRECT is off");
    });
}

/// As RMM's pool does, CUDA's default pool may make an allocation wait for another stream.
class ChainingAllocator final : public DeviceAllocator {
public:
    void* allocate(std::size_t bytes, Stream stream) override {
        void* memory = nullptr;
        using Allocate = cudaError_t (*)(void**, std::size_t, cudaStream_t);
        reinterpret_cast<Allocate>(find_in_cuda("cudaMallocAsync"))(
            &memory, bytes, static_cast<cudaStream_t>(stream.handle));
        return memory;
    }
    void deallocate(void* memory, std::size_t /*bytes*/, Stream stream) noexcept override {
        CUDA(cudaFreeAsync)(memory, static_cast<cudaStream_t>(stream.handle));
    }
};

TEST_P(GpuDirect, NeitherInsertsNorArrivalsWaitForTheProgramsStream) {
    for (const std::string direct : {"auto", "off"}) {
        auto rig = GetParam();
        rig.job.environment = {"FARO_GPU_DIRECT=" + direct};
        run_on_gpus(rig, [](Communicator& comm, Process& self, Gpu& gpu) {
            const auto data = gpu.upload(blob(record_bytes, 1));
            const auto allocator = std::make_shared<ChainingAllocator>();
            Shuffle shuffle(comm, {.partitions = 2, .device_allocator = allocator});
            auto* const freed_late = allocator->allocate(record_bytes, gpu.stream);
            std::promise<void> go;
            if (comm.rank() == 0) gpu.on_stream([gone = go.get_future().share()] { gone.wait(); });
            allocator->deallocate(freed_late, record_bytes, gpu.stream);
            self.sync();
            for (const int partition : {0, 1, 0, 1, 0, 1})
                shuffle.insert(partition, {}, data, gpu.stream);
            auto finishing = shuffle.start_finish();
            EXPECT_TRUE(eventually(
                [&] { return shuffle.statistics().at("received_bytes") == 3 * record_bytes; }));
            self.sync();
            go.set_value();
            finishing.wait();
            for (const Record& record : shuffle.read(comm.rank(), gpu.stream))
                EXPECT_TRUE(gpu.download(record.data()) == blob(record_bytes, 1));
            EXPECT_EQ(shuffle.statistics().at("received_bytes"), 6 * record_bytes);
        });
    }
}

TEST_P(GpuDirect, ADeadPeerIsNamedWhileTheStreamIsStuckOrCopiesRun) {
    for (const bool stuck : {true, false}) {
        run_on_gpus(GetParam(), [&](Communicator& comm, Process& self, Gpu& gpu) {
            open_gpus(comm, gpu);
            const auto data = gpu.upload(blob(record_bytes, 1));
            Shuffle shuffle(comm, {.partitions = 2});
            std::promise<void> go;
            if (stuck) gpu.on_stream([gone = go.get_future().share()] { gone.wait(); });
            const auto error = error_of([&] {
                for (int round = 0; round < 50; ++round) {
                    shuffle.insert(1 - comm.rank(), blob(1, 1), data, gpu.stream);
                    if (round == 20) self.sync();
                    if (round == 20 && comm.rank() == 1) self.die();
                }
                shuffle.finish();
            });
            EXPECT_THAT(error, Is(ErrorCode::peer_lost, "rank 1", 1));
            go.set_value();
        });
    }
}

/// Leaves GPU memory to UCX if `direct`. Also sends records that do not lie back to back.
void swap_over_ucx(Communicator& comm, Gpu& gpu, bool direct) {
    open_gpus(comm, gpu);
    expect_path(swap_records(comm, gpu), comm, direct, direct ? "a test copy" : "only UCX 1.19");
    const auto bytes = blob(20 * MiB, 1);
    const std::vector<std::size_t> offsets{0, 5 * MiB + 1, 10 * MiB, 20 * MiB - 3, 20 * MiB};
    Shuffle shuffle(comm, {.partitions = 2});
    shuffle.insert(std::vector<std::size_t>{0, 1, 0, 1}, offsets, gpu.upload(bytes), gpu.stream);
    shuffle.finish();
    std::size_t count = 0;
    for (const Record& record : shuffle.read(comm.rank())) {
        const auto* const start = &offsets[comm.rank() + count++ % 2 * 2];
        EXPECT_TRUE(holds(record, {&bytes[start[0]], bytes.data() + start[1]}));
    }
    EXPECT_EQ(count, 4U);
    EXPECT_EQ(shuffle.statistics().at("device_staged_bytes") == 0, direct);
}

using GpuOverUcx = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuOverUcx, testing::ValuesIn(without_nccl({Wiring::ucx}, 2)),
                         testing::PrintToStringParamName());

/// Set UCX_HAS_CUDA if the installed UCX is 1.19 or later, and has its CUDA transports.
TEST_P(GpuOverUcx, IsDirectOrSaysWhyNot) {
    auto rig = GetParam();
    const bool direct = rig.hardware && std::getenv("UCX_HAS_CUDA") != nullptr;
    if (direct) rig.job.environment = {"UCX_TLS=tcp,cuda_copy"};
    run_on_gpus(rig,
                [&](Communicator& comm, Process&, Gpu& gpu) { swap_over_ucx(comm, gpu, direct); });
}

TEST(GpuDirectOnDoubles, HandsGpuMemoryToAUcxThatTakesIt) {
    const Job job{.wiring = Wiring::ucx, .size = 2};
    if (const auto why = why_not(job)) GTEST_SKIP() << *why;
    run_processes(job, [](Process& self) {
        ASSERT_NE(
            dlopen(beside_test("device/doubles/libucx-gpu.so").c_str(), RTLD_NOW | RTLD_GLOBAL),
            nullptr);
        auto comm = join(self);
        use_doubles();
        CUDA(doubles_expose_memory)();
        Gpu gpu;
        swap_over_ucx(comm, gpu, true);
    });
}

TEST(GpuDirectOnDoubles, FallsBackWithAWarningIfThePathFailsItsTest) {
    for (const auto& each : std::map<std::string, std::string>{
             {"peer writes", "a test copy arrived with wrong bytes"},
             {"cuMemSetAccess", "CUDA cannot give this GPU access"},
             {"cuMemExportToShareableHandle", "a peer cannot export"},
             {"cuDeviceGetAttribute", "a peer cannot export"}}) {
        const Rig rig{.nccl = true, .job = {.allowed_warnings = "go through host memory"}};
        const auto outcome = run_on_gpus(rig, [&](Communicator& comm, Process&, Gpu& gpu) {
            CUDA(doubles_fail)(each.first.c_str(), 0, 1'000'000);
            open_gpus(comm, gpu);
            for (int round = 0; round < 2; ++round)
                expect_path(swap_records(comm, gpu), comm, false, each.second);
        });
        EXPECT_THAT(outcome.output, HasSubstr("go through host memory, because " + each.second));
    }
}

TEST(GpuDirectOnDoubles, PeersUnmapWhatItsOwnerFrees) {
    run_on_gpus({.nccl = true}, [](Communicator& comm, Process& self, Gpu& gpu) {
        open_gpus(comm, gpu);
        const auto shuffle = swap_records(comm, gpu);
        EXPECT_GT(CUDA(doubles_bytes_imported)(), 0U);
        self.sync();
        // The reader's stream gives its record back a moment later.
        EXPECT_TRUE(eventually([&] {
            comm.spill(Memory::device, SIZE_MAX);
            return CUDA(doubles_bytes_in_use)() == 0;
        }));
        self.sync();
        EXPECT_TRUE(eventually([] { return CUDA(doubles_bytes_imported)() == 0; }));
    });
}

}  // namespace
}  // namespace faro::test
