#include "perf/plan.hpp"

#include "lib/base/error.hpp"
#include "lib/base/units.hpp"

#include <unistd.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cmath>

namespace faro::perf {
namespace {

constexpr int most_rounds = 10'000'000;

CLI::Option* add_size(CLI::App& command, const std::string& names, std::size_t& size,
                      const std::string& meaning) {
    const auto parse = [&size, names](const std::string& text) {
        size = parse_bytes(text).value_or(0);
        if (size == 0) {
            fail(ErrorCode::invalid_argument,
                 "{} is \"{}\", but must be a size above zero, such as 8, 16K or 1.5GiB",
                 names.substr(0, names.find(',')), text);
        }
    };
    return command.add_option_function<std::string>(names, parse, meaning)->type_name("SIZE");
}

// The names are those of nccl-tests.
void add_common_options(CLI::App& command, Plan& plan) {
    command.option_defaults()->take_last();
    add_size(command, "-b,--minbytes", plan.smallest, "The first size, for all peers together [8]");
    add_size(command, "-e,--maxbytes", plan.largest, "The last size [64M]");
    command.add_option("-f,--stepfactor", plan.factor, "The factor between sizes [2]");
    command.add_option("-n,--iters", plan.rounds, "Timed rounds [1000, fewer for large sizes]")
        ->check(CLI::Range(1, most_rounds));
    command.add_option("-w,--warmup_iters", plan.warmup, "Untimed rounds [3]")
        ->check(CLI::Range(0, most_rounds));
    command
        .add_option_function<int>(
            "-c,--check", [&](int value) { plan.check = value > 0; },
            "0 leaves the results unchecked [1]")
        ->check(CLI::Range(0, most_rounds));
    command.add_flag("--json", plan.json, "Print one JSON object in place of the table");
}

void add_benchmark(CLI::App& app, const Benchmark& benchmark, Plan& plan) {
    auto& command = *app.add_subcommand(benchmark.name, benchmark.summary);
    command.callback([&] { plan.benchmark = benchmark; });
    add_common_options(command, plan);
    if (benchmark.has(Benchmark::on_gpus)) {
        command.add_option("--memory", plan.memory, "Where the buffers are [host]")
            ->transform(CLI::IsMember({"host", "cuda"}, CLI::ignore_case));
    }
    if (benchmark.kind == Kind::shuffle) {
        add_size(command, "--record-size", plan.record_size, "The size of a record [256]");
    }
    if (benchmark.kind == Kind::table) {
        command.add_flag("--strings", plan.strings, "Add a column of short strings, and nulls");
        command.add_flag("--compare-copy", plan.compare_copy,
                         "Time a copy of as many bytes within the GPU too; needs --memory cuda");
    }
    if (benchmark.kind == Kind::shuffle || benchmark.kind == Kind::table) {
        command.add_option("--partitions-per-rank", plan.partitions_per_rank, "[4]")
            ->check(CLI::Range(1, 1'000'000));
        return;
    }
    command.add_flag("--shared-buffers", plan.shared_buffers,
                     "Take faro's buffers from Communicator::allocate");
    command.add_flag("--compare-mpi", plan.compare_mpi, "Time MPI's own call too; needs mpirun");
    if (benchmark.has(Benchmark::against_nccl)) {
        command.add_flag("--compare-nccl", plan.compare_nccl,
                         "Time plain NCCL too; needs --memory cuda");
    }
    if (benchmark.collective == Collective::alltoallv) {
        command
            .add_option("--pattern", plan.pattern,
                        "skewed: rank 0 gets triple blocks; sparse: all goes to the next rank")
            ->transform(CLI::IsMember({"uniform", "skewed", "sparse"}, CLI::ignore_case));
    }
}

void validate(const Plan& plan) {
    constexpr auto bad = ErrorCode::invalid_argument;
    if (plan.smallest > plan.largest) {
        fail(bad, "-b is {}, more than -e, which is {}", format_bytes(plan.smallest),
             format_bytes(plan.largest));
    }
    if (!std::isfinite(plan.factor) || plan.factor < 1.01) {
        fail(bad, "-f is {}, but must be 1.01 or more", plan.factor);
    }
    const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    if (const auto size = std::max(plan.largest, plan.record_size); size > memory / 2) {
        fail(bad, "two buffers of {} do not fit this host's {}; ask for smaller sizes",
             format_bytes(size), format_bytes(memory));
    }
    if ((plan.compare_nccl || plan.compare_copy) && plan.memory == "host") {
        fail(bad, "--compare-{} needs --memory cuda", plan.compare_nccl ? "nccl" : "copy");
    }
    if (plan.strings && plan.largest > 8 * GiB) {
        fail(bad, "--strings takes sizes up to 8 GiB, since its offsets have 32 bits; lower -e");
    }
    if (plan.memory == "cuda" && (plan.compare_mpi || plan.shared_buffers)) {
        fail(bad, "{} is for host memory, not --memory cuda",
             plan.compare_mpi ? "--compare-mpi" : "--shared-buffers");
    }
    if (plan.compare_mpi && plan.largest > GiB) {
        fail(bad, "--compare-mpi takes sizes up to 1 GiB, since MPI counts in int; lower -e");
    }
}

}  // namespace

std::optional<Plan> Plan::parse(int argc, char** argv) {
    Plan plan;
    CLI::App app("Times faro's calls, under any launcher or alone.", "faro-perf");
    app.require_subcommand(0, 1);
    app.set_version_flag("--version", "faro-perf " FARO_VERSION);
    app.footer("Example: faro run -n 4 faro-perf alltoallv -b 1K -e 16M -f 4");
    for (const auto& benchmark : benchmarks) add_benchmark(app, benchmark, plan);
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& error) {
        fail(ErrorCode::invalid_argument, "{}; see faro-perf --help", error.what());
    }
    if (app.get_subcommands().empty()) {
        fail(ErrorCode::invalid_argument,
             "name a benchmark, such as allreduce; see faro-perf --help");
    }
    const CLI::App& command = *app.get_subcommands().front();
    if (command.count("-e") == 0) plan.largest = std::max(plan.largest, plan.smallest);
    if (command.count("-b") == 0) plan.smallest = std::min(plan.largest, plan.smallest);
    validate(plan);
    return plan;
}

std::vector<std::size_t> Plan::sizes(std::size_t unit) const {
    if (benchmark.kind == Kind::barrier) return {0};
    std::vector<std::size_t> all;
    auto size = static_cast<double>(smallest);
    while (size <= static_cast<double>(largest)) {
        const auto whole = std::max<std::size_t>(static_cast<std::size_t>(size) / unit, 1) * unit;
        if (all.empty() || whole > all.back()) all.push_back(whole);
        size *= factor;
    }
    return all;
}

int Plan::rounds_at(std::size_t size) const {
    const auto fitting = 64 * MiB / std::max<std::size_t>(size, 1);
    return rounds.value_or(static_cast<int>(std::clamp<std::size_t>(fitting, 7, 1000)));
}

}  // namespace faro::perf
