// The C API, called as a binding would call it. examples/histogram.c shows that it is C99.
#include "tests/integrations/c/support.hpp"
#include "tests/support/command.hpp"

#include <array>
#include <filesystem>
#include <span>
#include <thread>

namespace faro::test {
namespace {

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

TEST(C, SortsAndJoins) {
    on_three_ranks([](faro_comm* comm, int rank) {
        const std::array<const char*, 2> by{"key", nullptr};
        const int order = FARO_DESCENDING;
        faro_table_shuffle* shuffle = nullptr;
        ArrowArrayStream rows{};
        Keys unsorted({rank, 10 + rank, 20 + rank});
        EXPECT_OK(faro_range_shuffle(comm, &unsorted.stream, by.data(), &order, 0, 3, FARO_NO_LIMIT,
                                     nullptr, nullptr, nullptr, &shuffle));
        EXPECT_OK(faro_table_shuffle_read(shuffle, rank, &rows));
        const int least = 20 - 10 * rank;
        EXPECT_THAT(keys_in(rows), ElementsAre(least, least + 1, least + 2));
        std::uint64_t count = 0;
        std::uint64_t bytes = 0;
        EXPECT_OK(faro_table_shuffle_size(shuffle, rank, &count, &bytes));
        EXPECT_EQ(std::pair(count, bytes), std::pair(3UL, 12UL));
        const char* json = nullptr;
        EXPECT_OK(faro_table_shuffle_report(shuffle, nullptr, &json));
        EXPECT_THAT(json, HasSubstr(R"("rows":9)"));
        faro_table_shuffle_destroy(shuffle);

        Keys left({7, 7, 7, 7});
        Keys right({rank});
        faro_table_shuffle* other = nullptr;
        EXPECT_OK(faro_join_shuffle(comm, {&left.stream, by.data(), nullptr},
                                    {&right.stream, by.data(), nullptr}, FARO_JOIN_LEFT, 3,
                                    FARO_NO_LIMIT, nullptr, nullptr, &shuffle, &other));
        EXPECT_OK(faro_table_shuffle_read(other, rank, &rows));
        EXPECT_THAT(keys_in(rows), ElementsAre(0, 1, 2));
        faro_table_shuffle_destroy(shuffle);
        faro_table_shuffle_destroy(other);
    });
}

}  // namespace
}  // namespace faro::test
