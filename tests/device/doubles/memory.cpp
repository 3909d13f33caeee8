// The CUDA double's memory. A GPU address faults on the host; its bytes are kept elsewhere.
#include "tests/device/doubles/world.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

using namespace doubles;

namespace {

/// The block that `memory` starts in, if any.
auto block_at(const void* memory) {
    const auto* start = static_cast<const std::byte*>(memory);
    auto found = world.blocks.upper_bound(start);
    if (found == world.blocks.begin()) return world.blocks.end();
    --found;
    return start < found->first + found->second.bytes ? found : world.blocks.end();
}

bool is_pageable(const void* memory) {
    const Lock lock(world.mutex);
    return block_at(memory) == world.blocks.end();
}

std::size_t bytes_in(const std::function<bool(int)>& place) {
    std::size_t bytes = 0;
    for (const auto& [start, block] : world.blocks) bytes += place(block.gpu) ? block.bytes : 0;
    return bytes;
}

cudaError_t allocate(void** memory, std::size_t bytes, bool usable) {
    if (must_fail("cudaMalloc")) return refuse(cudaErrorMemoryAllocation);
    const Lock lock(world.mutex);
    unsafe_in_capture("an allocation");
    const int gpu = current();
    if (bytes > world.capacity ||
        bytes + bytes_in([&](int place) { return place == gpu; }) > world.capacity) {
        return refuse(cudaErrorMemoryAllocation);
    }
    // Never unmapped, so that no address comes twice; and aligned no better than CUDA promises.
    auto* addresses = mmap(nullptr, bytes + 512, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto* start = static_cast<std::byte*>(addresses) + 256;
    *memory = bytes > 0 ? start : nullptr;
    if (bytes > 0) world.blocks[start] = {bytes, gpu, std::vector(bytes, std::byte{0xDD}), usable};
    return cudaSuccess;
}

void release(void* memory, bool is_pinned) {
    const Lock lock(world.mutex);
    if (is_pinned) unsafe_in_capture("unpinning");
    const auto found = world.blocks.find(static_cast<std::byte*>(memory));
    if (found == world.blocks.end() || (found->second.gpu == pinned) != is_pinned) {
        misuse("freeing what was not allocated");
    }
    world.blocks.erase(found);
}

std::byte* locate(int gpu, const void* memory, std::size_t bytes, bool may_be_pinned) {
    const Lock lock(world.mutex);
    const auto found = block_at(memory);
    if (found == world.blocks.end() || !found->second.usable) {
        misuse("the GPU touched memory that is freed, not yet allocated, or not pinned");
    }
    auto& [start, block] = *found;
    const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(memory) - start);
    if (bytes > block.bytes - offset) misuse("the GPU went past the end of a block");
    if (block.gpu == pinned && may_be_pinned) return const_cast<std::byte*>(start) + offset;
    if (block.gpu != gpu && !block.managed) misuse("memory that is not this GPU's");
    return block.contents.data() + offset;
}

}  // namespace

std::byte* doubles::reach(int gpu, const void* memory, std::size_t bytes) {
    return bytes > 0 ? locate(gpu, memory, bytes, false) : nullptr;
}

CUresult doubles::pointer_attributes(unsigned count, CUpointer_attribute* names, void** values,
                                     CUdeviceptr address) {
    const Lock lock(world.mutex);
    const auto found = block_at(reinterpret_cast<void*>(address));
    if (found == world.blocks.end()) return CUDA_SUCCESS;
    const auto& block = found->second;
    const std::map<CUpointer_attribute, int> known{
        {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
         block.gpu == pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE},
        {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, std::max(block.gpu, 0)},
        {CU_POINTER_ATTRIBUTE_IS_MANAGED, block.managed}};
    for (unsigned index = 0; index < count; ++index) {
        *static_cast<int*>(values[index]) = known.at(names[index]);
    }
    return CUDA_SUCCESS;
}

void doubles_set_capacity(std::size_t bytes) {
    const Lock lock(world.mutex);
    world.capacity = bytes;
}

std::size_t doubles_bytes_in_use() {
    const Lock lock(world.mutex);
    return bytes_in([](int place) { return place != pinned; });
}

std::size_t doubles_bytes_pinned() {
    const Lock lock(world.mutex);
    return bytes_in([](int place) { return place == pinned; });
}

// The parameters have CUDA's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMallocManaged(void** memory, std::size_t bytes, unsigned /*flags*/) {
    const auto result = allocate(memory, bytes, true);
    const Lock lock(world.mutex);
    if (result == cudaSuccess) block_at(*memory)->second.managed = true;
    return result;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
    return allocate(memory, bytes, true);
}

cudaError_t cudaFree(void* memory) {
    if (memory == nullptr) return cudaSuccess;
    cudaDeviceSynchronize();
    release(memory, false);
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
    const auto result = allocate(memory, bytes, false);
    if (result != cudaSuccess || bytes == 0) return result;
    doubles::enqueue(stream, [start = static_cast<std::byte*>(*memory)] {
        const Lock lock(world.mutex);
        world.blocks.at(start).usable = true;
    });
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
    if (memory != nullptr) doubles::enqueue(stream, [memory] { release(memory, false); });
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, std::size_t bytes, unsigned /*flags*/) {
    if (must_fail("cudaHostRegister")) return refuse(cudaErrorMemoryAllocation);
    const Lock lock(world.mutex);
    unsafe_in_capture("pinning");
    current();
    if (bytes == 0 || (reinterpret_cast<std::uintptr_t>(memory) | bytes) % getpagesize() != 0) {
        misuse("pinning part of a page");
    }
    if (block_at(memory) != world.blocks.end()) misuse("pinning a page twice");
    world.blocks[static_cast<std::byte*>(memory)] = {bytes, pinned};
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
    release(memory, true);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
    if (must_fail("cudaMemcpyAsync")) return refuse(cudaErrorLaunchFailure);
    if (bytes == 0) return cudaSuccess;
    // CUDA may wait for the stream when either side is pageable, so this always does.
    const bool pageable_to = is_pageable(to);
    const bool pageable_from = is_pageable(from);
    doubles::enqueue(stream, [=, gpu = current()] {
        std::memcpy(pageable_to ? to : locate(gpu, to, bytes, true),
                    pageable_from ? from : locate(gpu, from, bytes, true), bytes);
    });
    return pageable_to || pageable_from ? cudaStreamSynchronize(stream) : cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
