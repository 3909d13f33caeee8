// A random rank is killed, stopped or cut off at a random moment of a random program.
//
//   CHAOS_ROUNDS=1000 CHAOS_SEED=1 build/tests/chaos-test
//
// Round k has seed CHAOS_SEED + k, which a failure prints.
#include "tests/collectives/shuffle/oracle.hpp"
#include "tests/collectives/table/source.hpp"
#include "tests/faults/side_by_side.hpp"
#include "tests/faults/survival.hpp"

#include <deque>
#include <thread>

namespace faro::test {
namespace {

enum class Fault { kill, stop, cut };

struct Plan {
    Job job;
    Fault fault = Fault::kill;
    int victim = 0;
    std::chrono::microseconds delay{};
    std::size_t largest_block = 0;
    std::uint64_t program = 0;

    /// Whether a rank ends up on the victim's side of the fault.
    [[nodiscard]] bool strikes(int rank) const {
        return fault == Fault::cut ? job.host_of(rank) == job.host_of(victim) : rank == victim;
    }
};

Plan draw_plan(std::uint64_t seed, const std::vector<Wiring>& wirings, bool have_hosts) {
    Random random(seed);
    Plan plan;
    plan.job.wiring = wirings.at(random() % wirings.size());
    plan.job.size = 2 + static_cast<int>(random() % 5);
    // Silence takes a timeout to notice, so it is drawn less often than death.
    const auto roll = random() % 10;
    if (roll < 2) plan.fault = Fault::stop;
    if (roll > 6 && plan.job.on_hosts()) plan.fault = Fault::cut;
    if (plan.fault != Fault::kill) plan.job.environment = {"FARO_PEER_TIMEOUT=1500ms"};
    // On a test host, what a job leaves behind cannot be another program's.
    if (have_hosts && !plan.job.on_hosts()) plan.job.hosts.assign(plan.job.size, 0);
    plan.victim = static_cast<int>(random() % plan.job.size);
    plan.delay = std::chrono::microseconds(random() % (std::uint64_t{64} << random() % 10));
    plan.largest_block = std::size_t{64} << random() % 15;
    plan.program = random();
    return plan;
}

void pass_messages(Communicator& comm, std::size_t bytes, std::uint64_t seed) {
    const int from = (comm.rank() + comm.size() - 1) % comm.size();
    Blob got(bytes);
    auto receiving = comm.start_recv(got, from, 7);
    comm.send(noise(seed + comm.rank(), bytes), (comm.rank() + 1) % comm.size(), 7);
    receiving.wait();
    EXPECT_TRUE(std::ranges::equal(got, noise(seed + from, bytes)));
}

/// A shuffle of records, or of a table by hash, by range or for a join. Half of them spill.
void shuffle_something(Communicator& comm, Random& random) {
    const auto limit = random() % 2 == 0 ? 128 * KiB : 64 * MiB;
    const auto rows = static_cast<std::int64_t>(random() % (std::uint64_t{8} << random() % 12));
    Source source(rows * comm.rank(), rows);
    Source other(comm.rank(), 1);
    const auto expect_all_rows = [&](const TableShuffle& shuffle) {
        EXPECT_EQ(comm.allreduce(shuffle.read().num_rows(), Reduce::sum),
                  static_cast<std::uint64_t>(rows * comm.size()));
    };
    const auto kind = random() % 4;
    if (kind == 0) {
        Workload{{.partitions = 11, .memory_limit = limit}, static_cast<std::size_t>(rows)}.run(
            comm);
    } else if (kind == 1) {
        TableShuffle shuffle(comm, {.by = {"text"}, .memory_limit = limit});
        shuffle.insert(&source.stream);
        shuffle.finish();
        expect_all_rows(shuffle);
    } else if (kind == 2) {
        expect_all_rows(range_shuffle(comm, &source.stream, {.by = {"id"}, .memory_limit = limit}));
    } else if (rows > 100) {
        const JoinShuffleOptions options{.on = {"id"}, .how = Join::left, .memory_limit = limit};
        expect_all_rows(join_shuffle(comm, &source.stream, &other.stream, options).left);
    }
}

/// Calls collectives, some of them at once, on `comm` and on copies of it, until one throws. Sends
/// messages and shuffles between them.
[[noreturn]] void run_program(Communicator& comm, std::optional<Communicator>& copy,
                              const Plan& plan) {
    Random random(plan.program);
    for (;;) {
        if (random() % 16 == 0) copy = comm.split(0);
        if (random() % 4 == 0) {
            const auto bytes = random() % plan.largest_block;
            pass_messages(comm, bytes, random());
        }
        if (random() % 4 == 0) shuffle_something(comm, random);
        std::deque<Trial> open;
        for (auto count = 1 + random() % 3; count > 0; --count) {
            auto& group = random() % 2 == 0 && copy ? *copy : comm;
            open.emplace_back(group, Call::draw(random, plan.largest_block));
        }
        for (auto& trial : open) trial.finish();
    }
}

void play(Communicator& comm, Process& self, const Plan& plan) {
    const std::jthread trouble([&] {
        if (self.rank() != plan.victim) return;
        std::this_thread::sleep_for(plan.delay);
        if (plan.fault == Fault::kill) self.die();
        plan.fault == Fault::stop ? self.stop() : self.cut(plan.job.host_of(plan.victim));
    });
    std::optional<Communicator> copy;
    const auto error = error_of([&] { run_program(comm, copy, plan); });
    const auto on_my_side = [&](int rank) {
        return plan.strikes(rank) == plan.strikes(self.rank());
    };
    ASSERT_THAT(error, Is(ErrorCode::peer_lost));
    EXPECT_FALSE(on_my_side(error->peer().value())) << error->what();
    shrink_to(comm, ranks_where(comm.size(), on_my_side));
}

/// Rounds that wait for a timeout overlap, each lane on hosts of its own.
constexpr std::size_t lanes = 3;

void play_lane(std::size_t lane, std::uint64_t first, std::uint64_t rounds) {
    auto wirings = process_wirings;
    std::erase_if(wirings, [](Wiring wiring) { return why_not({.wiring = wiring}).has_value(); });
    std::optional<Hosts> hosts;
    if (!why_no_hosts()) hosts.emplace(3);
    const TemporaryDirectory directory;
    for (auto seed = first + lane; seed < first + rounds; seed += lanes) {
        auto plan = draw_plan(seed, wirings, hosts.has_value());
        if (hosts) plan.job.network = &*hosts;
        plan.job.environment.push_back("TMPDIR=" + directory.path());
        constexpr std::array verbs{"kills", "stops", "cuts off"};
        SCOPED_TRACE(testing::Message()
                     << "CHAOS_SEED=" << seed << " "
                     << verbs.at(static_cast<std::size_t>(plan.fault)) << " rank " << plan.victim);
        run_ranks(plan.job, [&](Communicator& comm, Process& self) { play(comm, self, plan); });
    }
    if (!hosts) return;
    for (const int host : {0, 1, 2}) EXPECT_EQ(litter(*hosts, host, directory), "");
}

TEST(Chaos, EndsInAnErrorThatNamesTheVictimAndLeavesNothing) {
    side_by_side(lanes, [](std::size_t lane) {
        play_lane(lane, setting("CHAOS_SEED", 1), setting("CHAOS_ROUNDS", 25));
    });
}

/// In this round a shuffle is often the first to connect to a rank that has been stopped.
TEST(Chaos, AShuffleThatCannotReachARankFailsItsCommunicatorToo) {
    side_by_side(2 * lanes, [](std::size_t /*lane*/) { play_lane(0, 8247, 1); });
}

}  // namespace
}  // namespace faro::test
