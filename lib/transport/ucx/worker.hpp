// A UCX context and its one worker, configured for faro.
#pragma once

#include "lib/transport/ucx/address.hpp"

#include <ucp/api/ucp.h>

#include <memory>
#include <optional>
#include <string>

namespace faro::ucx {

/// Whether the UCX in use, which may be newer than our headers, is older than 1.`minor`.
[[nodiscard]] bool older_than(unsigned minor);

/// The user's UCX_TCP_TX_SEG_SIZE and UCX_TCP_RX_SEG_SIZE, or our own choice.
[[nodiscard]] Segments configured_segments();

struct WorkerConfig {
    bool with_tcp = true;
    bool with_rdma = false;
    Segments segments;
    /// With many, UCX prefers DC to RC. Two processes that choose differently cannot connect, so
    /// this must be the same on all.
    std::size_t expected_endpoints = 1;
    /// The most registered memory that UCX keeps cached. Empty for no limit.
    std::optional<std::size_t> cache_limit;
};

class Worker {
public:
    /// `devices` is a value for UCX_NET_DEVICES. Throws `unsupported` if UCX cannot use any.
    Worker(std::string devices, const WorkerConfig& wanted);

    [[nodiscard]] ucp_context_h context() const noexcept { return context_.get(); }
    [[nodiscard]] ucp_worker_h get() const noexcept { return worker_.get(); }
    [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
    [[nodiscard]] std::string address() const;
    [[nodiscard]] std::string describe() const;
    /// True only if the user's UCX_TLS has one of UCX's CUDA transports.
    [[nodiscard]] bool takes_gpu_memory() const noexcept;

    /// Throws unless `status` is UCS_OK.
    void check(ucs_status_t status) const;

private:
    std::string devices_;
    std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
    std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
    int descriptor_ = -1;
};

}  // namespace faro::ucx
