// Stand-ins for libcudart and libnccl, under their names, so that faro's own modules run on them.
//
// They end the process, with a line that starts "misuse:", for what on real hardware would hang,
// corrupt data or work only by luck. DOUBLE_GPUS is the number of GPUs, 8 by default.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#pragma GCC visibility push(default)

#include <cuda_runtime_api.h>

extern "C" {

/// After `after` more calls of a CUDA or NCCL function, the next `times` calls fail. "cudaMalloc"
/// stands for cudaMallocAsync too.
void doubles_fail(const char* function, int after, int times);

/// How many of those failures are still to come.
int doubles_times_to_fail(const char* function);

/// Of each GPU; 1 GiB by default. Set it before faro first looks.
void doubles_set_capacity(std::size_t bytes);

/// On all GPUs together.
std::size_t doubles_bytes_in_use();
std::size_t doubles_bytes_pinned();

/// A bit for each GPU on which this process has made a context.
unsigned doubles_contexts();
}

/// What the NCCL double needs of the CUDA double.
namespace doubles {

[[noreturn]] void misuse(const std::string& what);
[[nodiscard]] bool must_fail(const char* function);

/// Where the bytes of a range of this GPU's memory really are. The address itself faults.
[[nodiscard]] std::byte* reach(int gpu, const void* memory, std::size_t bytes);

/// The stream must be the current GPU's.
void enqueue(cudaStream_t handle, std::function<void()> work);

}  // namespace doubles

#pragma GCC visibility pop
