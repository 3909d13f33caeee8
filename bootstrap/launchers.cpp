#include "bootstrap/launchers.hpp"

#include "bootstrap/launchers/launcher.hpp"
#include "bootstrap/store.hpp"
#include "lib/base/error.hpp"

namespace faro {
namespace {

std::unique_ptr<Bootstrap> join_by_hand(Settings& settings) {
    if (settings.store.empty() && !settings.rank && !settings.size) return nullptr;
    if (settings.store.empty() || !settings.rank || !settings.size) {
        const auto* missing = settings.rank ? "FARO_SIZE" : "FARO_RANK";
        fail(ErrorCode::invalid_argument,
             "{} is not set: joining by hand needs all of FARO_STORE, FARO_RANK and FARO_SIZE, and "
             "a launcher needs none",
             settings.store.empty() ? "FARO_STORE" : missing);
    }
    if (*settings.rank >= *settings.size) {
        fail(ErrorCode::invalid_argument,
             "FARO_RANK is {}, but must be below FARO_SIZE, which is {}", *settings.rank,
             *settings.size);
    }
    return join_store(settings.store, *settings.rank, *settings.size, settings);
}

/// The last resort, lest each rank of such a job take itself for the whole of it.
void refuse_unknown_launcher() {
    for (const auto* variable : {"PMI_RANK", "PMI_ID", "PALS_RANKID", "MV2_COMM_WORLD_RANK"}) {
        if (!environment(variable) || environment("PMI_SIZE") == "1") continue;
        fail(ErrorCode::unsupported,
             "{} is set, but its launcher offers neither PMI_FD nor PMIx; {}", variable,
             other_ways_in);
    }
}

}  // namespace

std::unique_ptr<Bootstrap> bootstrap_from_environment(Settings& settings) {
    // Launchers start each other, and the variables of the outer ones remain. Innermost first.
    for (const auto join : {join_by_hand, join_under_torchrun, join_through_mpi, join_through_pmi,
                            join_through_pmix, join_under_srun}) {
        if (auto bootstrap = join(settings)) return bootstrap;
    }
    refuse_unknown_launcher();
    return alone();
}

}  // namespace faro
