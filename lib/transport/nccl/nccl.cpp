#include "lib/transport/nccl/nccl.hpp"

#include "lib/base/error.hpp"
#include "lib/base/module.hpp"

namespace faro {

const NcclModule& nccl_module() {
    static const auto& module = *static_cast<const NcclModule*>(load_module("nccl"));
    return module;
}

GpuReport probe_gpus() {
    GpuReport report;
    try {
        report.cuda_driver = cuda_module().driver_version();
        report.has_cuda_module = true;
        report.devices = cuda_module().count();
    } catch (const Error& error) {
        report.why_no_cuda = error.what();
    }
    try {
        report.nccl = nccl_module().version();
    } catch (const Error& error) {
        report.why_no_nccl = error.what();
    }
    return report;
}

}  // namespace faro
