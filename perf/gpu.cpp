// faro-perf must start where there is no CUDA, so it finds these functions through faro's modules.
#include "perf/gpu.hpp"

#include "lib/base/error.hpp"

#include <dlfcn.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member of that name.
#define FIND(module, name) decltype(&::name) name = find<decltype(&::name)>(module, #name)

namespace faro::perf {
namespace {

template <class Function>
Function find(const char* module, const char* name) {
    Dl_info faro{};
    dladdr(reinterpret_cast<void*>(&Communicator::for_threads), &faro);
    const auto file = std::filesystem::weakly_canonical(faro.dli_fname).parent_path() / "faro";
    void* handle = dlopen((file / module).c_str(), RTLD_NOW);
    void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
    if (function == nullptr) fail(ErrorCode::unsupported, "cannot use {}: {}", name, dlerror());
    return reinterpret_cast<Function>(function);
}

struct Cuda {
    /// The header overloads this one.
    using Malloc = cudaError_t (*)(void**, std::size_t);
    Malloc cudaMalloc = find<Malloc>("cuda.so", "cudaMalloc");
    FIND("cuda.so", cudaFree);
    FIND("cuda.so", cudaGetDeviceCount);
    FIND("cuda.so", cudaGetErrorString);
    FIND("cuda.so", cudaMemcpyAsync);
    FIND("cuda.so", cudaSetDevice);
    FIND("cuda.so", cudaStreamCreateWithFlags);
    FIND("cuda.so", cudaStreamSynchronize);
};

struct Nccl {
    FIND("nccl.so", ncclAllGather);
    FIND("nccl.so", ncclCommDestroy);
    FIND("nccl.so", ncclCommInitRankConfig);
    FIND("nccl.so", ncclGetErrorString);
    FIND("nccl.so", ncclGetLastError);
    FIND("nccl.so", ncclGetUniqueId);
    FIND("nccl.so", ncclGetVersion);
    FIND("nccl.so", ncclGroupEnd);
    FIND("nccl.so", ncclGroupStart);
    FIND("nccl.so", ncclRecv);
    FIND("nccl.so", ncclSend);
    ncclComm_t comm = nullptr;
};

int rank_in_host(Communicator& comm) {
    using Name = std::array<char, 256>;
    std::array<Name, 1> own{};
    gethostname(own[0].data(), own[0].size() - 1);
    std::vector<Name> all(comm.size());
    comm.allgather(own, all);
    return static_cast<int>(std::count(all.begin(), all.begin() + comm.rank(), own[0]));
}

class CudaGpu final : public Gpu {
public:
    CudaGpu(Communicator& comm, bool with_nccl) {
        int gpus = 0;
        if (const auto result = cuda_.cudaGetDeviceCount(&gpus); result != cudaSuccess) {
            fail(ErrorCode::unsupported, "--memory cuda needs a GPU and its driver: {}",
                 cuda_.cudaGetErrorString(result));
        }
        check(cuda_.cudaSetDevice(rank_in_host(comm) % gpus));
        check(cuda_.cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
        // The first call makes faro choose its route, for the heading.
        comm.broadcast(std::span<std::byte>(), 0, Stream{stream_});
        if (!with_nccl) return;
        nccl_.emplace();
        std::array<ncclUniqueId, 1> id{};
        if (comm.rank() == 0) check(nccl_->ncclGetUniqueId(id.data()));
        comm.broadcast(id, 0);
        check(
            nccl_->ncclCommInitRankConfig(&nccl_->comm, comm.size(), id[0], comm.rank(), nullptr));
    }

    void finalize() override {
        if (nccl_) check(nccl_->ncclCommDestroy(nccl_->comm));
    }

    Stream stream() const override { return {stream_}; }

    std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
        void* memory = nullptr;
        check(cuda_.cudaMalloc(&memory, bytes));
        return {static_cast<std::byte*>(memory), cuda_.cudaFree};
    }

    std::string nccl_name() const override {
        int number = 0;
        check(nccl_->ncclGetVersion(&number));
        return fmt::format("NCCL {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
    }

    void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
        if (bytes > 0) check(cuda_.cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
        check(cuda_.cudaStreamSynchronize(stream_));
    }

    void nccl_alltoallv(const std::byte* send, Counts send_counts, std::byte* recv,
                        Counts recv_counts) override {
        check(nccl_->ncclGroupStart());
        for (int peer = 0; peer < static_cast<int>(send_counts.size()); ++peer) {
            const auto out = send_counts[peer];
            const auto in = recv_counts[peer];
            if (out > 0) check(nccl_->ncclSend(send, out, ncclUint8, peer, nccl_->comm, stream_));
            if (in > 0) check(nccl_->ncclRecv(recv, in, ncclUint8, peer, nccl_->comm, stream_));
            send += out;
            recv += in;
        }
        check(nccl_->ncclGroupEnd());
        check(cuda_.cudaStreamSynchronize(stream_));
    }

    void nccl_allgather(const std::byte* send, std::byte* recv, std::size_t bytes) override {
        check(nccl_->ncclAllGather(send, recv, bytes, ncclUint8, nccl_->comm, stream_));
        check(cuda_.cudaStreamSynchronize(stream_));
    }

private:
    void check(cudaError_t result) const {
        if (result == cudaSuccess) return;
        fail(ErrorCode::system, "CUDA failed: {}", cuda_.cudaGetErrorString(result));
    }

    void check(ncclResult_t result) const {
        if (result == ncclSuccess) return;
        fail(ErrorCode::system, "plain NCCL, which needs a GPU for each rank, failed: {}. {}",
             nccl_->ncclGetErrorString(result), nccl_->ncclGetLastError(nullptr));
    }

    Cuda cuda_;
    std::optional<Nccl> nccl_;
    cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Gpu> Gpu::start(Communicator& comm, bool with_nccl) {
    return std::make_unique<CudaGpu>(comm, with_nccl);
}

}  // namespace faro::perf
