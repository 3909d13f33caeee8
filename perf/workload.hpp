// One benchmark at one size, in the three steps that an application would take.
#pragma once

#include <faro/communicator.hpp>

#include "perf/gpu.hpp"
#include "perf/peer_mpi.hpp"
#include "perf/plan.hpp"
#include "perf/table_rows.hpp"

#include <map>
#include <memory>

namespace faro::perf {

/// What a workload moves, in bytes.
struct Volume {
    /// Of one block, one record or one row.
    std::size_t block = 0;
    /// Divided by the time, these give the `algbw` and `busbw` of nccl-tests.
    double algorithm = 0;
    double bus = 0;
};

using Statistics = std::map<std::string, std::uint64_t>;

class Workload {
public:
    Workload() = default;
    Workload(const Workload&) = delete;
    Workload& operator=(const Workload&) = delete;
    virtual ~Workload() = default;

    [[nodiscard]] virtual Volume volume() const = 0;

    /// Writes the input anew, so that no library gains from caches that a program would not have.
    virtual void write(int round) = 0;

    /// The part that is timed.
    virtual void call() = 0;

    /// Reads the whole result, and counts the wrong bytes.
    [[nodiscard]] virtual std::size_t check(int round) = 0;

    /// Counts of the last round that belong in the report. Every rank has the same names.
    [[nodiscard]] virtual Statistics statistics() const { return {}; }
};

/// Either may be null.
struct Libraries {
    Mpi* mpi = nullptr;
    Gpu* gpu = nullptr;
};

/// A collective or a ping-pong: faro's, or with `peer` that of the library it is measured against.
/// `size` is a multiple of size_unit().
[[nodiscard]] std::unique_ptr<Workload> make_collective(Communicator& comm, const Plan& plan,
                                                        std::size_t size, Libraries libraries,
                                                        bool peer);

[[nodiscard]] std::unique_ptr<Workload> make_shuffle(Communicator& comm, const Plan& plan,
                                                     std::size_t size);

/// The shuffle of a table, or with `peer` the copy that it is measured against.
[[nodiscard]] std::unique_ptr<Workload> make_table(Communicator& comm, const Plan& plan,
                                                   std::size_t size, Gpu* gpu, bool peer);

/// The smallest size that the benchmark can divide evenly.
[[nodiscard]] inline std::size_t size_unit(const Plan& plan, int ranks) {
    if (plan.benchmark.kind == Kind::shuffle) return plan.record_size;
    if (plan.benchmark.kind == Kind::table) return TableRow::bytes(plan.strings);
    const std::size_t element = plan.benchmark.kind == Kind::reduction ? sizeof(float) : 1;
    return plan.benchmark.has(Benchmark::divided) && plan.pattern != "sparse" ? element * ranks
                                                                              : element;
}

}  // namespace faro::perf
