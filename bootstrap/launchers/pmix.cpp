// Start-up under Open MPI's mpirun, `srun --mpi=pmix`, and other launchers that speak PMIx.
#include "bootstrap/launchers/launcher.hpp"
#include "bootstrap/launchers/mpi.hpp"
#include "bootstrap/launchers/pmix_module.hpp"
#include "bootstrap/startup_wait.hpp"
#include "lib/base/error.hpp"
#include "lib/base/module.hpp"
#include "lib/base/thread.hpp"

#include <mutex>

namespace faro {
namespace {

void check(const char* error) {
    if (error == nullptr) return;
    fail(ErrorCode::system, "cannot use the launcher's PMIx server ({}); {}", error, other_ways_in);
}

const PmixModule& load_pmix() {
    try {
        return *static_cast<const PmixModule*>(load_module("pmix"));
    } catch (const Error& error) {
        fail(error.code(), "the launcher speaks PMIx, but {}; build faro with libpmix, or {}",
             error.what(), other_ways_in);
    }
}

std::unique_ptr<Bootstrap> join_with_module(Settings& settings) {
    if (mpi_state() == MpiState::finalized) refuse_after_mpi_finalize();
    const auto& pmix = load_pmix();
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    let_open_mpi_connect_first();

    Seat seat{"PMIx"};
    int ranks_here = 0;
    const char* error = nullptr;
    // On a thread of ours, so that libpmix's own is born with signals blocked.
    start_thread("faro-pmix", [&] {
        error = pmix.connect(seat.rank, seat.size, ranks_here);
    }).join();
    check(error);
    // Open MPI starts a server of its own when it finds no launcher. There may yet be one.
    if (seat.size == 1) return nullptr;
    seat.one_host = ranks_here == seat.size;

    const auto broadcast = [&](std::string invitation) {
        check(pmix.begin_broadcast(invitation));
        StartupWait wait(settings, seat.rank);
        wait.expect("every rank of the launcher's job to call from_environment");
        for (bool done = false;; wait.sleep(1ms)) {
            check(pmix.test_broadcast(done, invitation));
            if (done) return invitation;
        }
    };
    return join_by_invitation(seat, {broadcast}, settings);
}

}  // namespace

std::unique_ptr<Bootstrap> join_through_pmix(Settings& settings) {
    const auto job = environment("PMIX_NAMESPACE").value_or("");
    if (environment("OMPI_COMM_WORLD_SIZE")) {
        const auto seat = Seat::read("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
        if (seat.size == 1) return alone();
        if (job.empty()) {
            fail(ErrorCode::unsupported,
                 "OMPI_COMM_WORLD_SIZE is set, but PMIX_NAMESPACE is not; {}", other_ways_in);
        }
        // Open MPI 4's job names have 16 bits to tell jobs apart. The directory has mpirun's pid.
        const auto server = environment("PMIX_SERVER_TMPDIR").value_or("");
        if (all_on_this_host(seat.size)) return join_on_this_host(seat, job + server, settings);
    } else if (!environment("PMIX_RANK") ||
               (job.starts_with("slurm.") && environment("SLURM_STEP_NUM_NODES") == "1")) {
        return nullptr;
    }
    return join_with_module(settings);
}

}  // namespace faro
