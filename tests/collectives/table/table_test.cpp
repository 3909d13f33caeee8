// The C++ API and its memory safety. tests/python checks layouts, keys and schemas against pyarrow.
#include "lib/arrow/append.hpp"
#include "tests/collectives/table/source.hpp"
#include "tests/support/ranks.hpp"

#include <numeric>
#include <random>
#include <thread>

namespace faro::test {
namespace {

/// Checks every row, and gives their ids.
std::vector<std::int64_t> ids_of(const Table& rows) {
    Owned<ArrowArrayStream> stream;
    rows.export_stream(&stream);
    std::vector<std::int64_t> ids;
    for (;;) {
        Owned<ArrowArray> batch;
        EXPECT_EQ(stream.get_next(&stream, &batch), 0);
        if (batch.release == nullptr) break;
        // Columns may be moved out, and outlive their batch.
        const Owned id_column(batch.children[0]);
        const Owned texts(batch.children[1]);
        const Owned parity(batch.children[2]);
        batch.reset();
        const auto* offsets = static_cast<const std::int32_t*>(texts.buffers[1]);
        const auto* letters = static_cast<const char*>(texts.buffers[2]);
        const auto* parities = static_cast<const std::int64_t*>(parity.dictionary->buffers[1]);
        bool right = true;
        for (std::int64_t row = 0; row < id_column.length; ++row) {
            const auto id = static_cast<const std::int64_t*>(id_column.buffers[1])[row];
            right &=
                std::string_view(letters + offsets[row], letters + offsets[row + 1]) == text_of(id);
            right &= parities[static_cast<const std::int8_t*>(parity.buffers[1])[row]] == id % 2;
            ids.push_back(id);
        }
        EXPECT_TRUE(right);
    }
    EXPECT_EQ(rows.num_rows(), ids.size());
    EXPECT_GE(rows.nbytes(), 13 * ids.size());
    return ids;
}

using TableOnEveryPath = testing::TestWithParam<Job>;
INSTANTIATE_TEST_SUITE_P(, TableOnEveryPath, testing::ValuesIn(jobs(every_wiring, {3})),
                         testing::PrintToStringParamName());

TEST_P(TableOnEveryPath, TakesRowsFromSeveralThreadsAndDeliversEachOnce) {
    run_ranks(GetParam(), [](Communicator& comm) {
        constexpr std::int64_t rows = 20'000;
        for (const auto limit : {256 * KiB, 64 * MiB}) {
            TableShuffle shuffle(comm, {.by = {"text"}, .partitions = 4, .memory_limit = limit});
            const auto insert = [&](int half) {
                Source source((2 * comm.rank() + half) * rows, rows);
                shuffle.insert(&source.stream);
                EXPECT_EQ(source.releases, 2);
            };
            {
                const std::jthread other(insert, 0);
                insert(1);
            }
            shuffle.finish();
            EXPECT_EQ(shuffle.statistics().at("sent_rows"), 2 * rows);

            std::vector<std::int64_t> mine;
            std::vector<std::int64_t> again;
            {
                const std::jthread other([&] { again = ids_of(shuffle.read()); });
                for (const auto partition : shuffle.local_partitions()) {
                    std::ranges::copy(ids_of(shuffle.read(partition)), std::back_inserter(mine));
                }
            }
            EXPECT_EQ(mine, again);
            auto all = comm.allgatherv(mine);
            std::ranges::sort(all.values());
            std::vector<std::int64_t> expected(2 * rows * comm.size());
            std::iota(expected.begin(), expected.end(), 0);
            EXPECT_TRUE(std::ranges::equal(all.values(), expected));
        }
    });
}

TEST_P(TableOnEveryPath, GathersRowsThatOutliveTheirCommunicator) {
    run_ranks(GetParam(), [](Communicator& comm) {
        const auto rows = [&] {
            auto group = comm.split(0);
            Source source(comm.rank() == 0 ? 0 : 9000, comm.rank() == 0 ? 9000 : 10);
            return allgather_table(group, comm.rank() == 1 ? nullptr : &source.stream);
        }();
        std::vector<std::int64_t> expected(9010);
        std::iota(expected.begin(), expected.end(), 0);
        EXPECT_EQ(ids_of(rows), expected);
    });
}

TEST_P(TableOnEveryPath, SortsByRangeAndSpreadsTheHotKeysOfAJoin) {
    run_ranks(GetParam(), [](Communicator& comm) {
        constexpr std::int64_t rows = 5000;
        for (const auto limit : {128 * KiB, 64 * MiB}) {
            Source source(comm.rank() * rows, rows);
            const auto sorted = range_shuffle(
                comm, &source.stream, {.by = {"id"}, .descending = {true}, .memory_limit = limit});
            EXPECT_EQ(source.releases, 2);
            const auto ids = ids_of(sorted.read());
            EXPECT_LE(ids.size(), rows * 5 / 4);
            std::vector<std::int64_t> expected(ids.size());
            std::iota(expected.begin(), expected.end(),
                      3 * rows - comm.scan(std::ssize(ids), Reduce::sum));
            EXPECT_EQ(ids, expected);
            EXPECT_EQ(comm.allreduce(std::ssize(ids), Reduce::sum), 3 * rows);
            EXPECT_THAT(sorted.report().json, testing::HasSubstr(R"("rows":15000)"));

            // Half of the left rows have each parity, and the right side has one row for each.
            Source left(comm.rank() * rows, rows);
            Source right(comm.rank(), 1);
            const auto [some, others] =
                join_shuffle(comm, &left.stream, comm.rank() < 2 ? &right.stream : nullptr,
                             {.left_on = {"parity"},
                              .right_on = {"id"},
                              .how = Join::outer,
                              .partitions = 6,
                              .memory_limit = limit});
            for (const auto partition : some.local_partitions()) {
                EXPECT_EQ(ids_of(some.read(partition)).size(), rows / 2);
                EXPECT_THAT(ids_of(others.read(partition)), testing::UnorderedElementsAre(0, 1));
            }
        }
    });
}

TEST(Table, SendsASmallSideOnceToEachHost) {
    run_ranks({.wiring = Wiring::mixed, .size = 4}, [](Communicator& comm) {
        Source large(0, 40'000);
        Source small(0, 10'000);
        const auto pairs = join_shuffle(comm, &large.stream,
                                        comm.rank() == 0 ? &small.stream : nullptr, {.on = {"id"}});
        const auto mine = pairs.right.read(comm.rank());
        EXPECT_EQ(ids_of(mine).size(), 10'000U);
        const auto between_hosts =
            comm.allreduce(pairs.right.statistics().at("tcp_bytes"), Reduce::sum);
        EXPECT_GT(between_hosts, mine.nbytes() * 9 / 10);
        EXPECT_LT(between_hosts, mine.nbytes() * 3 / 2);
    });
}

TEST(Table, GathersRowsThatHaveNoColumns) {
    run_ranks({.wiring = Wiring::threads, .size = 3}, [](Communicator& comm) {
        Source source(0, std::array{0, 5, 15'005}[comm.rank()]);
        source.type = field("", "+s");
        source.nodes[0].n_children = 0;
        source.nodes[0].children = nullptr;
        const auto rows = allgather_table(comm, &source.stream);
        EXPECT_EQ(rows.num_rows(), 15'010);

        Owned<ArrowArrayStream> stream;
        rows.export_stream(&stream);
        std::int64_t streamed = 0;
        for (Owned<ArrowArray> batch; stream.get_next(&stream, &batch) == 0 && batch.release;
             batch.reset()) {
            EXPECT_EQ(batch.n_children, 0);
            streamed += batch.length;
        }
        EXPECT_EQ(streamed, 15'010);
    });
}

TEST(Table, MakesAColumnOfANamedPandasRange) {
    run_ranks({.wiring = Wiring::threads, .size = 1}, [](Communicator& comm) {
        Source source(0, 5);
        source.type.metadata = {{"pandas", R"({"columns": [], "attributes": {"a": NaN},
            "index_columns": [{"kind": "range", "name": "n", "start": 9, "stop": 2, "step": -3}]})"}};
        source.nodes[0].offset = 2;
        source.nodes[0].length = 3;
        Owned<ArrowArrayStream> stream;
        allgather_table(comm, &source.stream).export_stream(&stream);
        Owned<ArrowArray> batch;
        ASSERT_EQ(stream.get_next(&stream, &batch), 0);
        ASSERT_EQ(batch.n_children, 4);
        const auto* values = static_cast<const std::int64_t*>(batch.children[3]->buffers[1]);
        EXPECT_THAT(std::vector(values, values + batch.length), testing::ElementsAre(9, 6, 3));
    });
}

TEST(Table, FailsOnEveryRankForOneRanksBadInput) {
    using enum ErrorCode;
    const std::vector<std::tuple<void (*)(Source&), ErrorCode, const char*>> cases{
        {[](Source& it) { it.status_at_end = EIO; }, aborted, "the tape tore"},
        {[](Source& it) { it.stream.release = nullptr; }, invalid_argument, "released"},
        {[](Source& it) { it.type.children[1].format = "?"; }, unsupported, "text.*format"},
        {[](Source& it) { it.type.children[1].format = "+l"; }, invalid_argument,
         "no valid Arrow type"},
        {[](Source& it) { it.nodes[0].n_children = 2; }, invalid_argument, "2 columns"},
        {[](Source& it) { it.nodes[1].length = 5; }, invalid_argument, "no valid array"},
        {[](Source& it) { it.nodes[2].n_buffers = 2; }, invalid_argument, "text.*no valid array"},
        {[](Source& it) { it.buffers[1][1] = nullptr; }, invalid_argument, "id.*no valid array"},
        {[](Source& it) { it.offsets[50] = 1 << 30; }, invalid_argument, "text.*no valid array"},
        {[](Source& it) { it.indices[50] = 2; }, invalid_argument, "parity.*no valid array"},
    };
    run_ranks({.wiring = Wiring::threads, .size = 2}, [&](Communicator& comm) {
        for (const auto& [spoil, code, words] : cases) {
            TableShuffle shuffle(comm, {.by = {"id", "parity"}});
            Source source(0, 100);
            if (comm.rank() == 1) spoil(source);
            EXPECT_THAT(error_of([&] {
                            shuffle.insert(&source.stream);
                            shuffle.finish();
                        }),
                        Is(code, std::string("rank 1 cannot send.*") + words, 1));
            EXPECT_EQ(source.stream.release, nullptr);
            comm.barrier();
        }
    });
}

TEST(Table, RefusesCallsOutOfTurnAndGoesOn) {
    run_ranks({.wiring = Wiring::threads, .size = 2}, [](Communicator& comm) {
        const auto refused = [](const char* words) {
            return Is(ErrorCode::invalid_argument, words);
        };
        TableShuffle shuffle(comm, {.partition_column = "id", .partitions = 4});
        Source source(0, 4);
        Source late(0, 4);
        shuffle.insert(&source.stream);
        EXPECT_THAT(error_of([&] { std::ignore = shuffle.read(); }), refused("not finished"));
        shuffle.finish();
        shuffle.finish();
        EXPECT_THAT(error_of([&] { shuffle.insert(&late.stream); }), refused("no more"));
        EXPECT_EQ(late.releases, 1);
        EXPECT_THAT(error_of([&] { std::ignore = shuffle.read(4 + comm.rank()); }),
                    refused("there are 4"));
        EXPECT_THAT(error_of([&] { std::ignore = shuffle.read(1 - comm.rank()); }),
                    refused("belongs"));

        const auto kept = shuffle.read(comm.rank());
        shuffle.release(comm.rank());
        EXPECT_THAT(ids_of(kept), testing::ElementsAre(comm.rank(), comm.rank()));
        Owned<ArrowArrayStream> all;
        shuffle.read().export_stream(&all);
        Owned<ArrowArray> batch;
        EXPECT_EQ(all.get_next(&all, &batch), EINVAL);
        EXPECT_THAT(all.get_last_error(&all), testing::HasSubstr("released"));
    });
}

TEST(Table, CanBeFinishedByTwoThreadsAtOnce) {
    run_ranks({.wiring = Wiring::threads, .size = 2}, [](Communicator& comm) {
        TableShuffle shuffle(comm,
                             {.partition_column = "id", .partitions = 2, .memory_limit = 64 * KiB});
        Source source(0, 2);
        // Under this limit the schema takes many grants, which gives the other thread its chance.
        source.type.metadata = {{"essay", std::string(256 * KiB, 'x')}};
        shuffle.insert(&source.stream);
        const auto finish = [&] { EXPECT_EQ(error_of([&] { shuffle.finish(); }), std::nullopt); };
        const std::jthread other(finish);
        finish();
        EXPECT_THAT(ids_of(shuffle.read()), testing::ElementsAre(comm.rank(), comm.rank()));
    });
}

TEST(Table, FailsWhenARankAbortsDropsItOrShufflesRecords) {
    run_ranks({.wiring = Wiring::threads, .size = 2}, [](Communicator& comm) {
        for (const bool aborts : {true, false}) {
            TableShuffle shuffle(comm, {.by = {"id"}});
            if (comm.rank() == 0) {
                EXPECT_THAT(error_of([&] { shuffle.finish(); }),
                            Is(ErrorCode::aborted, aborts ? "enough" : "destroyed", 1));
            } else if (aborts) {
                shuffle.abort("enough");
            }
        }
        EXPECT_THAT(error_of([&] {
                        if (comm.rank() == 0) std::ignore = Shuffle(comm, {.partitions = 2});
                        if (comm.rank() == 1) std::ignore = TableShuffle(comm, {.by = {"id"}});
                    }),
                    Is(ErrorCode::mismatch, "records, but rank 1 a table"));
    });
}

/// AddressSanitizer sees any read beyond the piece.
TEST(Table, NeverReadsOutsideADamagedPiece) {
    const auto text = field("", "vu");
    const auto nested =
        field("", "+s",
              {schema, field("", "+l", {text}), field("", "+vl", {field("", "b")}),
               field("", "+w:2", {text}), field("", "+ud:0", {text}), field("", "+us:0", {text}),
               field("", "+r", {field("", "s"), text})});
    const arrow::FindDictionary none = [](const arrow::Type& type, auto) -> const arrow::View* {
        throw arrow::Malformed(type);
    };

    // Nulls that adopt the type make a piece with every node.
    const auto null = field("", "n");
    arrow::Output nulls;
    nulls.extent.rows = 5;
    Bytes blank(arrow::node_header_bytes);
    arrow::lay_out(null, &nulls, blank.data());
    const arrow::Conversion adoption(null, nested);
    const table::PieceRows adopting{blank, {0, 5}, 0, &adoption};
    const auto aligned = table::Concatenator(nested, none).concatenate({&adopting, 1}, 5);

    // The same rows, packed.
    std::vector<arrow::View> views(nested.nodes);
    arrow::parse(nested, aligned.piece, none, views.data());
    Bytes packed(aligned.piece.size());
    auto* end = arrow::TableHeader(nested, views.data(), 0).write(5, true, packed.data());
    for (const auto& column : nested.children) {
        std::vector<arrow::Output> out(column.nodes);
        arrow::append(column, &views[column.at], {0, 5}, out.data());
        end = arrow::lay_out_packed(column, out.data(), end);
        arrow::append(column, &views[column.at], {0, 5}, out.data());
    }
    packed.resize(arrow::padded(end - packed.data()));

    auto other = nested;
    other.children[0] =
        field("", "+s",
              {field("parity", "d:9,2"), field("id", "c", {field("", "g")}), field("text", "vz")});
    other.children[1] = field("", "+w:1", {field("", "w:3")});
    other.children[2] = field("", "+L", {field("", "b")});
    other.children[3] = field("", "+vL", {field("", "U")});
    other.settle();
    const std::array conversions{arrow::Conversion(nested, nested),
                                 arrow::Conversion(nested, other)};

    std::mt19937 random(1);
    int refused = 0;
    for (int round = 0; round < 6000; ++round) {
        const auto sound = random() % 2 == 0 ? aligned.piece : ByteView(packed);
        const auto& conversion = conversions[random() % 2];
        Bytes piece(sound.begin(), sound.end() - (round % 100 == 0 ? 16 : 0));
        for (int bytes = 0; bytes <= round % 4; ++bytes) {
            piece[8 + random() % (piece.size() - 8)] =
                static_cast<std::byte>(random() >> random() % 32);
        }
        const table::PieceRows part{piece, {0, 5}, 7, &conversion};
        const auto error = error_of([&] {
            std::ignore = table::Concatenator(*conversion.to, none).concatenate({&part, 1}, 5);
        });
        if (!error) continue;
        EXPECT_THAT(error, Is(ErrorCode::mismatch, "rank 7 sent", 7));
        ++refused;
    }
    EXPECT_GT(refused, 600);
    EXPECT_LT(refused, 5400);
}

}  // namespace
}  // namespace faro::test
