// Start-up under a plain srun, which tells each rank its number and the hosts, and no more.
#include "bootstrap/launchers/launcher.hpp"
#include "lib/base/error.hpp"
#include "lib/base/units.hpp"

namespace faro {
namespace {

constexpr std::string_view plain_srun = "srun without --mpi=pmix";

/// Below the ports that the kernel hands out.
constexpr int first_port = 20000;
constexpr int port_count = 12000;

/// "rack1n07" for "rack[1-2]n[07-09,12],login".
std::string first_host(std::string_view hosts) {
    std::string host;
    while (!hosts.empty() && hosts.front() != ',') {
        if (hosts.front() == '[') {
            host += hosts.substr(1, hosts.find_first_of("-,]") - 1);
            hosts.remove_prefix(std::min(hosts.find(']'), hosts.size() - 1));
        } else {
            host += hosts.front();
        }
        hosts.remove_prefix(1);
    }
    return host;
}

/// Jobs and steps that run side by side have near numbers, which this keeps apart.
std::uint16_t port_of(std::int64_t job, std::int64_t step) {
    constexpr int steps_between_jobs = 101;
    return static_cast<std::uint16_t>(first_port + (job * steps_between_jobs + step) % port_count);
}

}  // namespace

std::unique_ptr<Bootstrap> join_under_srun(Settings& settings) {
    // A batch script has SLURM_PROCID but no step, and salloc's shell a step numbered near 2^32.
    const int step = parse_int(environment("SLURM_STEP_ID").value_or("")).value_or(-1);
    if (step < 0) return nullptr;
    const auto seat =
        Seat::read(plain_srun, "SLURM_PROCID",
                   environment("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS");
    if (seat.size == 1) return alone();

    const int job = launcher_number(plain_srun, "SLURM_JOB_ID", 0);
    const auto hosts = environment("SLURM_STEP_NODELIST");
    if (!hosts) {
        fail(ErrorCode::invalid_argument,
             "SLURM_STEP_NODELIST is not set, but srun always sets it");
    }
    const auto host = first_host(*hosts);
    const auto name = fmt::format("slurm {}.{}", job, step);
    if (host == *hosts) return join_on_this_host(seat, name, settings);
    return join_at_agreed_place(seat, {host, port_of(job, step)}, name, settings);
}

}  // namespace faro
