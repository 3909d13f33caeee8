// Goes on after a rank dies. Run it with: faro run -n 4 --keep-going recover
//
// The ranks add up 1 to 100,000, a thousand numbers in each step. The last rank kills itself half
// way, and the survivors shrink the communicator and share its work.
#include <faro/faro.hpp>

#include <array>
#include <csignal>
#include <iostream>

namespace {

constexpr long steps = 100;
constexpr long numbers_in_a_step = 1000;

struct Checkpoint {
    long step = 0;
    long sum = 0;
};

void work(faro::Communicator& comm, Checkpoint& done, bool doomed) {
    // When a rank died, some survivors may have finished a step that others did not. The sum only
    // grows, so the largest of each number is the latest checkpoint.
    std::array latest{done.step, done.sum};
    comm.allreduce(latest, faro::Reduce::max);
    done = {latest[0], latest[1]};

    while (done.step < steps) {
        if (doomed && done.step == steps / 2) std::raise(SIGKILL);
        std::array<long, 1> part{};
        for (long index = comm.rank(); index < numbers_in_a_step; index += comm.size()) {
            part[0] += done.step * numbers_in_a_step + index + 1;
        }
        comm.allreduce(part, faro::Reduce::sum);
        done = {done.step + 1, done.sum + part[0]};
    }
}

}  // namespace

int main() try {
    auto comm = faro::Communicator::from_environment();
    const bool doomed = comm.size() > 1 && comm.rank() == comm.size() - 1;
    Checkpoint done;
    for (;;) {
        try {
            work(comm, done, doomed);
            break;
        } catch (const faro::Error& error) {
            if (error.code() != faro::ErrorCode::peer_lost) throw;
            comm = comm.shrink();
            if (comm.rank() == 0) std::cout << error.what() << "\n";
        }
    }
    if (comm.rank() == 0) std::cout << comm.size() << " ranks got " << done.sum << "\n";
} catch (const faro::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
