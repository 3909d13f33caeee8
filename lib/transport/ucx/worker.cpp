#include "lib/transport/ucx/worker.hpp"

#include <faro/arguments.hpp>

#include "lib/base/error.hpp"
#include "lib/base/settings.hpp"
#include "lib/transport/ucx/log_capture.hpp"

#include <ucs/sys/string.h>

#include <algorithm>
#include <array>
#include <optional>

namespace faro::ucx {
namespace {

/// Each frame costs a system call. UCX's default of 8 KiB is three times slower than 64 KiB. This
/// size measured up to a quarter faster again, and 1 MiB no faster.
constexpr std::size_t tcp_segment = 256 * KiB;

// UCX reads a TCP setting from UCX_TCP_NAME, or failing that from UCX_NAME.
std::optional<std::string> tcp_variable(const std::string& name) {
    const auto value = environment("UCX_TCP_" + name);
    return value ? value : environment("UCX_" + name);
}

std::optional<std::size_t> segment_variable(const std::string& name) {
    const auto text = tcp_variable(name);
    if (!text) return std::nullopt;
    std::size_t bytes = 0;
    if (ucs_str_to_memunits(text->c_str(), &bytes) != UCS_OK || bytes < KiB || bytes > GiB) {
        fail(ErrorCode::invalid_argument,
             "UCX_TCP_{} is \"{}\", but must be a size from 1k to 1g, such as 64k", name, *text);
    }
    return bytes;
}

// A setting that this UCX does not know is one that it does not need, so statuses are ignored.
void configure_tcp(ucp_config_t* config, Segments segments) {
    const std::string prefix = older_than(17) ? "" : "TCP_";
    const auto set = [&](const std::string& name, const std::string& value) {
        ucp_config_modify(config, (prefix + name).c_str(), value.c_str());
    };
    // Set even if the user chose them, so that no ucx.conf can contradict the published address.
    set("TX_SEG_SIZE", std::to_string(segments.send));
    set("RX_SEG_SIZE", std::to_string(segments.receive));
    // A put lands at whatever address it carries, even after its endpoint was closed.
    set("PUT_ENABLE", "n");
    // Otherwise connecting to a host that is down blocks for minutes.
    if (!tcp_variable("CONN_NB")) set("CONN_NB", "y");
    // Newer versions skip a bridge even when it is named, but it may be the only interface.
    if (!tcp_variable("BRIDGE_ENABLE")) set("BRIDGE_ENABLE", "y");
}

}  // namespace

bool older_than(unsigned minor) {
    std::array<unsigned, 3> version{};
    ucp_get_version(version.data(), &version[1], &version[2]);
    return version < std::array{1U, minor, 0U};
}

Segments configured_segments() {
    const auto send = segment_variable("TX_SEG_SIZE");
    const auto receive =
        segment_variable("RX_SEG_SIZE").value_or(std::max(tcp_segment, send.value_or(0)));
    return {send.value_or(std::min(tcp_segment, receive)), receive};
}

Worker::Worker(std::string devices, const WorkerConfig& wanted) : devices_(std::move(devices)) {
    const LogCapture capture;
    ucp_config_t* config = nullptr;
    check(ucp_config_read(nullptr, nullptr, &config));
    const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> owner(config,
                                                                             ucp_config_release);
    check(ucp_config_modify(config, "NET_DEVICES", devices_.c_str()));
    // UCX's shared memory cannot report a lost peer, so it would be set up and never used. Its
    // GPU transports would register every buffer with the GPU, which slows jobs that have none.
    if (!environment("UCX_TLS")) {
        const std::string unwanted =
            wanted.with_tcp ? "^sm,self,cuda,rocm" : "^sm,self,cuda,rocm,tcp";
        check(ucp_config_modify(config, "TLS", unwanted.c_str()));
    }
    configure_tcp(config, wanted.segments);
    if (wanted.with_rdma) {
        // Eager data is then copied, and so never needs a registration that could fail.
        check(ucp_config_modify(config, "ZCOPY_THRESH", "inf"));
        // UCX 1.13 fails an assertion when this timeout ends a connection that has had no answer.
        // faro notices silence by itself.
        if (older_than(14)) check(ucp_config_modify(config, "UD_TIMEOUT", "1e7s"));
    }
    if (wanted.cache_limit) {
        check(ucp_config_modify(config, "RCACHE_MAX_SIZE",
                                std::to_string(*wanted.cache_limit).c_str()));
    }

    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    features.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
    // Without this, ucp_mem_map() gives too few access rights, and a rendezvous registers again.
    if (wanted.with_rdma) features.features |= UCP_FEATURE_RMA;
    features.estimated_num_eps = wanted.expected_endpoints;
    ucp_context_h context = nullptr;
    check(ucp_init(&features, config, &context));
    context_.reset(context);

    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &threading, &worker));
    worker_.reset(worker);
    check(ucp_worker_get_efd(worker, &descriptor_));
}

std::string Worker::address() const {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(get(), &attributes));
    std::string address(reinterpret_cast<const char*>(attributes.address),
                        attributes.address_length);
    ucp_worker_release_address(get(), attributes.address);
    return address;
}

std::string Worker::describe() const {
    return fmt::format("UCX {} on {}", ucp_get_version_string(), devices_);
}

bool Worker::takes_gpu_memory() const noexcept {
    ucp_context_attr_t attributes{};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    // Older versions need the GPU to be current on every thread that polls.
    return ucp_context_query(context(), &attributes) == UCS_OK &&
           (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0 && !older_than(19);
}

void Worker::check(ucs_status_t status) const {
    if (status == UCS_OK) return;
    fail(ErrorCode::unsupported,
         "UCX cannot start on {}: {}; check `ucx_info -d` and the UCX_ variables", devices_,
         LogCapture::explain(status));
}

}  // namespace faro::ucx
