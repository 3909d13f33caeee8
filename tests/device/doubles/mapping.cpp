// The CUDA double's virtual memory calls. A handle is a memory file, so processes can share it.
#include "tests/device/doubles/world.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace doubles;

namespace {

struct Handle {
    int file;
    bool imported;
};

Handle& handle_of(CUmemGenericAllocationHandle handle) {
    return *reinterpret_cast<Handle*>(handle);
}

CUmemGenericAllocationHandle make_handle(int file, bool imported) {
    return reinterpret_cast<CUmemGenericAllocationHandle>(new Handle{file, imported});
}

}  // namespace

// The parameters have CUDA's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
    if (bytes % (2 << 20) != 0) misuse("a size that is no multiple of the granularity");
    if (must_fail("cudaMalloc") || !(Lock(world.mutex), has_room(properties->location.id, bytes)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const int file = memfd_create("gpu", MFD_CLOEXEC);
    if (ftruncate(file, static_cast<off_t>(bytes)) != 0) misuse("no memory for the double");
    *handle = make_handle(file, false);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/,
                                      unsigned long long /*flags*/) {
    if (must_fail("cuMemExportToShareableHandle")) return CUDA_ERROR_NOT_SUPPORTED;
    *static_cast<int*>(descriptor) = fcntl(handle_of(handle).file, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType /*type*/) {
    const auto file = static_cast<int>(reinterpret_cast<std::intptr_t>(descriptor));
    *handle = make_handle(fcntl(file, F_DUPFD_CLOEXEC, 0), true);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    const std::unique_ptr<Handle> released(&handle_of(handle));
    close(released->file);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
    *start = reinterpret_cast<CUdeviceptr>(reserve_addresses(bytes));
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr /*start*/, std::size_t /*bytes*/) {
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
    const auto [file, imported] = handle_of(handle);
    struct stat status {};
    if (fstat(file, &status) != 0 || static_cast<std::size_t>(status.st_size) != bytes)
        return CUDA_ERROR_INVALID_VALUE;
    // As between GPUs whose peer-to-peer writes are lost.
    const bool lost = imported && must_fail("peer writes");
    const Lock lock(world.mutex);
    auto& block =
        add_block(reinterpret_cast<std::byte*>(start), bytes, current(), lost ? -1 : file);
    block.usable = false;
    block.imported = imported;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, std::size_t /*bytes*/, const CUmemAccessDesc* access,
                        std::size_t /*count*/) {
    Lock lock(world.mutex);
    auto& block = world.blocks.at(reinterpret_cast<std::byte*>(start));
    lock.unlock();
    if (block.imported && must_fail("cuMemSetAccess")) return CUDA_ERROR_INVALID_DEVICE;
    lock.lock();
    block.gpu = access->location.id;
    block.usable = true;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, std::size_t /*bytes*/) {
    release(reinterpret_cast<void*>(start), false);
    return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
