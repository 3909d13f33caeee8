// Calling the NVIDIA driver from the CUDA module, which loads also where there is no driver.
#pragma once

#include "lib/base/error.hpp"
#include "lib/device/device.hpp"

#include <cuda.h>
#include <dlfcn.h>

/// A function of the driver. The second macro sees the versioned name that cuda.h gives it.
#define CU(name) CU_VERSIONED(name)
#define CU_VERSIONED(name)                                                       \
    [] {                                                                         \
        static auto* const function = ::faro::cuda::find<decltype(name)>(#name); \
        return function;                                                         \
    }()

namespace faro::cuda {

/// Null if no driver is installed.
inline void* driver() {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    return library;
}

template <class Function>
Function* find(const char* name) {
    void* function = dlsym(driver(), name);
    if (function == nullptr) fail(ErrorCode::unsupported, "the NVIDIA driver lacks {}", name);
    return reinterpret_cast<Function*>(function);
}

inline const char* text_of(CUresult result) {
    const char* text = nullptr;
    return CU(cuGetErrorString)(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

inline void check(CUresult result, std::string_view action) {
    if (result == CUDA_SUCCESS) return;
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_resources : ErrorCode::system,
         "CUDA cannot {}: {}", action, text_of(result));
}

inline void check(CUresult result, std::string_view verb, std::size_t bytes) {
    if (result != CUDA_SUCCESS) check(result, fmt::format("{} {} bytes", verb, bytes));
}

inline CUdeviceptr address(const void* memory) noexcept {
    return reinterpret_cast<CUdeviceptr>(memory);
}

inline std::byte* pointer(CUdeviceptr memory) noexcept {
    return reinterpret_cast<std::byte*>(memory);
}

/// For destructors, which cannot report an error. At exit, CUDA may be gone before they run.
template <class Release>
void release(Device& device, Release call) noexcept {
    try {
        const Device::Current current(device);
        call();
    } catch (const std::exception&) {
    }
}

}  // namespace faro::cuda
