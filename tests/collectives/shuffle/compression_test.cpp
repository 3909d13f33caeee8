// Compression of what a shuffle sends to other hosts and what it spills.
#include "collectives/shuffle/producer.hpp"
#include "collectives/shuffle/send/link_meter.hpp"
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/support/hosts.hpp"

namespace faro::test {
namespace {

using shuffle::Codec;
using shuffle::codec_block_bytes;
using shuffle::Encoding;

/// One byte in eight is random. LZ4 about halves that, and zstd does better.
Blob sparse_blob(std::size_t size, std::uint64_t seed) {
    auto bytes = blob(size, seed);
    for (std::size_t at = 0; at < size; ++at) {
        if (at % 8 != 0) bytes[at] = {};
    }
    return bytes;
}

/// Blocks that compress and blocks that do not, in a seeded order.
Blob patchy_blob(std::size_t size, std::uint64_t seed) {
    auto bytes = blob(size, seed);
    std::mt19937_64 random(seed);
    for (std::size_t at = 0; at < size; at += codec_block_bytes) {
        const auto zeros = random() % 3 * codec_block_bytes / 2;
        std::fill_n(&bytes[at], std::min(zeros, size - at), std::byte{});
    }
    return bytes;
}

std::pair<Encoding, Blob> compressed(Codec codec, const Blob& original) {
    Blob workspace(shuffle::zstd_workspace_bytes());
    Blob bytes;
    const auto encoding = shuffle::Compressor(codec, workspace).compress(original, [&](auto part) {
        bytes.insert(bytes.end(), part.begin(), part.end());
    });
    return {encoding, bytes};
}

TEST(Codec, NeverGrowsDataAndRestoresItInPlace) {
    for (const auto codec : {Codec::lz4, Codec::zstd}) {
        for (const std::size_t size : {1, 3, 40, 999, 16'384, 32'767, 32'768, 32'769, 300'001}) {
            for (const auto make : {blob, sparse_blob, patchy_blob}) {
                const auto original = make(size, size);
                auto [encoding, bytes] = compressed(codec, original);
                EXPECT_EQ(bytes.size(), encoding.bytes(size));
                if (make == blob) {
                    EXPECT_EQ(encoding.codec, Codec::none);
                } else if (make == sparse_blob && size >= 999) {
                    EXPECT_TRUE(encoding.codec == codec && bytes.size() < size / 4 * 3) << size;
                }
                ASSERT_LE(bytes.size(), size);
                bytes.resize(size, std::byte{0xee});
                EXPECT_TRUE(decompress_in_place(encoding, bytes) && bytes == original) << size;
            }
        }
    }
    EXPECT_EQ(shuffle::Compressor(Codec::zstd).codec(), Codec::lz4);
}

TEST(Codec, RefusesWrongLengthsAndStaysInsideItsMemory) {
    for (const auto codec : {Codec::lz4, Codec::zstd}) {
        const auto original = sparse_blob(3 * codec_block_bytes + 500, 1);
        const auto size = original.size();
        const auto good = compressed(codec, original);
        const auto length = good.first.compressed_bytes;
        const auto accepts = [&](Encoding encoding, std::size_t room,
                                 const std::function<void(Blob&)>& damage = {}) {
            // Exactly `room` bytes, so that AddressSanitizer sees any access beyond them.
            Blob memory(room);
            std::copy_n(good.second.begin(), std::min<std::size_t>(room, length), memory.begin());
            if (damage) damage(memory);
            return decompress_in_place(encoding, memory);
        };
        EXPECT_TRUE(accepts(good.first, size));
        for (const auto room : {size - 1, size + 1, size + codec_block_bytes, std::size_t{9}}) {
            EXPECT_FALSE(accepts(good.first, room)) << room;
        }
        for (const std::uint32_t wrong : {0U, 8U, length - 1, length + 1, UINT32_MAX}) {
            EXPECT_FALSE(accepts({codec, wrong}, size)) << wrong;
        }
        for (const auto other : {0U, 3U - static_cast<unsigned>(codec), 3U}) {
            EXPECT_FALSE(accepts({static_cast<Codec>(other), length}, size)) << other;
        }
        // The lengths keep their sum, but one block is longer than its original.
        EXPECT_FALSE(accepts(good.first, size, [&](Blob& memory) {
            memory[length - 3] = static_cast<std::byte>(static_cast<int>(memory[length - 3]) - 4);
            memory[length - 1] = static_cast<std::byte>(static_cast<int>(memory[length - 1]) + 4);
        }));
        std::mt19937 random(1);
        for (int round = 0; round < 300; ++round) {
            accepts(good.first, size, [&](Blob& memory) {
                memory[random() % length] = static_cast<std::byte>(random());
            });
        }
    }
}

TEST(Codec, IsChosenByItsCosts) {
    const auto choose = [](shuffle::Costs costs, Compression setting = Compression::automatic) {
        if (!costs.lz4) costs.lz4 = {.size = 0.4, .time = 2};
        if (!costs.zstd) costs.zstd = {.size = 0.25, .time = 4};
        return choose_codec(setting, costs);
    };
    const auto network = [&](double gigabits, double work, double overlap = 0) {
        return choose({8 / gigabits, work, overlap, 1});
    };
    EXPECT_EQ(network(100, 2), Codec::none);
    EXPECT_EQ(network(10, 2), Codec::none);
    EXPECT_EQ(network(2.5, 2), Codec::lz4);
    EXPECT_EQ(network(2.5, 2, 1), Codec::none);
    EXPECT_EQ(network(1, 2), Codec::lz4);
    EXPECT_EQ(network(1, 100), Codec::none);
    EXPECT_EQ(network(0.1, 2), Codec::zstd);

    // Disks of 1000, 200 and 25 MB/s.
    EXPECT_EQ(choose({.output = 1}), Codec::none);
    EXPECT_EQ(choose({.output = 5}), Codec::lz4);
    EXPECT_EQ(choose({.output = 40}), Codec::zstd);

    const shuffle::CodecCost useless{.size = 1, .time = 0.1};
    EXPECT_EQ(choose({8, 8, 0, 1, useless, useless}), Codec::none);
    EXPECT_EQ(choose({.output = 40, .lz4 = useless}), Codec::zstd);
    EXPECT_EQ(choose({}), Codec::none);
    EXPECT_EQ(shuffle::choose_codec(Compression::automatic, {.output = 40}), Codec::none);
    EXPECT_EQ(choose({.output = 40}, Compression::none), Codec::none);
    EXPECT_EQ(choose({.output = 40}, Compression::lz4), Codec::lz4);
    EXPECT_EQ(choose({.output = 0.1}, Compression::zstd), Codec::zstd);
}

TEST(Codec, SamplesFollowTheData) {
    shuffle::CodecSampler sampler;
    const auto sparse = sparse_blob(MiB, 1);
    const auto noise = blob(MiB, 1);
    for (const auto* data : {&noise, &sparse, &noise}) {
        for (int round = 0; round < 60; ++round) sampler.observe(*data);
        EXPECT_EQ(sampler.lz4.value().compresses(), data == &sparse);
    }
}

TEST(LinkMeter, CountsBusyTimeAndForgetsOldWindows) {
    shuffle::LinkMeter meter;
    Instant now;
    constexpr Duration per_byte(MiB);
    EXPECT_FALSE(meter.note_receipt(now) || meter.cost(now));
    meter.note_start(MiB / 2, now);
    meter.note_start(MiB / 2, now + per_byte);
    EXPECT_TRUE(meter.note_receipt(now + 2 * per_byte));
    EXPECT_EQ(meter.cost(now + 3 * per_byte), 3);
    EXPECT_TRUE(meter.note_receipt(now + 4 * per_byte));
    for (int slower = 0; slower < 4; ++slower) {
        EXPECT_EQ(meter.cost(now += 1h), 4);
        meter.note_start(MiB, now);
        EXPECT_TRUE(meter.note_receipt(now + 9 * per_byte));
    }
    EXPECT_EQ(meter.cost(now), 9);
}

/// The share of their bytes that remained, for "network" or "disk".
double share_left(const Shuffle& shuffle, const std::string& output) {
    const auto numbers = shuffle.statistics();
    const auto after = output == "disk" ? "disk_written_bytes" : "network_sent_bytes";
    return static_cast<double>(numbers.at(after)) /
           static_cast<double>(numbers.at(output + "_uncompressed_bytes"));
}

/// Sends records that are written in place, as tables do, and checks what arrives.
void place_records(Communicator& comm) {
    constexpr std::uint32_t bytes = 100'000;
    constexpr int rounds = 5;
    const std::size_t ranks = comm.size();
    Producer producer(comm, {.partitions = ranks}, "placed records");
    std::vector<shuffle::RecordEntry> entries;
    for (std::size_t partition = 0; partition < ranks; ++partition) {
        entries.push_back({producer.position_of(partition), 0, bytes});
    }
    const auto record = [](std::size_t source, int round, shuffle::Position position) {
        return sparse_blob(bytes, source * 10'000 + round * 100 + position);
    };
    for (int round = 0; round < rounds; ++round) {
        // In the last round, every parcel may be for another host.
        auto some = std::span(entries);
        if (round == rounds - 1) some = some.first(1);
        const auto packing = producer.take_memory(ranks * 2 * bytes);
        const auto fill = [&](std::span<const shuffle::FillTarget> targets) {
            for (const auto& [theirs, target] : targets) {
                std::ranges::copy(record(comm.rank(), round, theirs[0].position), target);
            }
        };
        producer.place(some, fill, {packing.bytes()});
        std::ranges::fill(packing.bytes(), std::byte{0xee});
    }
    producer.finish(true);
    const int each = comm.rank() == 0 ? rounds : rounds - 1;
    int count = 0;
    for (const Record& got : producer.shuffle().read(comm.rank())) {
        EXPECT_TRUE(
            holds(got, record(count / each, count % each, producer.position_of(comm.rank()))));
        ++count;
    }
    EXPECT_EQ(count, each * comm.size());
}

using CompressionOnEveryPath = testing::TestWithParam<Job>;
INSTANTIATE_TEST_SUITE_P(, CompressionOnEveryPath,
                         testing::ValuesIn(jobs({Wiring::tcp, Wiring::mixed_ucx}, {3})),
                         testing::PrintToStringParamName());

TEST_P(CompressionOnEveryPath, RanksWithDifferentSettingsWorkTogetherWithinTheLimit) {
    run_processes(GetParam(), [](Process& self) {
        const std::string setting = std::array{"zstd", "lz4", "none"}.at(self.rank());
        auto comm = join(self, Options().set("compression", setting));
        // Records in pages, and records of several blocks or fragments.
        const auto size = [](auto& random) { return random() % (1U << random() % 19); };
        for (const std::size_t limit : {64 * KiB, 4 * MiB}) {
            Workload workload{{9, limit}, limit < MiB ? 100U : 500U, size};
            workload.contents = sparse_blob;
            const auto shuffle = workload.run(comm);
            EXPECT_LE(shuffle.statistics().at("peak_bytes"), limit);
            // zstd needs the larger limit for spilling.
            const double most = setting == "zstd" && limit > MiB ? 0.3 : 0.8;
            if (setting == "none") {
                EXPECT_TRUE(share_left(shuffle, "network") == 1 &&
                            share_left(shuffle, "disk") == 1);
            } else {
                EXPECT_LT(share_left(shuffle, "network"), 0.8) << setting;
                EXPECT_LT(share_left(shuffle, "disk"), most) << setting << limit;
            }
            workload.contents = patchy_blob;
            workload.records /= 2;
            workload.run(comm);
        }

        Workload roomy{{.partitions = 9}, 200, size};
        roomy.contents = sparse_blob;
        const auto left = share_left(roomy.run(comm), "network");
        EXPECT_EQ(left < 0.3, setting == "zstd") << left;
        place_records(comm);
    });
}

TEST(Compression, KeepsEachThreadsOrderAndLeavesSharedMemoryAlone) {
    const Job job{.wiring = Wiring::mixed,
                  .size = 3,
                  .environment = {"FARO_COMPRESSION=lz4"},
                  .hosts = {0, 0, 1}};
    run_ranks(job, [](Communicator& comm) {
        constexpr std::size_t threads = 3;
        constexpr std::size_t records = 900;
        Shuffle shuffle(comm, ShuffleOptions{3 * threads, 2 * MiB});
        on_threads(threads, [&](std::size_t thread) {
            for (std::size_t number = 0; number < records; ++number) {
                shuffle.insert(3 * thread + number % 3, sparse_blob(1000, number));
            }
        });
        shuffle.finish();
        for (const auto partition : shuffle.local_partitions()) {
            std::size_t number = partition % 3;
            for (const Record& record : shuffle.read(partition)) {
                ASSERT_TRUE(holds(record, sparse_blob(1000, number % records)));
                number += 3;
            }
            EXPECT_EQ(number / 3, records);
        }
        const auto numbers = shuffle.statistics();
        EXPECT_LE(numbers.at("peak_bytes"), 2 * MiB);
        EXPECT_LT(numbers.at("network_uncompressed_bytes"), numbers.at("tcp_bytes") / 10 * 11);
        EXPECT_LT(share_left(shuffle, "network"), 0.8);
    });
}

TEST(Compression, ShrinksRecordsThatAreLargerThanItsMemory) {
    const Job job{.wiring = Wiring::tcp, .environment = {"FARO_COMPRESSION=lz4"}};
    run_ranks(job, [](Communicator& comm) {
        Shuffle shuffle(comm, ShuffleOptions{2, 8 * MiB});
        auto record = blob(4 * MiB, 1);
        for (std::size_t at = 0; at < record.size(); at += 4 * KiB)
            std::fill_n(&record[at], KiB, std::byte{});
        // The staging buffer leaves less memory for compressing.
        shuffle.insert(comm.rank(), blob(10, 2));
        shuffle.insert(1 - comm.rank(), record);
        shuffle.finish();
        EXPECT_LT(share_left(shuffle, "network"), 0.8);
        int found = 0;
        for (const Record& got : shuffle.read(comm.rank())) found += holds(got, record) ? 1 : 0;
        EXPECT_EQ(found, 1);
    });
}

TEST(Compression, ASenderLearnsThatItsReceiverDied) {
    const Job job{.wiring = Wiring::tcp, .environment = {"FARO_COMPRESSION=lz4"}};
    run_ranks(job, [](Communicator& comm, Process& self) {
        Shuffle shuffle(comm, {.partitions = 2});
        const auto record = sparse_blob(MiB, 1);
        shuffle.insert(1, record);
        self.sync();
        if (comm.rank() == 1) self.die();
        const auto error = error_of([&] {
            for (;;) shuffle.insert(1, record);
        });
        EXPECT_THAT(error, Is(ErrorCode::peer_lost, "rank 1", 1));
        EXPECT_TRUE(eventually([&] { return shuffle.statistics().at("held_bytes") == 0; }));
    });
}

TEST(Compression, TurnsItselfOnForASlowNetwork) {
    if (const auto why = why_no_hosts()) GTEST_SKIP() << *why;
    // A hundred times slower than LZ4, so that a busy machine does not change the choice.
    const Hosts slow(2, {"RATE=40mbit"});
    run_ranks({.wiring = Wiring::mixed, .hosts = {0, 1}, .network = &slow}, [](Communicator& comm) {
        constexpr std::uint32_t bytes = 100'000;
        constexpr std::size_t records = 50;
        Producer producer(comm, {.partitions = 2}, "placed records");
        const std::vector<shuffle::RecordEntry> entries(records,
                                                        {producer.position_of(1), 0, bytes});
        std::vector<Blob> contents;
        while (contents.size() < records) contents.push_back(sparse_blob(bytes, contents.size()));
        const auto fill = [&](std::span<const shuffle::FillTarget> targets) {
            for (auto [some, target] : targets) {
                for (const auto& entry : some) {
                    target = std::ranges::copy(contents[&entry - entries.data()], target).out;
                }
            }
        };
        // Only one send, so a part of it must measure the network for the rest.
        Blob packing(2 * records * bytes);
        if (comm.rank() == 0) producer.place(entries, fill, {packing});
        producer.finish(true);
        if (comm.rank() == 0) {
            EXPECT_LT(share_left(producer.shuffle(), "network"), 0.8);
            return;
        }
        std::size_t count = 0;
        for (const Record& got : producer.shuffle().read(1)) {
            EXPECT_TRUE(holds(got, contents.at(count++)));
        }
        EXPECT_EQ(count, records);
    });
}

}  // namespace
}  // namespace faro::test
