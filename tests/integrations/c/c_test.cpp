// The C API, called as a binding would call it. examples/histogram.c shows that it is C99.
#include <faro/faro.h>

#include "tests/support/command.hpp"
#include "tests/support/processes.hpp"

#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <span>
#include <thread>

namespace faro::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

#define EXPECT_OK(call) EXPECT_EQ(call, FARO_OK) << faro_last_error()
#define EXPECT_FAILS(call, status, text) \
    EXPECT_EQ(call, status);             \
    EXPECT_THAT(faro_last_error(), HasSubstr(text))

int through_the_test(const void* send, void* recv, std::size_t bytes, void* process) {
    auto* next = static_cast<char*>(recv);
    for (const auto& blob :
         static_cast<Process*>(process)->allgather({static_cast<const char*>(send), bytes})) {
        next += blob.copy(next, bytes);
    }
    return 0;
}

void on_three_ranks(const std::function<void(faro_comm*, int rank)>& body) {
    run_processes({.size = 3}, [&](Process& self) {
        faro_comm* comm = nullptr;
        ASSERT_EQ(faro_comm_from_allgather(self.rank(), 3, through_the_test, &self, nullptr, &comm),
                  FARO_OK);
        EXPECT_EQ(faro_comm_rank(comm), self.rank());
        EXPECT_EQ(faro_comm_size(comm), 3);
        body(comm, self.rank());
        self.sync();
        faro_comm_destroy(comm);
    });
}

template <class T>
std::vector<T> take(faro_buffer* buffer) {
    const auto* first = static_cast<const T*>(faro_buffer_data(buffer));
    std::vector<T> values(first, first + faro_buffer_size(buffer) / sizeof(T));
    faro_buffer_destroy(buffer);
    return values;
}

TEST(C, Collectives) {
    on_three_ranks([](faro_comm* comm, int rank) {
        EXPECT_OK(faro_barrier(comm));
        std::array values{rank, 10 * rank};
        EXPECT_OK(faro_broadcast(comm, values.data(), 2, sizeof(int), 2));
        EXPECT_THAT(values, ElementsAre(2, 20));

        double real = 0.5 * rank;
        auto signed_byte = static_cast<std::int8_t>(rank - 1);
        auto byte = static_cast<std::uint8_t>(rank - 1);
        EXPECT_OK(faro_allreduce(comm, &real, 1, FARO_DOUBLE, FARO_SUM));
        EXPECT_OK(faro_allreduce(comm, &signed_byte, 1, FARO_INT8, FARO_MIN));
        EXPECT_OK(faro_allreduce(comm, &byte, 1, FARO_UINT8, FARO_MAX));
        EXPECT_EQ(std::tuple(real, signed_byte, byte), std::tuple(1.5, -1, 255));

        const std::array send{10 * rank, 10 * rank + 1, 10 * rank + 2};
        std::array<int, 3> recv{};
        EXPECT_OK(faro_allgather(comm, send.data(), recv.data(), 1, sizeof(int)));
        EXPECT_THAT(recv, ElementsAre(0, 10, 20));
        EXPECT_OK(faro_alltoall(comm, send.data(), recv.data(), 1, sizeof(int)));
        EXPECT_THAT(recv, ElementsAre(rank, 10 + rank, 20 + rank));

        const std::array<std::size_t, 3> ones{1, 1, 1};
        const std::array<std::size_t, 3> rising{0, 1, 2};
        const std::array<std::size_t, 3> falling{2, 1, 0};
        EXPECT_OK(faro_alltoallv(comm, send.data(), ones.data(), nullptr, recv.data(), ones.data(),
                                 falling.data(), sizeof(int)));
        EXPECT_THAT(recv, ElementsAre(20 + rank, 10 + rank, rank));
        EXPECT_OK(faro_allgatherv(comm, send.data(), rank, recv.data(), rising.data(), nullptr,
                                  sizeof(int)));
        EXPECT_THAT(recv, ElementsAre(10, 20, 21));

        faro_buffer* got = nullptr;
        std::array<std::size_t, 3> counts{};
        EXPECT_OK(faro_allgatherv_infer(comm, send.data(), rank, &got, counts.data(), sizeof(int)));
        EXPECT_EQ(counts, rising);
        EXPECT_THAT(take<int>(got), ElementsAre(10, 20, 21));
        EXPECT_OK(faro_alltoallv_infer(comm, send.data(), ones.data(), falling.data(), &got,
                                       counts.data(), sizeof(int)));
        EXPECT_THAT(take<int>(got), ElementsAre(2 - rank, 12 - rank, 22 - rank));

        std::uint64_t calls = 0;
        EXPECT_OK(faro_comm_statistic(comm, "calls", &calls));
        EXPECT_EQ(calls, 11U);
        EXPECT_FAILS(faro_comm_statistic(comm, "cals", &calls), FARO_INVALID_ARGUMENT, " calls");
        EXPECT_OK(faro_comm_describe(comm, &got));
        EXPECT_THAT(static_cast<const char*>(faro_buffer_data(got)), HasSubstr("shm"));
        faro_buffer_destroy(got);
        EXPECT_OK(faro_comm_allocate(comm, 100, &got));
        EXPECT_EQ(take<char>(got).size(), 100U);
    });
}

