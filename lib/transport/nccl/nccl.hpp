// The interface to NCCL. NCCL is in a separate module, so that GPUs work without it.
#pragma once

#include "lib/device/device.hpp"

#include <array>

namespace faro {

/// One rank's non-blocking NCCL communicator. One thread at a time may call, with its GPU current.
class Nccl {
public:
    using Id = std::array<char, 128>;

    /// An operation and a type that NCCL has.
    struct Reduction {
        Reduce reduce = Reduce::sum;
        detail::NumberKind number = detail::NumberKind::unsigned_integer;
        std::size_t element_size = 1;
    };

    /// One call to NCCL. Only a reduction counts elements; the others count bytes.
    struct Step {
        enum Kind : std::uint8_t {
            send,
            recv,
            allgather,
            broadcast,
            allreduce,
            reduce,
            reduce_scatter
        };

        Kind kind;
        const void* from = nullptr;
        void* to = nullptr;
        std::size_t count = 0;
        /// The peer, or the root.
        int rank = 0;
        Reduction reduction{};
    };

    /// Call end() first.
    virtual ~Nccl() = default;

    /// Whether initialization, or the last launch, has finished. Throws after any failure.
    [[nodiscard]] virtual bool ready() = 0;

    /// Requires ready(). An NCCL thread then connects to the peers and queues the steps on `stream`
    /// as one group. They are queued once ready() is true again.
    virtual void launch(std::span<const Step> steps, Stream stream) = 0;

    /// Finishes pending sends or, with `abort`, makes the kernels return at once. Either way it may
    /// wait without limit for all work on the GPU, and for the host's other ranks.
    virtual void end(bool abort) noexcept = 0;
};

/// The NCCL module's entry.
struct NcclModule {
    /// As "2.28.9".
    std::string (*version)();
    /// One rank makes the id, and all ranks pass it to start().
    Nccl::Id (*make_id)();
    std::unique_ptr<Nccl> (*start)(const Nccl::Id& id, int rank, int size);
};

/// Throws `unsupported`, with the reason, if the module does not load.
[[nodiscard]] const NcclModule& nccl_module();

/// The GPU libraries and devices that this process can use. An absent library has no version.
struct GpuReport {
    bool has_cuda_module = false;
    std::string cuda_driver;
    std::string nccl;
    int devices = 0;
    std::string why_no_cuda;
    std::string why_no_nccl;
};

/// Loads both modules, but creates no context on any GPU.
[[nodiscard]] GpuReport probe_gpus();

}  // namespace faro
