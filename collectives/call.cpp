#include "collectives/call.hpp"

#include "lib/base/error.hpp"

namespace faro {
namespace {

std::string name_reduction(const Call& call) {
    constexpr std::array reductions{"sum", "min", "max"};
    constexpr std::array kinds{"?", "int", "uint", "float"};
    return fmt::format(
        "the {} of {} {}{} values",
        reductions.at(static_cast<std::size_t>(call.reduce) % reductions.size()), call.argument,
        kinds.at(static_cast<std::size_t>(call.number) % kinds.size()), 8 * call.element_size);
}

}  // namespace

void calls_differ(int rank, const Call& ours, int peer, const shm::Stamp& stamp) {
    const auto theirs = std::bit_cast<Call>(stamp);
    constexpr auto code = ErrorCode::mismatch;
    if (theirs.op != ours.op) {
        blame(peer, code, "rank {} called {}, but rank {} called {}", peer, name_of(theirs.op),
              rank, name_of(ours.op));
    }
    if (ours.op == Op::allreduce) {
        blame(peer, code, "rank {} wants {}, but rank {} wants {}", peer, name_reduction(theirs),
              rank, name_reduction(ours));
    }
    if (theirs.argument != ours.argument) {
        blame(peer, code, "rank {} named root {}, but rank {} named root {}", peer, theirs.argument,
              rank, ours.argument);
    }
    blame(peer, code, "rank {} has elements of {} bytes, but rank {} has elements of {} bytes",
          peer, theirs.element_size, rank, ours.element_size);
}

void sizes_differ(int rank, const Call& call, std::size_t expected, int peer, std::size_t sent) {
    const bool has_counts = call.op == Op::alltoallv || call.op == Op::allgatherv;
    blame(peer, ErrorCode::mismatch, "rank {} sent {} bytes, but {} expects {}", peer, sent,
          has_counts ? fmt::format("recv_counts[{}]", peer) : fmt::format("rank {}", rank),
          expected);
}

}  // namespace faro
