// What faro needs of NCCL. It has a module of its own, so that GPUs work without it.
#pragma once

#include "lib/device/device.hpp"

#include <array>

namespace faro {

/// One rank's non-blocking NCCL communicator. One thread at a time may call, with its GPU current.
class Nccl {
public:
    using Id = std::array<char, 128>;

    /// One call to NCCL. Only an allreduce counts elements; the others count bytes.
    struct Step {
        enum Kind : std::uint8_t { send, recv, allgather, broadcast, allreduce };

        Kind kind;
        const void* from = nullptr;
        void* to = nullptr;
        std::size_t count = 0;
        /// The peer, or the root.
        int rank = 0;
        Reduce reduce = Reduce::sum;
        detail::NumberKind number = detail::NumberKind::unsigned_integer;
        std::size_t element_size = 1;
    };

    /// Only after end().
    virtual ~Nccl() = default;

    /// Whether the start, or the last launch, is through. Throws once anything has failed.
    [[nodiscard]] virtual bool ready() = 0;

    /// Only when ready(). One of NCCL's threads then connects to the peers and puts the steps on
    /// `stream`, as one group. They are there when it is ready() again.
    virtual void launch(std::span<const Step> steps, Stream stream) = 0;

    /// Sends what is left to send or, with `abort`, makes its kernels return at once. Either way it
    /// may wait without a bound: for all work on the GPU, and for the host's other ranks.
    virtual void end(bool abort) noexcept = 0;
};

/// The NCCL module's entry.
struct NcclModule {
    /// As "2.28.9".
    std::string (*version)();
    /// For one rank to make, and all to start with.
    Nccl::Id (*make_id)();
    std::unique_ptr<Nccl> (*start)(const Nccl::Id& id, int rank, int size);
};

/// Throws `unsupported`, with the reason, if the module does not load.
[[nodiscard]] const NcclModule& nccl_module();

/// What this process can use. A version is empty if its library is absent.
struct GpuReport {
    std::string cuda_runtime;
    std::string cuda_driver;
    std::string nccl;
    int devices = 0;
    std::string why_no_cuda;
    std::string why_no_nccl;
};

/// Loads both modules, but creates no context on any GPU.
[[nodiscard]] GpuReport probe_gpus();

}  // namespace faro
