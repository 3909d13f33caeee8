// Shuffles of tables in GPU memory, row for row against the host's partitioner.
#include "collectives/table/partitioning.hpp"
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/device/tables.hpp"

#include <future>

namespace faro::test {
namespace {

const arrow::Type flat_columns =
    field("", "+s",
          {field("i8?", "c"), field("u16", "S"), field("i32?", "i"), field("i64", "l"),
           field("u64", "L"), field("half", "e"), field("float?", "f"), field("double", "g"),
           field("flag", "b"), field("flag?", "b"), field("text?", "z"), field("large", "Z"),
           field("triple", "w:3"), field("decimal?", "d:38,4"), field("wide", "d:76,0,256"),
           field("day", "tdD"), field("instant?", "tsu:"), field("nothing", "n")});

const arrow::Type few_columns =
    field("", "+s", {field("i64", "l"), field("text?", "z"), field("flag?", "b")});

struct TableCase {
    arrow::Type type = few_columns;
    TableShuffleOptions options{.by = {"i64"}, .partitions = 7};
    std::vector<std::int64_t> batch_rows{700, 0, 1, 2500};
    bool on_gpu = true;
};

TableShuffle shuffle_batches(Communicator& comm, Gpu& gpu, const TableCase& given, bool on_gpu) {
    std::deque<RandomTable> tables;
    std::vector<const ArrowArray*> batches;
    for (const auto rows : given.batch_rows)
        batches.push_back(tables.emplace_back(given.type, rows, 100 * comm.rank() + rows).root);
    DeviceSource source(given.type, batches, gpu, on_gpu ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU);
    TableShuffle shuffle(comm, given.options);
    shuffle.insert_device_stream(&source);
    shuffle.finish();
    return shuffle;
}

/// Returns the statistics of the shuffle from GPU memory.
std::map<std::string, std::uint64_t> compare_with_host(Communicator& comm, Gpu& gpu,
                                                       const TableCase& given) {
    const auto expected = shuffle_batches(comm, gpu, given, false);
    const auto shuffle = shuffle_batches(comm, gpu, given, given.on_gpu);
    auto numbers = shuffle.statistics();
    std::vector<std::uint64_t> rows{numbers.at("sent_rows"), shuffle.read().num_rows()};
    comm.allreduce(rows, Reduce::sum);
    EXPECT_EQ(rows[0], rows[1]);
    const auto all = host_rows(expected.read());
    EXPECT_EQ(all.size(), shuffle.read().num_rows());
    EXPECT_TRUE(host_rows(shuffle.read()) == all);
    EXPECT_TRUE(gpu_rows(shuffle.read(), gpu) == all);
    for (const auto partition : shuffle.local_partitions())
        EXPECT_EQ(shuffle.read(partition).num_rows(), expected.read(partition).num_rows());
    return numbers;
}

using GpuTable = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuTable, testing::ValuesIn(without_nccl({Wiring::shm}, 2)),
                         testing::PrintToStringParamName());

TEST_P(GpuTable, HashesEveryKindOfKeyAsTheHostDoes) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        std::vector<std::vector<std::string>> keys{{"text?", "i8?", "double"}};
        for (const auto& column : flat_columns.children) keys.push_back({column.name});
        for (const auto& by : keys) {
            SCOPED_TRACE(by[0]);
            auto type = flat_columns;
            if (by.size() == 1)
                type = field("", "+s", {field("row", "l"), table::find_column(type, by[0])});
            const TableCase given{type, {.by = by, .partitions = 7}, {601}};
            EXPECT_EQ(compare_with_host(comm, gpu, given).at("device_partitioned_rows"), 601U);
        }
    });
}

TEST_P(GpuTable, CutsLargeBatchesIntoChunksForAnyNumberOfPartitions) {
    auto rig = GetParam();
    rig.job.environment = {"FARO_DEVICE_MEMORY_LIMIT=16MiB"};
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        for (const std::size_t partitions : {1, 256, 257, 5000}) {
            SCOPED_TRACE(partitions);
            TableCase given{.batch_rows = {partitions == 257 ? 110'000 : 3000}};
            given.options.partitions = partitions;
            if (partitions == 256) given.options.owners.assign(partitions, 1);
            const auto numbers = compare_with_host(comm, gpu, given);
            EXPECT_EQ(numbers.at("device_partitioned_rows"), numbers.at("sent_rows"));
        }
    });
}