TEST(C, ABadArgumentOnOneRankReachesTheOthers) {
    on_three_ranks([](faro_comm* comm, int rank) {
        std::array<char, 3> data{};
        const std::array<std::size_t, 3> huge{SIZE_MAX, SIZE_MAX, 3};
        const std::vector<std::pair<std::string, std::function<faro_status(faro_comm*)>>> mistakes{
            {"element_size is 0", [&](auto* on) { return faro_broadcast(on, &data, 1, 0, 0); }},
            {"recv is null", [&](auto* on) { return faro_alltoall(on, &data, nullptr, 1, 1); }},
            {"more than memory",
             [&](auto* on) { return faro_alltoall(on, &data, &data, SIZE_MAX / 2, 1); }},
            {"more than memory",
             [&](auto* on) {
                 return faro_allgatherv(on, &data, 1, &data, huge.data(), nullptr, 1);
             }},
            {"recv_counts is null",
             [&](auto* on) { return faro_allgatherv(on, &data, 1, &data, nullptr, nullptr, 1); }},
            {"no faro_type",
             [&](auto* on) { return faro_allreduce(on, &data, 1, faro_type(10), FARO_SUM); }},
            {"shuffle is null",
             [&](auto* on) { return faro_shuffle_create(on, 1, 1, nullptr, nullptr, nullptr); }},
        };
        for (const auto& [text, mistake] : mistakes) {
            faro_comm* part = nullptr;
            EXPECT_OK(faro_comm_split(comm, 0, rank, &part));
            if (rank == 1) {
                EXPECT_FAILS(mistake(part), FARO_INVALID_ARGUMENT, text);
            } else {
                EXPECT_NE(faro_barrier(part), FARO_OK);
                EXPECT_THAT(faro_last_error(), HasSubstr(text));
                EXPECT_EQ(faro_last_error_peer(), 1);
            }
            faro_comm_destroy(part);
        }
    });
}

TEST(C, ThreadsFailApartAndRecover) {
    std::array<faro_comm*, 2> comms{};
    const std::array<const char*, 3> bad{"timeout", "soon", nullptr};
    EXPECT_FAILS(faro_comm_for_threads(2, bad.data(), comms.data()), FARO_INVALID_ARGUMENT, "soon");
    EXPECT_FAILS(faro_barrier(nullptr), FARO_INVALID_ARGUMENT, "comm is null");
    EXPECT_EQ(faro_comm_rank(nullptr), -1);
    const std::array<const char*, 3> good{"timeout", "60s", nullptr};
    ASSERT_EQ(faro_comm_for_threads(2, good.data(), comms.data()), FARO_OK);
    EXPECT_OK(faro_comm_abort(comms[1], "enough"));
    std::vector<std::jthread> threads;
    for (auto* comm : comms) {
        threads.emplace_back([comm] {
            EXPECT_STREQ(faro_last_error(), "");
            EXPECT_FAILS(faro_barrier(comm), FARO_ABORTED, "enough");
            faro_comm* again = nullptr;
            std::array<int, 2> parents{};
            EXPECT_OK(faro_comm_shrink(comm, &again));
            EXPECT_OK(faro_comm_parent_ranks(again, parents.data()));
            EXPECT_THAT(parents, ElementsAre(0, 1));
            EXPECT_OK(faro_barrier(again));
            faro_comm_destroy(again);
            faro_comm_destroy(comm);
        });
    }
}

TEST(C, ReportsFailuresWhileAThreadEnds) {
    struct Latecomer {
        ~Latecomer() {
            EXPECT_STREQ(faro_last_error(), "");
            EXPECT_FAILS(faro_shuffle_finish(nullptr), FARO_INVALID_ARGUMENT, "shuffle is null");
        }
    };
    run_processes({.size = 1}, [](Process&) {
        std::thread([] {
            // Made before the library's own, and so destroyed after them.
            thread_local const Latecomer latecomer;
            EXPECT_FAILS(faro_barrier(nullptr), FARO_INVALID_ARGUMENT, "comm is null");
        }).join();
    });
}

