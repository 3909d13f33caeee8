// Shuffles that do not fit their memory limit.
#include "tests/collectives/shuffle/oracle.hpp"

#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

namespace faro::test {
namespace {

std::uint64_t number(const Shuffle& shuffle, const char* name) {
    return shuffle.statistics().at(name);
}

/// Empty, tiny, longer than a page, and longer than a staging buffer.
std::size_t any_size(std::mt19937_64& random) {
    return random() % (1U << random() % 17);
}

/// The paths under /proc of the files that this process has open in `directory`.
std::vector<std::string> files_in(const std::string& directory) {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code gone;
        if (read_symlink(entry, gone).string().starts_with(directory + "/")) {
            paths.push_back(entry.path());
        }
    }
    return paths;
}

std::vector<Blob> contents_of(const Records& records) {
    std::vector<Blob> all;
    for (const Record& record : records)
        all.emplace_back(record.data().begin(), record.data().end());
    return all;
}

using SpillOnEveryPath = testing::TestWithParam<Job>;
INSTANTIATE_TEST_SUITE_P(, SpillOnEveryPath, testing::ValuesIn(jobs(every_wiring, {3})),
                         testing::PrintToStringParamName());

TEST_P(SpillOnEveryPath, GivesTheSameResultWithinTheLimit) {
    run_ranks(GetParam(), [](Communicator& comm) {
        constexpr std::size_t limit = 256 * KiB;
        for (const std::size_t partitions : {1, 129}) {
            const auto shuffle = Workload{{partitions, limit}, 500, any_size}.run(comm);
            EXPECT_LE(number(shuffle, "peak_bytes"), limit);
            EXPECT_GE(number(shuffle, "spilled_bytes") + limit, number(shuffle, "received_bytes"));
        }
        Workload{{2, limit}, 2, [](auto& random) { return 4 * limit + random() % 9; }}.run(comm);
    });
}

TEST_P(SpillOnEveryPath, ThreeShufflesShareOneBudget) {
    auto job = GetParam();
    job.environment = {"FARO_MEMORY_LIMIT=512KiB"};
    run_ranks(job, [](Communicator& comm) {
        std::vector<Workload> workloads;
        std::vector<Shuffle> shuffles;
        for (std::size_t each = 0; each < 3; ++each) {
            workloads.push_back({{.partitions = 1 + 50 * each}, 200, any_size, each});
            shuffles.emplace_back(comm, workloads.back().options);
        }
        on_threads(3, [&](std::size_t each) {
            workloads[each].insert(shuffles[each], comm.rank());
            shuffles[each].finish();
            workloads[each].check(shuffles[each], comm.rank(), comm.size());
        });
    });
}

TEST(Spill, TakesAnyNumberOfPartitionsAndEmptyRecords) {
    run_ranks({.size = 2}, [](Communicator& comm) {
        for (const std::size_t partitions : {1, 128, 129, 32'769, 1'000'000}) {
            const auto shuffle = Workload{{partitions, 256 * KiB}, 20'000}.run(comm);
            EXPECT_LE(number(shuffle, "peak_bytes"), 256 * KiB);
            EXPECT_EQ(number(shuffle, "spilled_bytes") > 0, partitions > 1 || comm.rank() == 0);
            // In order, each page is read once, however many partitions it has.
            EXPECT_LE(number(shuffle, "disk_read_bytes"), number(shuffle, "disk_written_bytes"));
        }
        const auto empty = Workload{{50'000, 64 * KiB}, 50'000, [](auto&) { return 0; }}.run(comm);
        EXPECT_GT(number(empty, "disk_written_bytes"), 0U);
    });
}

TEST(Spill, ManySendersToOneReceiverNeverDeadlock) {
    run_ranks({.wiring = Wiring::threads, .size = 24}, [](Communicator& comm) {
        const Workload workload{{1, 64 * KiB}, 10, [](auto& random) { return random() % 30'000; }};
        EXPECT_LE(number(workload.run(comm), "peak_bytes"), 64 * KiB);
    });
}

TEST(Spill, OneThreadInsertsIntoManyShufflesByTurns) {
    run_ranks({.size = 2, .environment = {"FARO_MEMORY_LIMIT=1MiB"}}, [](Communicator& comm) {
        const Workload workload{
            {.partitions = 6}, 200, [](auto& random) { return random() % 999; }};
        std::vector<Shuffle> shuffles;
        while (shuffles.size() < 40) shuffles.emplace_back(comm, workload.options);
        for (const auto& item : workload.items_of(comm.rank())) {
            for (auto& shuffle : shuffles)
                shuffle.insert(item.partition, blob(item.size, item.seed));
        }
        for (auto& shuffle : shuffles) shuffle.finish();
        for (auto& shuffle : shuffles) workload.check(shuffle, comm.rank(), 2);
    });
}

TEST(Spill, AnyOrderOfReadingFindsTheSameAfterRunsAreMerged) {
    run_ranks({.size = 1}, [](Communicator& comm) {
        constexpr std::size_t partitions = 300;
        const auto size = [](auto& random) { return random() % (random() % 50 == 0 ? 9000 : 99); };
        const Workload workload{{partitions, 64 * KiB}, 30'000, size};
        const auto shuffle = workload.run(comm);
        EXPECT_GT(number(shuffle, "disk_written_bytes"), number(shuffle, "spilled_bytes") / 2 * 3);

        std::vector<std::vector<Blob>> expected(partitions);
        for (const auto& item : workload.items_of(0)) {
            expected[item.partition].push_back(blob(item.size, item.seed));
        }
        on_threads(3, [&](std::size_t thread) {
            std::mt19937 random(thread);
            for (std::size_t turn = 0; turn < 100; ++turn) {
                const auto partition = thread == 0 ? partitions - 1 - turn : random() % partitions;
                if (turn % 7 == 0) std::ignore = shuffle.read(partition).begin();
                ASSERT_TRUE(contents_of(shuffle.read(partition)) == expected[partition]);
            }
        });
        EXPECT_LE(number(shuffle, "peak_bytes"), 64 * KiB);
    });
}

TEST(Spill, AFinishedShuffleMakesRoomUnderTheFeetOfItsReaders) {
    run_ranks({.size = 2, .environment = {"FARO_MEMORY_LIMIT=2MiB"}}, [](Communicator& comm) {
        for (const std::size_t records : {200, 900}) {
            const Workload workload{{.partitions = 4}, records, any_size};
            std::optional first = workload.run(comm);
            const auto expected = contents_of(first->read(comm.rank()));
            const auto spilled = number(*first, "spilled_bytes");
            const auto range = first->read(comm.rank());
            first->release(comm.rank());

            // An iterator at every record, and each goes on after its parcels have gone.
            std::vector<Records::Iterator> iterators;
            for (std::size_t at = 0; at < expected.size(); at += 1 + records / 40) {
                iterators.push_back(std::next(range.begin(), static_cast<std::ptrdiff_t>(at)));
            }
            Workload{{.partitions = 4}, 1500, any_size}.run(comm);
            EXPECT_GT(number(*first, "spilled_bytes"), spilled);
            first.reset();
            for (std::size_t at = 0; auto& iterator : iterators) {
                for (auto each = at; each < expected.size(); ++each, ++iterator) {
                    ASSERT_TRUE(iterator != range.end() && holds(*iterator, expected[each]));
                }
                EXPECT_TRUE(iterator == range.end());
                at += 1 + records / 40;
            }
        }
    });
}

TEST(Spill, AnyThreadCanAskForMemoryBack) {
    run_ranks({.size = 2}, [](Communicator& comm, Process& self) {
        const TemporaryDirectory directory;
        const Workload workload{
            {.partitions = 8, .spill_directory = directory.path()}, 900, any_size};
        auto shuffle = workload.run(comm);
        EXPECT_EQ(comm.spill(Memory::host, 0), 0U);
        EXPECT_EQ(comm.spill(Memory::device, GiB), 0U);
        EXPECT_EQ(number(shuffle, "spilled_bytes"), 0U);
        EXPECT_GE(comm.spill(Memory::host, SIZE_MAX), number(shuffle, "received_bytes"));
        EXPECT_EQ(number(shuffle, "spilled_bytes"), number(shuffle, "received_bytes"));
        EXPECT_EQ(number(shuffle, "held_bytes"), 0U);
        EXPECT_EQ(files_in(directory.path()).size(), 1U);
        EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
        workload.check(shuffle, comm.rank(), 2);
        for (const auto partition : shuffle.local_partitions()) shuffle.release(partition);
        EXPECT_THAT(files_in(directory.path()), testing::IsEmpty());
        self.sync();

        const std::jthread engine([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                comm.spill(Memory::host, MiB);
                std::this_thread::sleep_for(100us);
            }
        });
        for (int round = 0; round < 3; ++round) workload.run(comm);
    });
}

TEST(Spill, ADamagedFileIsAnErrorOnEveryRank) {
    const TemporaryDirectory directory;
    run_ranks({.size = 2}, [&](Communicator& comm) {
        const Workload workload{{2, 128 * KiB, directory.path()}, 300, any_size};
        const auto expected =
            Is(ErrorCode::system, "rank 1 has a damaged spill file in " + directory.path(), 1);
        for (int damage = 0; damage < 8; ++damage) {
            Shuffle shuffle(comm, workload.options);
            workload.insert(shuffle, comm.rank());
            shuffle.finish();
            comm.spill(Memory::host, SIZE_MAX);
            comm.barrier();
            if (comm.rank() == 1) {
                const auto path = files_in(directory.path()).at(0);
                const auto size = std::filesystem::file_size(path);
                if (damage == 0) {
                    std::filesystem::resize_file(path, size - 1);
                } else {
                    // The last sorted run, which no merge has replaced.
                    std::fstream file(path);
                    const auto at = static_cast<std::streamoff>(size - 1 - (damage - 1) * 37);
                    const auto byte = static_cast<char>(file.seekg(at).get() ^ 1);
                    file.seekp(at).put(byte);
                }
                EXPECT_THAT(error_of([&] { contents_of(shuffle.read(1)); }), expected);
            }
            comm.barrier();
            const auto read = [&] {
                return error_of([&] { std::ignore = shuffle.read(comm.rank()); });
            };
            EXPECT_TRUE(eventually([&] { return read().has_value(); }));
            EXPECT_THAT(read(), expected);
            comm.barrier();
        }
    });
}

TEST(Spill, AFileSizeLimitIsAnErrorAndNotASignal) {
    run_ranks({.size = 1}, [](Communicator& comm) {
        const Workload workload{{4, 256 * KiB}, 500, any_size};
        workload.run(comm);
        rlimit limit{};
        must(getrlimit(RLIMIT_FSIZE, &limit), "getrlimit");
        limit.rlim_cur = 500'000;
        must(setrlimit(RLIMIT_FSIZE, &limit), "setrlimit");
        EXPECT_THAT(error_of([&] { workload.run(comm); }),
                    Is(ErrorCode::out_of_resources, "rank 0 cannot spill to /.*too large", 0));
    });
}

TEST(Spill, GoesOnInAnotherDirectoryAndFailsWhenAllAreFull) {
    const TemporaryDirectory small;
    const TemporaryDirectory large;
    // On a test host, a rank has mounts of its own.
    const Job job{.environment = {"FARO_MEMORY_LIMIT=1MiB", "FARO_SPILL_DIR=" + small.path()},
                  .hosts = {0, 1}};
    run_ranks(job, [&](Communicator& comm) {
        if (comm.rank() == 1)
            must(mount("small", small.path().c_str(), "tmpfs", 0, "size=400k"), "mount");
        const auto full = Is(ErrorCode::out_of_resources,
                             "rank 1 cannot spill to " + small.path() + ": No space", 1);
        Workload workload{{.partitions = 4}, 900, any_size};
        EXPECT_THAT(error_of([&] { workload.run(comm); }), full);

        workload.options.spill_directory = small.path() + ", " + large.path();
        const auto shuffle = workload.run(comm);
        EXPECT_EQ(files_in(large.path()).size(), 1U);
        if (comm.rank() == 0) {
            EXPECT_EQ(files_in(small.path()).size(), 1U);
        }

        // A finished shuffle loses nothing by failing to spill.
        const Workload fits{{.partitions = 1, .owners = {1}}, 250, [](auto&) { return 1000; }};
        const auto finished = fits.run(comm);
        if (comm.rank() == 1) {
            EXPECT_THAT(error_of([&] { comm.spill(Memory::host, SIZE_MAX); }), full);
        }
        fits.check(finished, comm.rank(), 2);
    });
}

TEST(Spill, TheDefaultDirectoryIsNotATmpfs) {
    const TemporaryDirectory memory;
    run_ranks({.size = 1, .hosts = {0}}, [&](Communicator& comm) {
        must(mount("memory", memory.path().c_str(), "tmpfs", 0, "size=64m"), "mount");
        change_environment({"TMPDIR=" + memory.path()});
        const auto shuffle = Workload{{4, 64 * KiB}, 100, any_size}.run(comm);
        EXPECT_GT(number(shuffle, "spilled_bytes"), 0U);
        EXPECT_THAT(files_in(memory.path()), testing::IsEmpty());
    });
}

TEST(Spill, TooLowALimitCountsAsTheLeastThatWorks) {
    const auto outcome = run_ranks({.allowed_warnings = "counts as"}, [](Communicator& comm) {
        EXPECT_EQ(number(Workload{{3, 1}, 100, any_size}.run(comm), "limit_bytes"), 64 * KiB);
    });
    EXPECT_THAT(outcome.output, testing::ContainsRegex("limit of 1 .* counts as 64"));
}

/// The process's own pages: private ones, and those of its own heap, wherever they are mapped.
std::size_t own_memory(const void* in_heap) {
    std::size_t total = 0;
    std::string line;
    for (std::ifstream status("/proc/self/status"); std::getline(status, line);) {
        if (line.starts_with("RssAnon:")) total += std::stoul(line.substr(8)) * KiB;
    }
    for (std::ifstream maps("/proc/self/maps"); std::getline(maps, line);) {
        std::uintptr_t begin = 0;
        std::uintptr_t end = 0;
        ino_t inode = 0;
        std::sscanf(line.c_str(), "%lx-%lx %*s %*s %*s %lu", &begin, &end, &inode);
        if (reinterpret_cast<std::uintptr_t>(in_heap) - begin >= end - begin) continue;
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            struct stat file {};
            if (stat(entry.path().c_str(), &file) == 0 && file.st_ino == inode) {
                return total + file.st_blocks * 512;
            }
        }
    }
    throw std::logic_error("found no heap");
}

/// Each of 2 ranks inserts half of `bytes`, and `skew` tenths of them into partition 1. Records
/// are numbered, so the reader can check them while it keeps nothing.
void expect_bounded(std::size_t limit, std::size_t margin, std::size_t bytes,
                    std::size_t partitions, std::size_t record_bytes, std::size_t skew) {
    run_ranks({.deadline = 10min}, [&](Communicator& comm) {
        const auto in_heap = comm.allocate<char>(1);
        const auto before = own_memory(in_heap.data());
        std::size_t most = 0;
        std::jthread meter([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
                most = std::max(most, own_memory(in_heap.data()));
            }
        });
        const auto partition_of = [&](std::uint64_t row) {
            return row % 10 < skew ? 1 : (row * 0x9e3779b97f4a7c15U >> 20) % partitions;
        };
        const auto rows = bytes / 2 / record_bytes;
        std::vector<std::uint64_t> words(record_bytes / 8);
        Shuffle shuffle(comm, ShuffleOptions{partitions, limit});
        for (std::uint64_t row = 0; row < rows; ++row) {
            std::fill(words.begin(), words.end(), comm.rank() * rows + row);
            shuffle.insert(partition_of(row), std::as_bytes(std::span(words)));
        }
        shuffle.finish();

        std::array<std::uint64_t, 1> count{};
        for (const auto partition : shuffle.local_partitions()) {
            std::uint64_t least = 0;
            for (const Record& record : shuffle.read(partition)) {
                const auto* got = reinterpret_cast<const std::uint64_t*>(record.data().data());
                ASSERT_TRUE(record.data().size() == record_bytes && got[0] >= least &&
                            partition_of(got[0] % rows) == partition &&
                            std::equal(got + 1, got + words.size(), got));
                least = got[0] + 1;
                ++count[0];
            }
            shuffle.release(partition);
        }
        meter = {};
        comm.allreduce(count, Reduce::sum);
        EXPECT_EQ(count[0], 2 * rows);
        EXPECT_LE(number(shuffle, "peak_bytes"), limit);
        EXPECT_LE(most, before + limit + margin) << "grew by " << (most - before) / KiB << " KiB";
    });
}

TEST(Spill, TheProcessGrowsByLittleMoreThanTheLimit) {
    expect_bounded(4 * MiB, 4 * MiB, 128 * MiB, 4096, 256, 0);
    expect_bounded(4 * MiB, 4 * MiB, 128 * MiB, 64, 40'000, 9);
}

TEST(Spill, MergesWriteEachRecordOnlyAFewTimes) {
    run_ranks({.size = 1, .environment = {"FARO_COMPRESSION=none"}}, [](Communicator& comm) {
        const auto shuffle =
            Workload{{64, 128 * KiB}, 500'000, [](auto&) { return 200; }}.run(comm);
        EXPECT_GT(number(shuffle, "spilled_bytes"), 99'000'000U);
        EXPECT_LT(number(shuffle, "disk_written_bytes"), 7 * 100'000'000U);

        EXPECT_LE(number(shuffle, "peak_bytes"), 128 * KiB);
    });
}

class LargeShuffle : public testing::Test {
    void SetUp() override {
        if (std::getenv("LARGE_SHUFFLES") == nullptr) {
            GTEST_SKIP() << "takes minutes, 5 GiB of disk and 6 of memory; set LARGE_SHUFFLES=1";
        }
    }
};

TEST_F(LargeShuffle, FourGibibytesPassThroughSixtyFourMebibytes) {
    expect_bounded(64 * MiB, 8 * MiB, 4 * GiB, 64, 1000, 0);
    expect_bounded(64 * MiB, 8 * MiB, 4 * GiB, 64, 1000, 9);
    expect_bounded(64 * MiB, 16 * MiB, 4 * GiB, 1'000'000, 104, 0);
}

TEST_F(LargeShuffle, OneRecordPassesTwoGibibytes) {
    run_ranks({.deadline = 10min}, [](Communicator& comm) {
        Shuffle shuffle(comm, ShuffleOptions{2, 64 * MiB});
        const auto record = blob(comm.rank() == 0 ? 2 * GiB + 4099 : 0, 1);
        if (comm.rank() == 0) {
            for (const std::size_t partition : {1, 0}) shuffle.insert(partition, record);
        }
        shuffle.finish();
        const auto records = shuffle.read(comm.rank());
        auto next = records.begin();
        ASSERT_EQ(next->data().size(), 2 * GiB + 4099);
        EXPECT_TRUE(comm.rank() == 1 || holds(*next, record));
        EXPECT_TRUE(++next == records.end());
        EXPECT_LE(number(shuffle, "peak_bytes"), 64 * MiB);
    });
}

}  // namespace
}  // namespace faro::test