TEST_P(GpuTable, SendsWhatTheKernelsLackThroughTheHost) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto nested =
            field("", "+s", {field("i64", "l"), field("list?", "+l", {field("text?", "z")})});
        const auto interval = field("", "+s", {field("i64", "tin")});
        for (const TableCase& given :
             {TableCase{nested}, TableCase{interval},
              TableCase{.options = {.by = {"i64"}, .partitions = 20'000}}}) {
            EXPECT_EQ(compare_with_host(comm, gpu, given).at("device_partitioned_rows"), 0U);
        }
        // The ranks' types differ, so the reader converts.
        compare_with_host(comm, gpu,
                          {field("", "+s", {field("i64", comm.rank() == 0 ? "l" : "i")})});
        for (const auto& type : {few_columns, nested})
            compare_with_host(comm, gpu, {type, {.by = {"i64"}}, {}});

        const Source source(100 * comm.rank(), 100);
        DeviceSource dictionaries(schema, {source.nodes.data()}, gpu);
        TableShuffle shuffle(comm, {.partition_column = "id", .partitions = 200});
        shuffle.insert_device_stream(&dictionaries);
        shuffle.finish();
        EXPECT_EQ(host_rows(shuffle.read()).size(), 100U);
        EXPECT_TRUE(gpu_rows(shuffle.read(), gpu) == host_rows(shuffle.read()));
    });
}

TEST_P(GpuTable, GivesAJoinItsRepeatedRowsOnTheGpu) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        std::array<Source, 2> sides{Source(5000 * comm.rank(), 5000), Source(comm.rank(), 1)};
        for (auto& side : sides) {
            side.type = field("", "+s", {schema.children[0], schema.children[1]});
            side.nodes[0].n_children = 2;
        }
        const auto both = join_shuffle(comm, &sides[0].stream, &sides[1].stream, {.on = {"id"}});
        const auto right = both.right.read(comm.rank());
        EXPECT_EQ(right.num_rows(), 2U);
        EXPECT_TRUE(gpu_rows(right, gpu) == host_rows(right));
    });
}

TEST_P(GpuTable, NamesBadInput) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process&, Gpu& gpu) {
        const auto error_with = [&](const TableShuffleOptions& options, const auto& spoil,
                                    ArrowDeviceType copied_to = ARROW_DEVICE_CUDA,
                                    ArrowDeviceType claimed = ARROW_DEVICE_CUDA) {
            Source rows(0, 5);
            rows.nodes[0].n_children = 2;
            spoil(rows);
            DeviceSource source(field("", "+s", {schema.children[0], schema.children[1]}),
                                {rows.nodes.data()}, gpu, copied_to);
            source.device_type = claimed;
            return error_of([&] {
                TableShuffle shuffle(comm, options);
                if (comm.rank() == 1) shuffle.insert_device_stream(&source);
                shuffle.finish();
            });
        };
        const auto invalid = [](const char* text) {
            return Is(ErrorCode::invalid_argument, text, 1);
        };
        const auto intact = [](Source&) {};
        const TableShuffleOptions by_column{.partition_column = "id", .partitions = 5};
        EXPECT_EQ(error_with(by_column, intact), std::nullopt);
        EXPECT_THAT(error_with(by_column, [](Source& rows) { rows.ids[3] = -2; }),
                    invalid("\"id\" holds -2, but there are 5 partitions"));
        EXPECT_THAT(error_with(by_column, [](Source& rows) { rows.offsets[2] = 1'000'000; }),
                    invalid("\"text\" is no valid array"));
        EXPECT_THAT(error_with(by_column, [](Source& rows) { rows.nodes[1].length = 4; }),
                    invalid("is no valid array"));
        EXPECT_THAT(error_with({.by = {"absent"}}, intact), invalid("no column \"absent\""));
        EXPECT_THAT(error_with(by_column, intact, ARROW_DEVICE_CPU),
                    invalid("not in the memory of GPU"));
        EXPECT_THAT(error_with(by_column, intact, ARROW_DEVICE_CPU, ARROW_DEVICE_ROCM),
                    Is(ErrorCode::unsupported, "device type 10", 1));
        Owned<ArrowSchema> fixed;
        arrow::export_type(field("", "+s", {field("id", "c"), field("text", "u")}), &fixed);
        EXPECT_THAT(
            error_with({.by = {"id"}, .schema = &fixed}, [](Source& rows) { rows.ids[3] = 999; }),
            Is(ErrorCode::mismatch, "has 999", 1));
    });
}

