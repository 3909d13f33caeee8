// faro-perf must start where there is no CUDA, so it looks these functions up when it needs them.
#include "perf/gpu.hpp"

#include "lib/base/error.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

// cuda.h maps some names to versions such as cuMemAlloc_v2, so `name` is expanded before it is
// quoted.
#define QUOTED(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member of that name.
#define FIND(name) decltype(&::name) name = find<decltype(&::name)>(library, QUOTED(name))

namespace faro::perf {
namespace {

void* open_library(const std::string& file, const char* need) {
    void* library = dlopen(file.c_str(), RTLD_NOW);
    if (library == nullptr) fail(ErrorCode::unsupported, "{}: {}", need, dlerror());
    return library;
}

template <class Function>
Function find(void* library, const char* name) {
    void* function = dlsym(library, name);
    if (function == nullptr) fail(ErrorCode::unsupported, "cannot use {}: {}", name, dlerror());
    return reinterpret_cast<Function>(function);
}

/// Plain NCCL is found through faro's module, so that both use the same library.
std::string nccl_module_file() {
    Dl_info faro{};
    dladdr(reinterpret_cast<void*>(&Communicator::for_threads), &faro);
    return std::filesystem::weakly_canonical(faro.dli_fname).parent_path() / "faro/nccl.so";
}

constexpr const char* driver_needed = "--memory cuda needs a GPU and its driver";

struct Cuda {
    void* library = open_library("libcuda.so.1", driver_needed);
    FIND(cuCtxSetCurrent);
    FIND(cuCtxSynchronize);
    FIND(cuDeviceGet);
    FIND(cuDeviceGetCount);
    FIND(cuDevicePrimaryCtxRetain);
    FIND(cuGetErrorString);
    FIND(cuInit);
    FIND(cuMemAlloc);
    FIND(cuMemFree);
    FIND(cuMemcpyAsync);
    FIND(cuStreamCreate);
    FIND(cuStreamSynchronize);
};

CUdeviceptr address_of(const std::byte* memory) {
    return reinterpret_cast<CUdeviceptr>(memory);
}

struct Nccl {
    void* library = open_library(nccl_module_file(), "--compare-nccl needs NCCL");
    FIND(ncclAllGather);
    FIND(ncclCommDestroy);
    FIND(ncclCommInitRankConfig);
    FIND(ncclGetErrorString);
    FIND(ncclGetLastError);
    FIND(ncclGetUniqueId);
    FIND(ncclGetVersion);
    FIND(ncclGroupEnd);
    FIND(ncclGroupStart);
    FIND(ncclRecv);
    FIND(ncclSend);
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
    CudaGpu(Communicator& comm, const Plan& plan) {
        if (const auto result = cuda_.cuInit(0); result != CUDA_SUCCESS) {
            fail(ErrorCode::unsupported, "{}: {}", driver_needed, text_of(result));
        }
        int gpus = 0;
        check(cuda_.cuDeviceGetCount(&gpus));
        if (gpus == 0) fail(ErrorCode::unsupported, "{}: no GPU is visible", driver_needed);
        ordinal_ = rank_in_host(comm) % gpus;
        CUdevice device = 0;
        CUcontext context = nullptr;
        check(cuda_.cuDeviceGet(&device, ordinal_));
        check(cuda_.cuDevicePrimaryCtxRetain(&context, device));
        check(cuda_.cuCtxSetCurrent(context));
        check(cuda_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
        // A shuffle has no use for the collectives' route, and choosing it may start NCCL.
        if (plan.benchmark.kind == Kind::table) return;
        // The first call makes faro choose its route, for the heading.
        comm.broadcast(std::span<std::byte>(), 0, Stream{stream_});
        if (!plan.compare_nccl) return;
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

    int ordinal() const override { return ordinal_; }
    Stream stream() const override { return {stream_}; }

    std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
        CUdeviceptr address = 0;
        check(cuda_.cuMemAlloc(&address, std::max<std::size_t>(bytes, 1)));
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return {reinterpret_cast<std::byte*>(address),
                [release = cuda_.cuMemFree](std::byte* memory) { release(address_of(memory)); }};
    }

    std::string nccl_name() const override {
        int number = 0;
        check(nccl_->ncclGetVersion(&number));
        return fmt::format("NCCL {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
    }

    void wait_until_idle() override { check(cuda_.cuCtxSynchronize()); }

    void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
        if (bytes > 0) check(cuda_.cuMemcpyAsync(address_of(to), address_of(from), bytes, stream_));
        check(cuda_.cuStreamSynchronize(stream_));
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
        check(cuda_.cuStreamSynchronize(stream_));
    }

    void nccl_allgather(const std::byte* send, std::byte* recv, std::size_t bytes) override {
        check(nccl_->ncclAllGather(send, recv, bytes, ncclUint8, nccl_->comm, stream_));
        check(cuda_.cuStreamSynchronize(stream_));
    }

private:
    [[nodiscard]] const char* text_of(CUresult result) const {
        const char* text = nullptr;
        cuda_.cuGetErrorString(result, &text);
        return text != nullptr ? text : "an unknown error";
    }

    void check(CUresult result) const {
        if (result != CUDA_SUCCESS) fail(ErrorCode::system, "CUDA failed: {}", text_of(result));
    }

    void check(ncclResult_t result) const {
        if (result == ncclSuccess) return;
        fail(ErrorCode::system, "plain NCCL, which needs a GPU for each rank, failed: {}. {}",
             nccl_->ncclGetErrorString(result), nccl_->ncclGetLastError(nullptr));
    }

    Cuda cuda_;
    std::optional<Nccl> nccl_;
    int ordinal_ = 0;
    CUstream stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Gpu> Gpu::start(Communicator& comm, const Plan& plan) {
    return std::make_unique<CudaGpu>(comm, plan);
}

}  // namespace faro::perf
