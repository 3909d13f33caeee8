// The GPU of --memory cuda, and the plain NCCL that --compare-nccl measures faro against.
#pragma once

#include <faro/communicator.hpp>

#include "perf/plan.hpp"

#include <memory>

namespace faro::perf {

class Gpu {
public:
    /// Collective. The ranks of a host take its GPUs in turn.
    [[nodiscard]] static std::unique_ptr<Gpu> start(Communicator& comm, const Plan& plan);

    virtual ~Gpu() = default;

    /// Not a destructor's job: a rank that has failed would wait in it for the others.
    virtual void finalize() = 0;

    [[nodiscard]] virtual int ordinal() const = 0;
    [[nodiscard]] virtual Stream stream() const = 0;
    [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
    [[nodiscard]] virtual std::string nccl_name() const = 0;

    /// Waits for every stream of this process.
    virtual void wait_until_idle() = 0;

    /// These return when the GPU has finished. Blocks lie back to back.
    virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
    virtual void nccl_alltoallv(const std::byte* send, Counts send_counts, std::byte* recv,
                                Counts recv_counts) = 0;
    virtual void nccl_allgather(const std::byte* send, std::byte* recv, std::size_t bytes) = 0;
};

}  // namespace faro::perf
