// Takes the place of gpu.cpp in a build without CUDA.
#include "lib/base/error.hpp"
#include "perf/gpu.hpp"

namespace faro::perf {

std::unique_ptr<Gpu> Gpu::start(Communicator& /*comm*/, const Plan& /*plan*/) {
    fail(ErrorCode::unsupported,
         "--memory cuda needs a build with CUDA and NCCL; install them and configure again");
}

}  // namespace faro::perf
