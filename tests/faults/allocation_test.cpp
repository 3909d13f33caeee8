// The n-th allocation of one rank fails, for many n. Every rank must then get the right result or
// an exception, and none may hang or crash.
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/collectives/table/source.hpp"
#include "tests/support/command.hpp"
#include "tests/support/failing_allocator.hpp"
#include "tests/support/trial.hpp"

#include <numeric>

// Memory that peers may still write to is leaked on purpose if it cannot even be listed.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() {
    return 1;
}

namespace faro::test {
namespace {

/// How long allocations go on failing.
enum class Span {
    one_allocation,
    /// Until the rank sees an exception. It then makes the program's remaining calls.
    until_noticed,
    /// Until the rank has destroyed its communicator, which it does at the first exception.
    until_destroyed,
};

/// One run of a program on one rank.
class Round {
public:
    Round(Communicator& communicator, Process& self, Span span)
        : comm(communicator), self_(self), span_(span) {}

    /// Makes calls that may fail. Says whether they succeeded.
    template <class Calls>
    bool attempt(const Calls& calls) {
        try {
            calls();
            return true;
        } catch (const Error&) {
            note_failure();
        } catch (const std::bad_alloc&) {
            note_failure();
            has_seen_bad_alloc = true;
        }
        return false;
    }

    /// For a result that was returned with no error. Needs no memory, unlike an assertion.
    void expect(bool right) { wrong_results += right ? 0 : 1; }

    /// Waits for all ranks while this one still holds its objects. So a rank must hear of a
    /// failure from the failure itself, and not from a destructor.
    void hold() {
        if (span_ == Span::until_destroyed) return;
        if (span_ == Span::until_noticed) FailingAllocator::stop();
        without_faults([this] { self_.sync(); });
    }

    Communicator& comm;
    bool has_failed = false;
    bool has_seen_bad_alloc = false;
    int wrong_results = 0;

private:
    void note_failure() {
        has_failed = true;
        if (span_ == Span::until_noticed) FailingAllocator::stop();
        if (span_ == Span::until_destroyed) throw;
    }

