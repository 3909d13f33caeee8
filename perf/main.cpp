// faro-perf: benchmarks with the flags and columns of nccl-tests.
#include <faro/faro.hpp>

#include "perf/measure.hpp"
#include "perf/report.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <new>

namespace faro::perf {
namespace {

constexpr int failure = 1;
constexpr int misuse = 2;

int complain(int status, const char* what) {
    std::fprintf(stderr, "faro-perf: %s\n", what);
    return status;
}

int run(const Plan& plan, Mpi* mpi) {
    auto comm = mpi != nullptr ? mpi->join() : Communicator::from_environment();
    if (plan.benchmark.kind == Kind::pingpong && comm.size() == 1) {
        return complain(misuse,
                        "pingpong needs two ranks, as in `faro run -n 2 faro-perf pingpong`");
    }
    const auto gpu = plan.memory == "cuda" ? Gpu::start(comm, plan) : nullptr;
    const Heading heading{plan, comm.size(), comm.describe(),
                          mpi != nullptr      ? mpi->name()
                          : plan.compare_nccl ? gpu->nccl_name()
                          : plan.compare_copy ? "a copy within the GPU"
                                              : ""};
    const bool speaker = comm.rank() == 0;
    if (speaker && !plan.json) print_heading(heading);

    std::vector<Row> rows;
    std::uint64_t wrong = 0;
    for (const auto size : plan.sizes(size_unit(plan, comm.size()))) {
        const Row& row = rows.emplace_back(measure(comm, {mpi, gpu.get()}, plan, size));
        wrong += row.faro.wrong + row.peer.value_or(Timing{}).wrong;
        if (speaker && !plan.json) print_row(plan, row);
    }
    if (speaker && plan.json) print_json(heading, rows);
    if (speaker && wrong > 0) {
        complain(failure, fmt::format("{} of the bytes received were wrong", wrong).c_str());
    }
    // A launcher ends the job at the first failing exit, which must not cut the report short.
    comm.barrier();
    if (gpu) gpu->finalize();
    return wrong > 0 ? failure : 0;
}

}  // namespace
}  // namespace faro::perf

int main(int argc, char** argv) {
    using namespace faro::perf;
    try {
        const auto plan = Plan::parse(argc, argv);
        if (!plan) return 0;
        Mpi* mpi = plan->compare_mpi ? &Mpi::start() : nullptr;
        const int status = run(*plan, mpi);
        if (mpi != nullptr) mpi->finalize();
        return status;
    } catch (const faro::Error& error) {
        return complain(error.code() == faro::ErrorCode::invalid_argument ? misuse : failure,
                        error.what());
    } catch (const std::bad_alloc&) {
        return complain(failure, "out of memory; lower -e");
    } catch (const std::exception& error) {
        return complain(failure, error.what());
    }
}
