// Takes the place of peer_mpi.cpp in a build without MPI.
#include "lib/base/error.hpp"
#include "perf/peer_mpi.hpp"

namespace faro::perf {

Mpi& Mpi::start() {
    fail(ErrorCode::unsupported,
         "--compare-mpi needs a build with MPI; install one and configure with -Dmpi=enabled");
}

}  // namespace faro::perf
