// The kernels module: the kernels on a CUDA stream. It has a CUDA runtime of its own linked in.
#include <faro/export.h>

#include "collectives/table/gpu/concatenate_kernels.hpp"
#include "collectives/table/gpu/partition_kernels.hpp"
#include "lib/base/module.hpp"

#include <thrust/system/cuda/execution_policy.h>

#include <new>

namespace faro::table::gpu {
namespace {

/// Thrust's temporary memory. Its own would come from cudaMalloc, whose cudaFree waits for the GPU.
/// A Thrust call holds one block at a time.
struct Workspace {
    using value_type = char;

    char* allocate(std::size_t bytes) const {
        if (bytes > Chunk::workspace_bytes(chunk.rows)) throw std::bad_alloc();
        return reinterpret_cast<char*>(chunk.workspace);
    }
    void deallocate(char* /*memory*/, std::size_t /*bytes*/) const noexcept {}

    Chunk chunk;
};

auto on(void* stream, const Chunk& chunk = {}) {
    return thrust::cuda::par_nosync(Workspace{chunk}).on(static_cast<cudaStream_t>(stream));
}

const char* why_unusable() {
    int version = 0;
    const auto result = cub::PtxVersionUncached(version);
    cudaGetLastError();
    return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}

constexpr Kernels entry{
    why_unusable,
    [](const Chunk& chunk, const Key* keys, std::uint32_t key_count, void* stream) {
        sort(on(stream, chunk), chunk, keys, key_count);
    },
    [](const Chunk& chunk, const Column& column, const StringSums& sums, void* stream) {
        sum_strings(on(stream, chunk), chunk, column, sums);
    },
    [](const Store* stores, std::size_t count, void* stream) { store(on(stream), stores, count); },
    [](const Gather& job, void* stream) { gather(on(stream), job); },
    [](const Gather& job, std::uint32_t column, std::uint64_t bytes, void* stream) {
        gather_strings(on(stream), job, column, bytes);
    },
    [](Piece* pieces, std::uint32_t count, Column* parts, std::uint32_t column_count,
       void* stream) { parse(on(stream), pieces, count, parts, column_count); },
    [](const Concatenation& job, void* stream) { concatenate(on(stream), job); },
    [](const std::byte* bits, std::uint64_t first, std::uint64_t count, std::uint64_t* total,
       void* stream) { count_bits(on(stream), bits, first, count, total); }};

}  // namespace
}  // namespace faro::table::gpu

extern "C" FARO_API const faro::Module faro_module{FARO_VERSION, &faro::table::gpu::entry};
