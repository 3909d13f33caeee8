// The calls that faro-perf can time.
#pragma once

#include <faro/arguments.hpp>

#include <array>

namespace faro::perf {

using detail::Collective;

enum class Kind : std::uint8_t { movement, reduction, barrier, pingpong, shuffle, table };

struct Benchmark {
    enum Trait : std::uint8_t {
        /// The size is that of all ranks' blocks together.
        divided = 1,
        /// The call takes the counts of its send buffer, or of its receive buffer.
        send_counts = 2,
        recv_counts = 4,
        on_gpus = 8,
        against_nccl = 16,
    };

    [[nodiscard]] constexpr bool has(Trait trait) const { return (traits & trait) != 0; }

    const char* name;
    const char* summary;
    Kind kind;
    Collective collective = Collective::barrier;
    int traits = 0;
};

inline constexpr auto benchmarks = [] {
    using enum Benchmark::Trait;
    return std::to_array<Benchmark>({
        {"alltoall", "Each rank sends each rank its own block", Kind::movement,
         Collective::alltoall, divided | on_gpus},
        {"alltoallv", "alltoall, with counts", Kind::movement, Collective::alltoallv,
         divided | send_counts | recv_counts | on_gpus | against_nccl},
        {"allgather", "Each rank sends all ranks the same block", Kind::movement,
         Collective::allgather, divided | on_gpus | against_nccl},
        {"allgatherv", "allgather, with counts", Kind::movement, Collective::allgatherv,
         divided | recv_counts | on_gpus},
        {"broadcast", "Rank 0 sends all ranks the same block", Kind::movement,
         Collective::broadcast, on_gpus},
        {"gather", "Each rank sends rank 0 a block", Kind::movement, Collective::gather,
         divided | on_gpus},
        {"gatherv", "gather, with counts", Kind::movement, Collective::gatherv,
         divided | recv_counts},
        {"scatter", "Rank 0 sends each rank its own block", Kind::movement, Collective::scatter,
         divided | on_gpus},
        {"scatterv", "scatter, with counts", Kind::movement, Collective::scatterv,
         divided | send_counts},
        {"allreduce", "Each rank gets the sum of all ranks' floats", Kind::reduction,
         Collective::allreduce, on_gpus},
        {"reduce", "Rank 0 gets the sum", Kind::reduction, Collective::reduce, on_gpus},
        {"reduce_scatter", "Each rank gets one block of the sum", Kind::reduction,
         Collective::reduce_scatter, divided | on_gpus},
        {"reduce_scatterv", "reduce_scatter, with counts", Kind::reduction,
         Collective::reduce_scatterv, divided | send_counts},
        {"scan", "Each rank gets the sum up to and with its own floats", Kind::reduction,
         Collective::scan},
        {"exscan", "scan, without the rank's own floats", Kind::reduction, Collective::exscan},
        {"barrier", "Each rank waits for all ranks", Kind::barrier},
        {"pingpong",
         "The first and the last rank send a message in turn",
         Kind::pingpong,
         {},
         on_gpus},
        {"shuffle", "Each rank inserts records into partitions", Kind::shuffle},
        {"table", "Each rank shuffles an Arrow table by its key", Kind::table, {}, on_gpus},
    });
}();

}  // namespace faro::perf
