// The alltoallv and allgather benchmarks.
#include "perf/payload.hpp"
#include "perf/workload.hpp"

#include <algorithm>
#include <new>

namespace faro::perf {
namespace {

/// A buffer that holds one block for each rank, back to back.
class Blocks {
public:
    Blocks(std::vector<std::size_t> sizes, Communicator* allocator, Gpu* gpu)
        : counts(std::move(sizes)) {
        std::size_t total = 0;
        for (const auto count : counts) {
            offsets_.push_back(total);
            mpi.counts.push_back(static_cast<int>(count));
            mpi.offsets.push_back(static_cast<int>(total));
            total += count;
        }
        if (allocator != nullptr) {
            shared_ = allocator->allocate<std::byte>(total);
            all = shared_;
        } else {
            own_.reset(static_cast<std::byte*>(::operator new(total, page)));
            all = {own_.get(), total};
        }
        std::fill(all.begin(), all.end(), std::byte{});
        mpi.data = all.data();
        if (gpu == nullptr) return;
        gpu_memory_ = gpu->allocate(total);
        on_gpu = {gpu_memory_.get(), total};
        gpu->copy(on_gpu.data(), all.data(), total);
    }

    [[nodiscard]] std::span<std::byte> of(std::size_t rank) const {
        return all.subspan(offsets_[rank], counts[rank]);
    }

    std::vector<std::size_t> counts;
    std::span<std::byte> all;
    std::span<std::byte> on_gpu;
    MpiBlocks mpi;

private:
    static constexpr std::align_val_t page{4096};
    struct Free {
        void operator()(std::byte* memory) const { ::operator delete(memory, page); }
    };

    std::vector<std::size_t> offsets_;
    Buffer<std::byte> shared_;
    std::unique_ptr<std::byte, Free> own_;
    std::shared_ptr<std::byte> gpu_memory_;
};

/// How many bytes each rank sends to each.
struct Traffic {
    std::string_view pattern;
    std::size_t ranks;
    std::size_t block;

    [[nodiscard]] std::size_t between(std::size_t from, std::size_t to) const {
        if (pattern == "sparse") return to == (from + 1) % ranks ? block : 0;
        if (pattern != "skewed") return block;
        const std::size_t word = block % 8 == 0 ? 8 : 1;
        const std::size_t half = block / word / 2 * word;
        return to == 0 ? block + half : half + from % 3 * word;
    }

    [[nodiscard]] std::vector<std::size_t> from(std::size_t rank) const {
        std::vector<std::size_t> counts(ranks);
        for (std::size_t peer = 0; peer < ranks; ++peer) counts[peer] = between(rank, peer);
        return counts;
    }

    [[nodiscard]] std::vector<std::size_t> to(std::size_t rank) const {
        std::vector<std::size_t> counts(ranks);
        for (std::size_t peer = 0; peer < ranks; ++peer) counts[peer] = between(peer, rank);
        return counts;
    }
};

class Collective final : public Workload {
public:
    Collective(Communicator& comm, const Plan& plan, std::size_t size, Libraries libraries,
               bool peer)
        : comm_(comm),
          mpi_(peer ? libraries.mpi : nullptr),
          gpu_(libraries.gpu),
          peer_(peer),
          gather_(plan.benchmark == "allgather"),
          rank_(comm.rank()),
          traffic_{plan.pattern, static_cast<std::size_t>(comm.size()),
                   size / size_unit(plan, comm.size())},
          send_(gather_ ? std::vector{traffic_.block} : traffic_.from(rank_), allocator(plan),
                gpu_),
          recv_(traffic_.to(rank_), allocator(plan), gpu_) {}

    Volume volume() const override {
        std::size_t all = 0;
        std::size_t own = 0;
        for (std::size_t rank = 0; rank < traffic_.ranks; ++rank) {
            for (const auto count : traffic_.to(rank)) all += count;
            own += traffic_.between(rank, rank);
        }
        const auto ranks = static_cast<double>(traffic_.ranks);
        return {traffic_.block, static_cast<double>(all) / ranks,
                static_cast<double>(all - own) / ranks};
    }

    void write(int round) override {
        for (std::size_t peer = 0; peer < send_.counts.size(); ++peer) {
            fill(send_.of(peer), seed_of(rank_, peer, round));
        }
        if (gpu_ != nullptr) gpu_->copy(send_.on_gpu.data(), send_.all.data(), send_.all.size());
    }

    void call() override {
        if (gpu_ != nullptr) {
            call_on_gpu();
        } else if (mpi_ != nullptr && gather_) {
            mpi_->allgather(send_.mpi, recv_.mpi);
        } else if (mpi_ != nullptr) {
            mpi_->alltoallv(send_.mpi, recv_.mpi);
        } else if (gather_) {
            comm_.allgather(send_.all, recv_.all);
        } else {
            comm_.alltoallv(send_.all, send_.counts, recv_.all, recv_.counts);
        }
    }

    std::size_t check(int round) override {
        if (gpu_ != nullptr) gpu_->copy(recv_.all.data(), recv_.on_gpu.data(), recv_.all.size());
        std::size_t wrong = 0;
        for (std::size_t peer = 0; peer < traffic_.ranks; ++peer) {
            wrong += count_wrong(recv_.of(peer), seed_of(peer, gather_ ? 0 : rank_, round));
        }
        return wrong;
    }

private:
    void call_on_gpu() {
        const auto send = send_.on_gpu;
        const auto recv = recv_.on_gpu;
        if (peer_ && gather_) return gpu_->nccl_allgather(send.data(), recv.data(), send.size());
        if (peer_)
            return gpu_->nccl_alltoallv(send.data(), send_.counts, recv.data(), recv_.counts);
        if (gather_) {
            comm_.allgather(send, recv, gpu_->stream());
        } else {
            comm_.alltoallv(send, send_.counts, recv, recv_.counts, gpu_->stream());
        }
        comm_.synchronize(gpu_->stream());
    }

    [[nodiscard]] Communicator* allocator(const Plan& plan) const {
        return plan.shared_buffers && mpi_ == nullptr ? &comm_ : nullptr;
    }

    Communicator& comm_;
    Mpi* mpi_;
    Gpu* gpu_;
    bool peer_;
    bool gather_;
    std::size_t rank_;
    Traffic traffic_;
    Blocks send_;
    Blocks recv_;
};

}  // namespace

std::unique_ptr<Workload> make_collective(Communicator& comm, const Plan& plan, std::size_t size,
                                          Libraries libraries, bool peer) {
    return std::make_unique<Collective>(comm, plan, size, libraries, peer);
}

}  // namespace faro::perf