TEST(C, KnowsItsVersion) {
    EXPECT_THAT(faro_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST(C, JoinsThroughAStoreOrSaysWhyNot) {
    const auto address = "127.0.0.1:" + std::to_string(free_port());
    run_processes({}, [&](Process& self) {
        faro_comm* comm = nullptr;
        const auto refuse = [](const void*, void*, std::size_t, void*) { return 7; };
        EXPECT_FAILS(faro_comm_from_allgather(self.rank(), 2, refuse, nullptr, nullptr, &comm),
                     FARO_ABORTED, "callback returned 7");
        EXPECT_OK(faro_comm_from_store(address.c_str(), self.rank(), 2, nullptr, &comm));
        EXPECT_OK(faro_barrier(comm));
        faro_comm_destroy(comm);
    });
}

TEST(C, Shuffle) {
    on_three_ranks([](faro_comm* comm, int rank) {
        faro_shuffle* shuffle = nullptr;
        const std::array owners{2, 2};
        EXPECT_OK(faro_shuffle_create(comm, 2, FARO_NO_LIMIT, nullptr, owners.data(), &shuffle));
        EXPECT_OK(faro_shuffle_insert(shuffle, 1, "ab", rank));
        EXPECT_OK(faro_shuffle_finish(shuffle));
        const std::size_t* partitions = nullptr;
        std::size_t count = 9;
        EXPECT_OK(faro_shuffle_local_partitions(shuffle, &partitions, &count));
        EXPECT_EQ(count, rank == 2 ? 2U : 0U);
        for (const auto partition : std::span(partitions, count)) {
            faro_records* records = nullptr;
            EXPECT_OK(faro_shuffle_read(shuffle, partition, &records));
            EXPECT_OK(faro_shuffle_release(shuffle, partition));
            std::string seen;
            for (int turn = 0; turn < 5; ++turn) {
                const void* data = nullptr;
                std::size_t bytes = 0;
                int source = 0;
                EXPECT_OK(faro_records_next(records, &data, &bytes, &source));
                seen += std::to_string(source).append(static_cast<const char*>(data), bytes) + " ";
            }
            EXPECT_EQ(seen, partition == 1 ? "0 1a 2ab -1 -1 " : "-1 -1 -1 -1 -1 ");
            faro_records_destroy(records);
        }
        std::uint64_t received = 0;
        EXPECT_OK(faro_shuffle_statistic(shuffle, "received_bytes", &received));
        EXPECT_EQ(received, rank == 2 ? 3U : 0U);
        faro_shuffle_destroy(shuffle);

        EXPECT_OK(faro_shuffle_create(comm, 2, FARO_NO_LIMIT, nullptr, nullptr, &shuffle));
        if (rank == 0) {
            EXPECT_OK(faro_shuffle_abort(shuffle, "bad input"));
        }
        EXPECT_FAILS(faro_shuffle_finish(shuffle), FARO_ABORTED, "bad input");
        faro_shuffle_destroy(shuffle);
    });
}

TEST(C, AReadThatFailedDoesNotPassForTheEnd) {
    const TemporaryDirectory directory;
    run_processes({.size = 1}, [&](Process&) {
        faro_comm* comm = nullptr;
        faro_shuffle* shuffle = nullptr;
        faro_records* records = nullptr;
        EXPECT_OK(faro_comm_for_threads(1, nullptr, &comm));
        EXPECT_OK(
            faro_shuffle_create(comm, 1, 256 << 10, directory.path().c_str(), nullptr, &shuffle));
        const std::string record(1000, 'x');
        for (int count = 0; count < 2000; ++count) {
            EXPECT_OK(faro_shuffle_insert(shuffle, 0, record.data(), record.size()));
        }
        EXPECT_OK(faro_shuffle_finish(shuffle));
        EXPECT_OK(faro_shuffle_read(shuffle, 0, &records));
        const void* data = nullptr;
        std::size_t bytes = 0;
        int source = 0;
        const auto next = [&] { return faro_records_next(records, &data, &bytes, &source); };
        EXPECT_OK(next());
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            std::error_code gone;
            if (read_symlink(entry, gone).string().starts_with(directory.path() + "/")) {
                resize_file(entry, 0);
            }
        }
        while (next() == FARO_OK && source >= 0) continue;
        EXPECT_EQ(next(), FARO_SYSTEM) << faro_last_error();
        faro_records_destroy(records);
        faro_shuffle_destroy(shuffle);
        faro_comm_destroy(comm);
    });
}

/// One batch of one int32 column, "key".
class Keys {
public:
    explicit Keys(std::vector<int> keys) : keys_(std::move(keys)) {
        stream.private_data = this;
        stream.release = forget<ArrowArrayStream>;
        stream.get_last_error = [](ArrowArrayStream*) -> const char* { return nullptr; };
        stream.get_schema = [](ArrowArrayStream* self, ArrowSchema* out) {
            auto& field = static_cast<Keys*>(self->private_data)->field_pointer_;
            *out = {"+s", "", nullptr, 0, 1, &field, nullptr, forget<ArrowSchema>, nullptr};
            return 0;
        };
        stream.get_next = [](ArrowArrayStream* self, ArrowArray* out) {
            auto& batch = static_cast<Keys*>(self->private_data)->batch_;
            *out = std::exchange(batch, {});
            return 0;
        };
    }

    ArrowArrayStream stream{};

private:
    template <class T>
    static void forget(T* structure) {
        structure->release = nullptr;
    }

    std::vector<int> keys_;
    ArrowSchema field_{"i", "key", nullptr, 0, 0, nullptr, nullptr, forget<ArrowSchema>, nullptr};
    ArrowSchema* field_pointer_ = &field_;
    std::array<const void*, 2> buffers_{nullptr, keys_.data()};
    ArrowArray column_{std::ssize(keys_),  0,      0, 2, 0, buffers_.data(), nullptr, nullptr,
                       forget<ArrowArray>, nullptr};
    ArrowArray* column_pointer_ = &column_;
    ArrowArray batch_{
        std::ssize(keys_),  0,      0, 1, 1, buffers_.data(), &column_pointer_, nullptr,
        forget<ArrowArray>, nullptr};
};

std::vector<int> keys_in(ArrowArrayStream& stream) {
    std::vector<int> keys;
    for (ArrowArray batch{}; stream.get_next(&stream, &batch) == 0 && batch.release != nullptr;) {
        const auto& column = *batch.children[0];
        const auto* first =
            static_cast<const int*>(column.buffers[1]) + column.offset + batch.offset;
        keys.insert(keys.end(), first, first + batch.length);
        batch.release(&batch);
    }
    stream.release(&stream);
    return keys;
}

TEST(C, Tables) {
    on_three_ranks([](faro_comm* comm, int rank) {
        faro_table_shuffle* shuffle = nullptr;
        ArrowArrayStream rows{};
        EXPECT_OK(faro_table_shuffle_create(comm, nullptr, "key", 3, FARO_NO_LIMIT, nullptr,
                                            nullptr, &shuffle));
        Keys each({2, 1, 0});
        EXPECT_OK(faro_table_shuffle_insert(shuffle, &each.stream));
        EXPECT_OK(faro_table_shuffle_finish(shuffle));
        const std::size_t* partitions = nullptr;
        std::size_t count = 0;
        EXPECT_OK(faro_table_shuffle_local_partitions(shuffle, &partitions, &count));
        EXPECT_THAT(std::vector(partitions, partitions + count), ElementsAre(rank));
        EXPECT_OK(faro_table_shuffle_read(shuffle, rank, &rows));
        EXPECT_OK(faro_table_shuffle_release(shuffle, rank));
        std::uint64_t sent = 0;
        EXPECT_OK(faro_table_shuffle_statistic(shuffle, "sent_rows", &sent));
        EXPECT_EQ(sent, 3U);
        faro_table_shuffle_destroy(shuffle);
        EXPECT_THAT(keys_in(rows), ElementsAre(rank, rank, rank));

        Keys mine({rank, 7});
        EXPECT_OK(faro_allgather_table(comm, rank == 1 ? nullptr : &mine.stream, &rows));
        EXPECT_THAT(keys_in(rows), ElementsAre(0, 7, 2, 7));

        const std::array<const char*, 2> by{"kye", nullptr};
        Keys refused({1});
        EXPECT_OK(faro_table_shuffle_create(comm, by.data(), nullptr, 3, FARO_NO_LIMIT, nullptr,
                                            nullptr, &shuffle));
        EXPECT_NE(faro_table_shuffle_insert(shuffle, &refused.stream), FARO_OK);
        EXPECT_THAT(faro_last_error(), HasSubstr("kye"));
        EXPECT_EQ(refused.stream.release, nullptr);
        faro_table_shuffle_destroy(shuffle);
    });
}

}  // namespace
}  // namespace faro::test
