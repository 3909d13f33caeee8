#include "bootstrap/launchers.hpp"

#include "bootstrap/store.hpp"
#include "bootstrap/threads.hpp"
#include "lib/base/error.hpp"

namespace faro {

std::unique_ptr<Bootstrap> bootstrap_from_environment(Settings& settings) {
    if (!settings.store.empty() && settings.rank && settings.size) {
        return join_store(settings.store, *settings.rank, *settings.size, settings);
    }
    if (!settings.store.empty() || settings.rank || settings.size) {
        fail(ErrorCode::invalid_argument,
             "joining by hand needs all of FARO_STORE, FARO_RANK and FARO_SIZE");
    }
    return std::move(bootstraps_for_threads(1).front());
}

}  // namespace faro
