// The CUDA double's driver calls, on the same GPUs and streams as its runtime calls.
#include "tests/device/doubles/world.hpp"

using namespace doubles;

namespace {

/// The GPUs that were current before each cuCtxPushCurrent() of this thread.
thread_local std::vector<int> pushed;

/// A failed driver call is not the runtime's last error.
template <class Call>
CUresult through_runtime(Call call) {
    const auto before = cudaGetLastError();
    const auto result = call();
    refuse(before);
    // The two have the same numbers for the errors that the double gives.
    return static_cast<CUresult>(result);
}

CUcontext context_of(int gpu) {
    return reinterpret_cast<CUcontext>(std::intptr_t{gpu} + 1);
}

int gpu_of(CUcontext context) {
    return static_cast<int>(reinterpret_cast<std::intptr_t>(context) - 1);
}

void* to_pointer(CUdeviceptr address) {
    return reinterpret_cast<void*>(address);
}

}  // namespace

#define AS_RUNTIME(call) return through_runtime([&] { return call; })

// The parameters have CUDA's meanings, but not its names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned /*flags*/) {
    int count = 0;
    AS_RUNTIME(cudaGetDeviceCount(&count));
}

CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    *text = cudaGetErrorString(static_cast<cudaError_t>(error));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    AS_RUNTIME(cudaGetDeviceCount(count));
}

CUresult cuDeviceGet(CUdevice* gpu, int ordinal) {
    *gpu = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* text, int room, CUdevice /*gpu*/) {
    std::snprintf(text, room, "test double");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* text, int room, CUdevice gpu) {
    std::snprintf(text, room, "0000:%02X:00.0", gpu + 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*gpu*/) {
    const Lock lock(world.mutex);
    *bytes = world.capacity;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*gpu*/) {
    *value = must_fail("cuDeviceGetAttribute") ? 0 : 1;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
    world.contexts |= 1U << gpu;
    *context = context_of(gpu);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* gpu) {
    if (chosen() < 0) return CUDA_ERROR_INVALID_CONTEXT;
    *gpu = chosen();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    chosen() = gpu_of(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    pushed.push_back(std::exchange(chosen(), gpu_of(context)));
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    if (pushed.empty()) misuse("popping a context that was not pushed");
    *context = context_of(std::exchange(chosen(), pushed.back()));
    pushed.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    AS_RUNTIME(cudaDeviceSynchronize());
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    AS_RUNTIME(cudaThreadExchangeStreamCaptureMode(reinterpret_cast<cudaStreamCaptureMode*>(mode)));
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    AS_RUNTIME(cudaStreamCreateWithFlags(stream, flags));
}

CUresult cuStreamDestroy(CUstream stream) {
    AS_RUNTIME(cudaStreamDestroy(stream));
}

CUresult cuStreamSynchronize(CUstream stream) {
    AS_RUNTIME(cudaStreamSynchronize(stream));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    AS_RUNTIME(cudaStreamIsCapturing(stream, reinterpret_cast<cudaStreamCaptureStatus*>(status)));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    AS_RUNTIME(cudaStreamWaitEvent(stream, event, flags));
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    AS_RUNTIME(cudaEventCreateWithFlags(event, flags));
}

CUresult cuEventDestroy(CUevent event) {
    AS_RUNTIME(cudaEventDestroy(event));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    AS_RUNTIME(cudaEventRecord(event, stream));
}

CUresult cuEventQuery(CUevent event) {
    AS_RUNTIME(cudaEventQuery(event));
}

CUresult cuEventSynchronize(CUevent event) {
    AS_RUNTIME(cudaEventSynchronize(event));
}

CUresult cuMemAlloc(CUdeviceptr* memory, std::size_t bytes) {
    AS_RUNTIME(cudaMalloc(reinterpret_cast<void**>(memory), bytes));
}

CUresult cuMemFree(CUdeviceptr memory) {
    AS_RUNTIME(cudaFree(to_pointer(memory)));
}

/// A pool's one attribute here is whether it chains streams.
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* /*properties*/) {
    *pool = new CUmemPoolHandle_st;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    if (attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES)
        pool->chains_streams = *static_cast<int*>(value) != 0;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, std::size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    AS_RUNTIME(allocate_from(*pool, reinterpret_cast<void**>(memory), bytes, stream));
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
    AS_RUNTIME(cudaFreeAsync(to_pointer(memory), stream));
}

CUresult cuMemHostRegister(void* memory, std::size_t bytes, unsigned flags) {
    AS_RUNTIME(cudaHostRegister(memory, bytes, flags));
}

CUresult cuMemHostUnregister(void* memory) {
    AS_RUNTIME(cudaHostUnregister(memory));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
    AS_RUNTIME(cudaMemcpyAsync(to_pointer(to), to_pointer(from), bytes, cudaMemcpyDefault, stream));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
