// Stand-ins for libcuda, libcudart and libnccl, under their names, so that faro's own modules run
// on them.
//
// They end the process, with a line that starts "misuse:", for what on real hardware would hang,
// corrupt data or work only by luck. DOUBLE_GPUS is the number of GPUs, 8 by default.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#pragma GCC visibility push(default)

#include <cuda.h>
#include <cuda_runtime_api.h>

extern "C" {

/// After `after` more calls of a CUDA or NCCL function, the next `times` calls fail. A driver call
/// has the name of the runtime's, and "cudaMalloc" stands for every allocation. "peer writes" makes
/// an imported mapping lose what is written to it, and "kernels" makes the kernels unusable.
void doubles_fail(const char* function, int after, int times);

/// How many of those failures are still to come.
int doubles_times_to_fail(const char* function);

/// Of each GPU; 1 GiB by default. Set it before faro first looks.
void doubles_set_capacity(std::size_t bytes);

/// On all GPUs together. Imported bytes are another process's, and not in use here.
std::size_t doubles_bytes_in_use();
std::size_t doubles_bytes_imported();
std::size_t doubles_bytes_pinned();

/// From now on, GPU addresses do not fault on the host.
void doubles_expose_memory();

/// A bit for each GPU on which this process has made a context.
unsigned doubles_contexts();
}

/// What the other doubles need of the CUDA double.
namespace doubles {

[[noreturn]] void misuse(const std::string& what);
[[nodiscard]] bool must_fail(const char* function);

/// Where the bytes of a range of this GPU's memory really are. The address itself faults.
[[nodiscard]] std::byte* reach(int gpu, const void* memory, std::size_t bytes);

/// The stream must be the current GPU's.
void enqueue(cudaStream_t handle, std::function<void()> work);

/// As enqueue(). While the kernel runs, the current GPU's addresses do not fault.
void launch(cudaStream_t handle, std::function<void()> kernel);

}  // namespace doubles

#pragma GCC visibility pop