    Process& self_;
    Span span_;
};

using Program = std::function<void(Round&)>;

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
    const char* text = std::getenv(variable);
    return text != nullptr ? std::stoull(text) : otherwise;
}

struct Tally {
    std::int64_t allocations;
    bool failed;
};

/// Runs `program` on a new communicator, which is made with no fault and destroyed with it.
Tally run_round(Process& self, const Program& program, const AllocationFault& fault, Span span) {
    std::optional comm(join(self));
    Round round(*comm, self, span);
    const FailingAllocator allocator(fault);
    try {
        program(round);
    } catch (const std::exception&) {
        round.expect(span == Span::until_destroyed);
    }
    comm.reset();
    FailingAllocator::stop();
    EXPECT_EQ(round.wrong_results, 0);
    return {FailingAllocator::count(), round.has_failed};
}

/// `make_program` runs once on each rank, and may allocate.
void fail_allocations(const Job& job, const std::function<Program(Process&)>& make_program) {
    const auto rounds = number_from("ALLOCATION_ROUNDS", job.path(0, 1) == "ucx" ? 6 : 24);
    const auto first_seed = number_from("ALLOCATION_SEED", 1);
    const Shared<std::atomic<int>> failures;
    const Shared<std::atomic<std::uint64_t>> last_seed;
    auto patient = job;
    patient.deadline = 60s + rounds * 1s;
    const auto outcome = run_processes(patient, [&](Process& self) {
        const auto program = make_program(self);
        // Rounds with no fault, which count the allocations of all threads and of faro's own.
        std::array<std::int64_t, 2> counts{};
        for (const bool others : {false, true}) {
            const auto clean =
                run_round(self, program, {.other_threads_only = others}, Span::one_allocation);
            ASSERT_FALSE(clean.failed);
            counts[others ? 1 : 0] = clean.allocations;
        }
        for (auto seed = first_seed; seed < first_seed + rounds; ++seed) {
            self.sync();
            *last_seed = seed;
            Random random(seed);
            const auto span = static_cast<Span>(seed % 3);
            const bool others = random() % 3 == 0;
            const bool victim = std::cmp_equal(random() % self.size(), self.rank());
            const auto first = static_cast<std::int64_t>(random() % (counts[others ? 1 : 0] + 1));
            const AllocationFault fault{victim ? first : INT64_MAX, span != Span::one_allocation,
                                        others};
            SCOPED_TRACE(testing::Message() << "ALLOCATION_SEED=" << seed);
            *failures += run_round(self, program, fault, span).failed ? 1 : 0;
        }
    });
    if (outcome.skipped) return;
    EXPECT_GT(*failures, 0) << "no round met a failed allocation";
    EXPECT_FALSE(testing::Test::HasFailure())
        << "the last round had ALLOCATION_SEED=" << *last_seed;
}

using FailedAllocation = testing::TestWithParam<Job>;

TEST_P(FailedAllocation, InCollectives) {
    fail_allocations(GetParam(), [](Process& /*self*/) {
        return [](Round& round) {
            std::optional<Communicator> copy;
            // The other ranks cannot know of an exception in the caller's own code, or in the
            // inline code of faro's headers. Nor can they know of a rank that skips calls.
            const auto give_up = [&] {
                round.comm.abort("no memory");
                if (copy) copy->abort("no memory");
            };
            if (round.attempt([&] { copy = round.comm.split(0, round.comm.rank()); })) {
                for (const auto& call : sample_calls(300'000)) {
                    round.attempt([&] { exercise(*copy, call); });
                    if (round.has_seen_bad_alloc) give_up();
                }
            } else {
                give_up();
            }
            round.hold();
        };
    });
}

/// Two shuffles at once, of which one spills and has records that travel in fragments.
TEST_P(FailedAllocation, InShuffles) {
    const TemporaryDirectory directory;
    fail_allocations(GetParam(), [&](Process& self) {
        const std::array<ShuffleOptions, 2> options{
            {{.partitions = 7, .memory_limit = 256 * KiB, .spill_directory = directory.path()},
             {.partitions = 7}}};
        std::vector<Blob> records;
        for (std::size_t number = 0; number < 140; ++number) {
            records.push_back(blob(number % 47 == 0 ? 50'000 : 10 * number, number));
        }
        // Every rank sends record n to partition n % 7.
        const auto is_whole = [records, ranks = self.size()](const Shuffle& shuffle) {
            bool right = true;
            for (const auto partition : shuffle.local_partitions()) {
                std::size_t count = 0;
                for (const auto& record : shuffle.read(partition)) {
                    right &= std::cmp_equal(record.source(), count / 20) &&
                             holds(record, records[count % 20 * 7 + partition]);
                    ++count;
                }
                right &= std::cmp_equal(count, 20 * ranks);
            }
            return right;
        };
        return [=](Round& round) {
            std::array<std::optional<Shuffle>, 2> shuffles;
            const bool opened = round.attempt([&] {
                for (const int index : {0, 1}) shuffles[index].emplace(round.comm, options[index]);
            });
            if (!opened) {
                round.comm.abort("no memory");
                return round.hold();
            }
            // The calls go on after an error, and none may then return a part of the records.
            for (std::size_t number = 0; number < records.size(); ++number) {
                for (auto& shuffle : shuffles) {
                    round.attempt([&] { shuffle->insert(number % 7, records[number]); });
                }
            }
            Request request;
            round.attempt([&] { request = shuffles[1]->start_finish(); });
            for (auto& shuffle : shuffles) {
                if (!round.attempt([&] { shuffle->finish(); })) continue;
                round.attempt([&] { round.expect(is_whole(*shuffle)); });
                round.attempt([&] { shuffle->release(shuffle->local_partitions().front()); });
            }
            round.hold();
        };
    });
}

TEST(FailedAllocationInALazyList, LeavesTheListForTheNextCall) {
    run_ranks(Job{Wiring::shm, 1}, [](Communicator& comm) {
        const Shuffle shuffle(comm, {.partitions = 3});
        {
            const FailingAllocator allocator({.first = 0, .lasting = true});
            EXPECT_THROW(std::ignore = shuffle.local_partitions(), std::bad_alloc);
        }
        EXPECT_EQ(shuffle.local_partitions(), (std::vector<std::size_t>{0, 1, 2}));
    });
}

/// The number of rows, and the sum of their ids.
std::pair<std::int64_t, std::int64_t> count_and_sum(const Table& rows) {
    Owned<ArrowArrayStream> stream;
    rows.export_stream(&stream);
    std::pair<std::int64_t, std::int64_t> totals;
    for (;;) {
        Owned<ArrowArray> batch;
        if (stream.get_next(&stream, &batch) != 0) throw std::bad_alloc();
        if (batch.release == nullptr) return totals;
        const auto* ids = static_cast<const std::int64_t*>(batch.children[0]->buffers[1]);
        totals.first += batch.length;
        totals.second = std::accumulate(ids, ids + batch.length, totals.second);
    }
}

TEST_P(FailedAllocation, InTables) {
    const TemporaryDirectory directory;
    fail_allocations(GetParam(), [&](Process& self) {
        constexpr std::int64_t rows = 8'000;
        const std::int64_t all = rows * self.size();
        const std::pair expected(all, all * (all - 1) / 2);
        const auto source = std::make_shared<Source>(rows * self.rank(), rows);
        // Rank 0 owns every partition, and so has to spill.
        const TableShuffleOptions options{.by = {"id"},
                                          .partitions = 3,
                                          .memory_limit = 256 * KiB,
                                          .spill_directory = directory.path(),
                                          .owners = {0, 0, 0}};
        const auto stream = [source] {
            source->calls = 0;
            return source->stream;
        };
        return [=](Round& round) {
            std::optional<TableShuffle> shuffle;
            const bool opened = round.attempt([&] {
                shuffle.emplace(round.comm, options);
                auto input = stream();
                round.expect(count_and_sum(allgather_table(round.comm, &input)) == expected);
            });
            if (!opened) {
                round.comm.abort("no memory");
                return round.hold();
            }
            auto input = stream();
            round.attempt([&] { shuffle->insert(&input); });
            if (round.attempt([&] { shuffle->finish(); }) && round.comm.rank() == 0) {
                round.attempt([&] { round.expect(count_and_sum(shuffle->read()) == expected); });
            }
            round.hold();
        };
    });
}

TEST_P(FailedAllocation, InSortsAndJoins) {
    fail_allocations(GetParam(), [&](Process& self) {
        constexpr std::int64_t rows = 500;
        const auto left = std::make_shared<Source>(rows * self.rank(), rows);
        const auto right = std::make_shared<Source>(self.rank(), 1);
        const RangeShuffleOptions sort{.by = {"id"}};
        const JoinShuffleOptions join{
            .left_on = {"parity"}, .right_on = {"id"}, .how = Join::outer};
        const auto stream = [](Source& source) {
            source.calls = 0;
            return source.stream;
        };
        return [=](Round& round) {
            auto& comm = round.comm;
            const bool done = round.attempt([&] {
                auto input = stream(*left);
                const auto sorted = range_shuffle(comm, &input, sort).read().num_rows();
                round.expect(
                    std::cmp_equal(comm.allreduce(sorted, Reduce::sum), rows * comm.size()));
                input = stream(*left);
                auto other = stream(*right);
                const auto joined = join_shuffle(comm, &input, &other, join).left.read().num_rows();
                round.expect(
                    std::cmp_equal(comm.allreduce(joined, Reduce::sum), rows * comm.size()));
            });
            if (!done) comm.abort("no memory");
            round.hold();
        };
    });
}

INSTANTIATE_TEST_SUITE_P(, FailedAllocation,
                         testing::Values(Job{Wiring::shm, 3}, Job{Wiring::tcp, 2},
                                         Job{Wiring::ucx, 2}, Job{Wiring::mixed, 5}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace faro::test
