// The CUDA double's memory. A GPU address faults on the host; its bytes are kept elsewhere.
#include "tests/device/doubles/world.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>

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

std::size_t bytes_in(const std::function<bool(const Block&)>& counts) {
    std::size_t bytes = 0;
    for (const auto& [start, block] : world.blocks) bytes += counts(block) ? block.bytes : 0;
    return bytes;
}

/// The whole pages that a block lies in.
std::span<std::byte> pages_of(const std::byte* start, std::size_t bytes) {
    const auto lead = reinterpret_cast<std::uintptr_t>(start) % getpagesize();
    return {const_cast<std::byte*>(start) - lead, lead + bytes};
}

void protect(const std::byte* start, const Block& block) {
    const auto pages = pages_of(start, block.bytes);
    mprotect(pages.data(), pages.size(),
             world.running_kernels > 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void count_kernels(int change) {
    const Lock lock(world.mutex);
    world.running_kernels += change;
    for (const auto& [start, block] : world.blocks) {
        if (block.gpu != pinned) protect(start, block);
    }
}

cudaError_t allocate(void** memory, std::size_t bytes, CUmemPoolHandle_st* pool) {
    if (must_fail("cudaMalloc")) return refuse(cudaErrorMemoryAllocation);
    const Lock lock(world.mutex);
    unsafe_in_capture("an allocation");
    if (!has_room(current(), bytes)) return refuse(cudaErrorMemoryAllocation);
    *memory = nullptr;
    if (bytes == 0) return cudaSuccess;
    // Aligned no better than CUDA promises.
    auto* const start = reserve_addresses(bytes + 256) + 256;
    auto& block = add_block(start, bytes, current());
    std::memset(block.contents, 0xDD, bytes);
    block.usable = pool == nullptr;
    block.pool = pool;
    *memory = start;
    return cudaSuccess;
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
    return block.contents + offset;
}

}  // namespace

std::byte* doubles::reserve_addresses(std::size_t bytes) {
    // One more page, so that a kernel that runs past the end faults.
    return static_cast<std::byte*>(mmap(nullptr, bytes + getpagesize(), PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

bool doubles::has_room(int gpu, std::size_t bytes) {
    const auto used =
        bytes_in([&](const Block& block) { return block.gpu == gpu && !block.imported; });
    return bytes <= world.capacity && bytes + used <= world.capacity;
}

Block& doubles::add_block(std::byte* start, std::size_t bytes, int gpu, int file) {
    const auto pages = pages_of(start, bytes);
    const int own = file < 0 ? memfd_create("gpu", MFD_CLOEXEC) : -1;
    if (own >= 0 && ftruncate(file = own, static_cast<off_t>(pages.size())) != 0) file = -1;
    auto* const contents = mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (contents == MAP_FAILED || mmap(pages.data(), pages.size(), PROT_NONE,
                                       MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
        misuse("no memory for the double");
    }
    if (own >= 0) close(own);
    auto& block = world.blocks[start] = {
        bytes, gpu, static_cast<std::byte*>(contents) + (start - pages.data())};
    protect(start, block);
    return block;
}

void doubles::release(void* memory, bool is_pinned) {
    const Lock lock(world.mutex);
    if (is_pinned) unsafe_in_capture("unpinning");
    const auto found = world.blocks.find(static_cast<std::byte*>(memory));
    if (found == world.blocks.end() || (found->second.gpu == pinned) != is_pinned) {
        misuse("freeing what was not allocated");
    }
    if (const auto& [start, block] = *found; !is_pinned) {
        const auto pages = pages_of(start, block.bytes);
        munmap(pages_of(block.contents, block.bytes).data(), pages.size());
        std::ignore = mmap(pages.data(), pages.size(), PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    }
    world.blocks.erase(found);
}

cudaError_t doubles::allocate_from(CUmemPoolHandle_st& pool, void** memory, std::size_t bytes,
                                   cudaStream_t stream) {
    const auto result = allocate(memory, bytes, &pool);
    if (result != cudaSuccess || bytes == 0) return result;
    auto last_free = (Lock(world.mutex), CUevent_st(pool.last_free));
    if (pool.chains_streams) cudaStreamWaitEvent(stream, &last_free, 0);
    enqueue(stream, [start = static_cast<std::byte*>(*memory)] {
        const Lock lock(world.mutex);
        world.blocks.at(start).usable = true;
    });
    return cudaSuccess;
}

void doubles::launch(cudaStream_t handle, std::function<void()> kernel) {
    enqueue(handle, [kernel = std::move(kernel)] {
        count_kernels(1);
        kernel();
        count_kernels(-1);
    });
}

std::byte* doubles::reach(int gpu, const void* memory, std::size_t bytes) {
    return bytes > 0 ? locate(gpu, memory, bytes, false) : nullptr;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** values,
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

void doubles_expose_memory() {
    count_kernels(1);
}

void doubles_set_capacity(std::size_t bytes) {
    const Lock lock(world.mutex);
    world.capacity = bytes;
}

std::size_t doubles_bytes_in_use() {
    const Lock lock(world.mutex);
    return bytes_in([](const Block& block) { return block.gpu != pinned && !block.imported; });
}

std::size_t doubles_bytes_imported() {
    const Lock lock(world.mutex);
    return bytes_in(&Block::imported);
}

std::size_t doubles_bytes_pinned() {
    const Lock lock(world.mutex);
    return bytes_in([](const Block& block) { return block.gpu == pinned; });
}

// The parameters have CUDA's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMallocManaged(void** memory, std::size_t bytes, unsigned /*flags*/) {
    const auto result = allocate(memory, bytes, nullptr);
    const Lock lock(world.mutex);
    if (result == cudaSuccess) block_at(*memory)->second.managed = true;
    return result;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
    return allocate(memory, bytes, nullptr);
}

cudaError_t cudaFree(void* memory) {
    if (memory == nullptr) return cudaSuccess;
    cudaDeviceSynchronize();
    release(memory, false);
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
    return allocate_from(world.default_pool, memory, bytes, stream);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
    if (memory == nullptr) return cudaSuccess;
    auto* const pool = (Lock(world.mutex), world.blocks.at(static_cast<std::byte*>(memory)).pool);
    doubles::enqueue(stream, [memory] { release(memory, false); });
    const Lock lock(world.mutex);
    if (pool != nullptr) pool->last_free = end_of(stream);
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
