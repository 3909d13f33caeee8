// The kernels module for the CUDA double: the same kernels, which Thrust runs on the CPU.
#include <faro/export.h>

#include "collectives/table/gpu/concatenate_kernels.hpp"
#include "collectives/table/gpu/partition_kernels.hpp"
#include "lib/base/module.hpp"
#include "tests/device/doubles/doubles.hpp"

#include <thrust/execution_policy.h>

namespace faro::table::gpu {
namespace {

void launch(void* stream, std::function<void()> kernel) {
    doubles::launch(static_cast<cudaStream_t>(stream), std::move(kernel));
}

constexpr Kernels entry{
    []() -> const char* {
        return doubles::must_fail("kernels") ? "the driver is too old" : nullptr;
    },
    [](const Chunk& chunk, const Key* keys, std::uint32_t key_count, void* stream) {
        launch(stream, [=] { sort(thrust::seq, chunk, keys, key_count); });
    },
    [](const Chunk& chunk, const Column& column, const StringSums& sums, void* stream) {
        launch(stream, [=] { sum_strings(thrust::seq, chunk, column, sums); });
    },
    [](const Store* stores, std::size_t count, void* stream) {
        launch(stream, [=] { store(thrust::seq, stores, count); });
    },
    [](const Gather& job, void* stream) { launch(stream, [=] { gather(thrust::seq, job); }); },
    [](const Gather& job, std::uint32_t column, std::uint64_t bytes, void* stream) {
        launch(stream, [=] { gather_strings(thrust::seq, job, column, bytes); });
    },
    [](Piece* pieces, std::uint32_t count, Column* parts, std::uint32_t column_count,
       void* stream) {
        launch(stream, [=] { parse(thrust::seq, pieces, count, parts, column_count); });
    },
    [](const Concatenation& job, void* stream) {
        launch(stream, [=] { concatenate(thrust::seq, job); });
    },
    [](const std::byte* bits, std::uint64_t first, std::uint64_t count, std::uint64_t* total,
       void* stream) {
        launch(stream, [=] { count_bits(thrust::seq, bits, first, count, total); });
    }};

}  // namespace
}  // namespace faro::table::gpu

extern "C" FARO_API const faro::Module faro_module{FARO_VERSION, &faro::table::gpu::entry};
