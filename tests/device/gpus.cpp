#include "tests/device/gpus.hpp"

#include "lib/transport/nccl/nccl.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <mutex>

namespace faro::test {
namespace {

void* load(std::string_view path) {
    void* library = dlopen(beside_test(path).c_str(), RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return library;
}

struct Hardware {
    int gpus = 0;
    std::array<char, 512> why_no_cuda{};
    std::array<char, 512> why_no_nccl{};
};

const Hardware& hardware() {
    static const Hardware found = [] {
        const Shared<Hardware> shared;
        run_processes({.size = 1}, [&](Process& /*self*/) {
            const auto report = probe_gpus();
            shared->gpus = report.devices;
            report.why_no_cuda.copy(shared->why_no_cuda.data(), shared->why_no_cuda.size() - 1);
            report.why_no_nccl.copy(shared->why_no_nccl.data(), shared->why_no_nccl.size() - 1);
        });
        return *shared;
    }();
    return found;
}

/// Rank 0 is not on GPU 0, where a thread is that has not chosen.
int gpu_for(const Rig& rig, int rank, int gpus) {
    return (rig.nccl ? rank + 1 : 1) % gpus;
}

std::optional<std::string> why_not(const Rig& rig) {
    if (!rig.hardware) return std::nullopt;
    if (auto why = why_no_hardware(rig.nccl)) return why;
    if (rig.nccl && rig.job.wiring == Wiring::threads && hardware().gpus < rig.job.size) {
        return "threads share NCCL_HOSTID, so each needs a GPU of its own";
    }
    return std::nullopt;
}

}  // namespace

void* find_in_cuda(const char* name) {
    // The double, if it has been loaded.
    const auto runtime = fmt::format("libcudart.so.{}", CUDART_VERSION / 1000);
    void* library = dlopen(runtime.c_str(), RTLD_NOW);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr) throw std::runtime_error(dlerror());
    return function;
}

std::string beside_test(std::string_view path) {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path() / path;
}

void use_doubles() {
    // Thread ranks call at once, and ThreadSanitizer cannot see the loader's own lock.
    static std::mutex loading;
    const std::lock_guard lock(loading);
    for (const auto* name : {"cudart", "cuda", "nccl", "faro-kernels"})
        load(fmt::format("device/doubles/lib{}.so", name));
}

std::optional<std::string> why_no_hardware(bool nccl) {
    if (hardware().gpus == 0) return hardware().why_no_cuda.data();
    if (nccl && hardware().why_no_nccl[0] != '\0') return hardware().why_no_nccl.data();
    return std::nullopt;
}

std::ostream& operator<<(std::ostream& stream, const Rig& rig) {
    return stream << (rig.hardware ? "hardware_" : "doubles_") << (rig.nccl ? "nccl_" : "staged_")
                  << rig.job;
}

std::vector<Rig> rigs(const std::vector<Wiring>& wirings, const std::vector<int>& sizes) {
    std::vector<Rig> all;
    for (const auto& job : jobs(wirings, sizes)) {
        for (const bool nccl : {false, true}) {
            all.push_back({false, nccl, job});
            // Test hosts hide the loopback device that NCCL is told to use.
            if (!job.on_hosts()) all.push_back({true, nccl, job});
        }
    }
    return all;
}

std::vector<Rig> without_nccl(const std::vector<Wiring>& wirings, int size) {
    auto all = rigs(wirings, {size});
    std::erase_if(all, [](const Rig& rig) { return rig.nccl; });
    return all;
}

std::shared_ptr<void> Gpu::upload_bytes(std::span<const std::byte> bytes) {
    const auto size = std::max<std::size_t>(bytes.size(), 1);
    const auto pinned = device.allocate_pinned(size, [](std::size_t room) {
        return std::shared_ptr<std::byte>(new std::byte[room], std::default_delete<std::byte[]>());
    });
    std::ranges::copy(bytes, pinned.get());
    auto memory = device.allocate(size);
    device.copy(memory.get(), pinned.get(), bytes.size(), stream);
    return {memory.get(), [memory, pinned](void* /*start*/) mutable { memory.reset(); }};
}

void Gpu::on_stream(std::function<void()> work) {
    const auto run = [](void* argument) {
        (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(argument)))();
    };
    ASSERT_EQ(CUDA(cudaLaunchHostFunc)(static_cast<cudaStream_t>(stream.handle), run,
                                       new std::function(std::move(work))),
              cudaSuccess);
}

void Gpu::finish() {
    ASSERT_EQ(CUDA(cudaStreamSynchronize)(static_cast<cudaStream_t>(stream.handle)), cudaSuccess);
}

Outcome run_on_gpus(const Rig& rig,
                    const std::function<void(Communicator&, Process&, Gpu&)>& body) {
    if (const auto why = why_not(rig)) {
        [&] { GTEST_SKIP() << *why; }();
        return {.skipped = true, .output = {}};
    }
    auto job = rig.job;
    // Ranks that share a real GPU take turns of milliseconds.
    if (rig.hardware) job.deadline = 60s;
    if (job.wiring == Wiring::tcp || job.wiring == Wiring::mixed) {
        job.environment.insert(job.environment.begin(), job.wiring == Wiring::tcp
                                                            ? "FARO_TRANSPORTS=tcp,nccl"
                                                            : "FARO_TRANSPORTS=shm,tcp,nccl");
    }
    job.environment.insert(job.environment.end(),
                           {"NCCL_HOSTID", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"});
    return run_ranks(job, [&](Communicator& comm, Process& self) {
        if (!rig.hardware) use_doubles();
        const int gpus = cuda_module().count();
        if (rig.nccl && gpus < comm.size()) {
            change_environment({"NCCL_HOSTID=host" + std::to_string(comm.rank())});
        }
        ASSERT_EQ(CUDA(cudaSetDevice)(gpu_for(rig, comm.rank(), gpus)), cudaSuccess);
        Gpu gpu;
        body(comm, self, gpu);
    });
}

}  // namespace faro::test