TEST_P(GpuTable, WaitsForABatchsEventButNotPastAFailure) {
    run_on_gpus(GetParam(), [](Communicator& comm, Process& self, Gpu& gpu) {
        const auto type = field("", "+s", {field("i64", "l")});
        const RandomTable early(type, 100, 1);
        const auto late = gpu.upload(std::vector<std::int64_t>(200, 1));
        cudaEvent_t written = nullptr;
        ASSERT_EQ(CUDA(cudaEventCreateWithFlags)(&written, cudaEventDisableTiming), cudaSuccess);
        for (const bool aborts : {false, true}) {
            DeviceSource source(type, {early.root}, gpu);
            const auto& column = *source.batch(0).children[0];
            TableShuffle shuffle(comm, {.partition_column = "i64"});
            std::promise<void> go;
            gpu.on_stream(
                [gone = go.get_future().share(), aborts] { gone.wait_for(aborts ? 1min : 50ms); });
            gpu.device.copy(const_cast<void*>(column.buffers[1]), late.data(),
                            8 * (column.offset + column.length), gpu.stream);
            ASSERT_EQ(CUDA(cudaEventRecord)(written, static_cast<cudaStream_t>(gpu.stream.handle)),
                      cudaSuccess);
            source.sync_event = &written;
            self.sync();
            if (aborts && comm.rank() == 1) shuffle.abort("enough");
            const auto error = error_of([&] {
                shuffle.insert_device_stream(&source);
                shuffle.finish();
            });
            go.set_value();
            if (aborts) {
                EXPECT_THAT(error, Is(ErrorCode::aborted, "enough", 1));
            } else {
                ASSERT_EQ(error, std::nullopt);
                EXPECT_EQ(shuffle.read().num_rows(), comm.rank() == 1 ? 200U : 0U);
            }
        }
    });
}

using GpuTablePaths = testing::TestWithParam<Rig>;
INSTANTIATE_TEST_SUITE_P(, GpuTablePaths,
                         testing::ValuesIn(without_nccl({Wiring::shm, Wiring::tcp, Wiring::threads},
                                                        3)),
                         testing::PrintToStringParamName());

TEST_P(GpuTablePaths, MixesHostAndGpuRanksAndSpills) {
    for (const bool spills : {false, true}) {
        auto rig = GetParam();
        if (spills)
            rig.job.environment = {"FARO_DEVICE_MEMORY_LIMIT=128KiB", "FARO_MEMORY_LIMIT=128KiB"};
        run_on_gpus(rig, [&](Communicator& comm, Process&, Gpu& gpu) {
            const auto numbers =
                compare_with_host(comm, gpu, {.type = flat_columns, .on_gpu = comm.rank() != 1});
            EXPECT_EQ(numbers.at("spilled_bytes") > 0, spills);
        });
    }
}

TEST_P(GpuTablePaths, TakesHostAndGpuBatchesFromThreadsThatShareAWriterSlot) {
    auto rig = GetParam();
    rig.job.environment = {"FARO_MEMORY_LIMIT=16MiB", "FARO_GPU_DIRECT=off"};
    run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        constexpr std::size_t threads = 4;
        const RandomTable rows(few_columns, 100'000, 1);
        std::deque<DeviceSource> sources;
        for (std::size_t each = 0; each < threads; ++each) {
            sources.emplace_back(few_columns, std::vector<const ArrowArray*>{rows.root}, gpu,
                                 each % 2 == 0 ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU);
        }
        TableShuffle shuffle(comm, {.by = {"i64"}});
        on_threads(threads,
                   [&](std::size_t each) { shuffle.insert_device_stream(&sources[each]); });
        shuffle.finish();
        EXPECT_EQ(comm.allreduce(shuffle.read().num_rows(), Reduce::sum),
                  threads * 100'000 * comm.size());
    });
}

TEST(GpuTableOnDoubles, IsPartitionedOnTheHostWithAWarningIfTheKernelsCannotRun) {
    const Rig rig{.job = {.allowed_warnings = "partitioned in host memory"}};
    const auto outcome = run_on_gpus(rig, [](Communicator& comm, Process&, Gpu& gpu) {
        CUDA(doubles_fail)("kernels", 0, 1'000'000);
        EXPECT_EQ(compare_with_host(comm, gpu, {}).at("device_partitioned_rows"), 0U);
    });
    EXPECT_THAT(outcome.output,
                testing::ContainsRegex("partitioned in host memory, because .*too old"));
}

}  // namespace
}  // namespace faro::test
