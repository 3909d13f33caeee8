#include "perf/measure.hpp"

#include <algorithm>
#include <array>
#include <chrono>

namespace faro::perf {
namespace {

using Clock = std::chrono::steady_clock;

/// The libraries take turns, so that a noisy moment falls on both.
constexpr int turns = 5;

struct Contender {
    std::unique_ptr<Workload> workload;
    std::vector<double> microseconds{};
    std::uint64_t wrong = 0;
};

// Both libraries start from the same barrier, since how evenly it releases the ranks is part of
// the time.
double play(Communicator& comm, Mpi* mpi, const Plan& plan, Contender& contender, int round) {
    contender.workload->write(round);
    if (mpi != nullptr) {
        mpi->barrier();
    } else {
        comm.barrier();
    }
    const auto start = Clock::now();
    contender.workload->call();
    const std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
    if (plan.check) contender.wrong += contender.workload->check(round);
    return plan.benchmark.kind == Kind::pingpong ? elapsed.count() / 2 : elapsed.count();
}

Timing summarize(Communicator& comm, Contender& contender) {
    auto& times = contender.microseconds;
    comm.allreduce(times, Reduce::max);
    std::ranges::sort(times);
    std::array wrong{contender.wrong};
    comm.allreduce(wrong, Reduce::sum);
    return {times[times.size() / 2], wrong[0]};
}

std::unique_ptr<Workload> make_workload(Communicator& comm, Libraries libraries, const Plan& plan,
                                        std::size_t size, bool peer) {
    if (plan.benchmark.kind == Kind::shuffle) return make_shuffle(comm, plan, size);
    if (plan.benchmark.kind == Kind::table)
        return make_table(comm, plan, size, libraries.gpu, peer);
    return make_collective(comm, plan, size, libraries, peer);
}

}  // namespace

Row measure(Communicator& comm, Libraries libraries, const Plan& plan, std::size_t size) {
    Mpi* mpi = libraries.mpi;
    const bool compares = !plan.peer().empty();
    std::vector<Contender> contenders;
    contenders.push_back({make_workload(comm, libraries, plan, size, false)});
    if (compares) contenders.push_back({make_workload(comm, libraries, plan, size, true)});

    const int rounds = plan.rounds_at(size);
    for (Contender& contender : contenders) {
        contender.microseconds.reserve(rounds);
        for (int round = -plan.warmup; round < 0; ++round) play(comm, mpi, plan, contender, round);
    }
    // A turn's first round finds the other library's buffers in the cache. With three rounds or
    // more in a turn, that is not the median.
    const int turn = std::max(3, rounds / turns);
    for (int first = 0; first < rounds; first += turn) {
        for (Contender& contender : contenders) {
            for (int round = first; round < std::min(first + turn, rounds); ++round) {
                contender.microseconds.push_back(play(comm, mpi, plan, contender, round));
            }
        }
    }
    Row row{size, rounds, contenders[0].workload->volume(), summarize(comm, contenders[0])};
    if (compares) row.peer = summarize(comm, contenders[1]);
    for (const auto& [name, count] : contenders[0].workload->statistics()) {
        row.statistics[name] = comm.allreduce(count, Reduce::sum);
    }
    return row;
}

}  // namespace faro::perf
