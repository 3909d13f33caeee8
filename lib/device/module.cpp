// The CUDA module: Device as calls to the driver. It needs no CUDA runtime, so it works beside the
// one that the program has, of any version.
#include "lib/base/module.hpp"
#include "lib/device/device.hpp"
#include "lib/device/driver.hpp"
#include "lib/device/mapping.hpp"

#include <array>
#include <map>
#include <mutex>

namespace faro::cuda {
namespace {

CUstream native(Stream stream) {
    return static_cast<CUstream>(stream.handle);
}

struct Place {
    /// Empty for host memory.
    std::optional<int> gpu;
    bool managed;
};

Place place_of(const void* memory) {
    unsigned type = 0;
    int ordinal = 0;
    unsigned managed = 0;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                     CU_POINTER_ATTRIBUTE_IS_MANAGED};
    std::array<void*, 3> values{&type, &ordinal, &managed};
    check(CU(cuPointerGetAttributes)(names.size(), names.data(), values.data(), address(memory)),
          "look up a buffer");
    return {type == CU_MEMORYTYPE_DEVICE ? std::optional(ordinal) : std::nullopt, managed != 0};
}

class CudaEvent final : public DeviceEvent {
public:
    explicit CudaEvent(Device& device) : device_(device) {
        const Device::Current current(device_);
        check(CU(cuEventCreate)(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
    }
    CudaEvent(const CudaEvent&) = delete;
    CudaEvent& operator=(const CudaEvent&) = delete;
    ~CudaEvent() override {
        release(device_, [this] { CU(cuEventDestroy)(event_); });
    }

    void record(Stream stream) override {
        const Device::Current current(device_);
        check(CU(cuEventRecord)(event_, native(stream)), "use this stream with this GPU's buffers");
    }

    void precede(Stream stream) override { device_.follow(event_, stream); }

    bool reached() override {
        const Device::Current current(device_);
        const auto result = CU(cuEventQuery)(event_);
        if (result != CUDA_ERROR_NOT_READY) check(result, "finish a stream's work");
        return result == CUDA_SUCCESS;
    }

    void wait() override {
        const Device::Current current(device_);
        check(CU(cuEventSynchronize)(event_), "finish a stream's work");
    }

private:
    Device& device_;
    CUevent event_ = nullptr;
};

class CudaDevice final : public Device {
public:
    explicit CudaDevice(int ordinal) {
        constexpr auto action = "describe a GPU";
        std::array<char, 256> name{};
        std::array<char, 32> bus_id{};
        std::size_t bytes = 0;
        check(CU(cuDeviceGet)(&handle_, ordinal), action);
        check(CU(cuDeviceGetName)(name.data(), name.size(), handle_), action);
        check(CU(cuDeviceGetPCIBusId)(bus_id.data(), bus_id.size(), handle_), action);
        check(CU(cuDeviceTotalMem)(&bytes, handle_), action);
        facts_ = {ordinal, name.data(), bus_id.data(), bytes};
        check(CU(cuDevicePrimaryCtxRetain)(&context_, handle_), "use a GPU");
    }

    const Facts& facts() const noexcept override { return facts_; }

    bool holds(const void* memory) override {
        const auto place = place_of(memory);
        return place.managed || place.gpu == facts_.ordinal;
    }

    std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
        const Current current(*this);
        CUdeviceptr memory = 0;
        if (bytes > 0) check(CU(cuMemAlloc)(&memory, bytes), "allocate", bytes);
        return {pointer(memory), [this](std::byte* own) {
                    release(*this, [own] { CU(cuMemFree)(address(own)); });
                }};
    }

    void* allocate(std::size_t bytes, Stream stream) override {
        const Current current(*this);
        CUdeviceptr memory = 0;
        if (bytes == 0) return nullptr;
        check(CU(cuMemAllocFromPoolAsync)(&memory, bytes, pool(), native(stream)), "allocate",
              bytes);
        return pointer(memory);
    }

    void deallocate(void* memory, Stream stream) noexcept override {
        if (memory == nullptr) return;
        release(*this, [&] { CU(cuMemFreeAsync)(address(memory), native(stream)); });
    }

    std::unique_ptr<DeviceMapping> create_mapping(std::size_t bytes) override {
        return cuda::create_mapping(*this, handle_, bytes);
    }

    std::unique_ptr<DeviceMapping> import_mapping(int descriptor, std::size_t bytes) override {
        return cuda::import_mapping(*this, descriptor, bytes);
    }

    void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
        if (bytes == 0) return;
        const Current current(*this);
        check(CU(cuMemcpyAsync)(address(to), address(from), bytes, native(stream)), "copy", bytes);
    }

    std::shared_ptr<const Stream> create_stream() override {
        const Current current(*this);
        CUstream created = nullptr;
        check(CU(cuStreamCreate)(&created, CU_STREAM_NON_BLOCKING), "create a stream");
        return {new Stream{created}, [this](const Stream* stream) {
                    release(*this, [&] { CU(cuStreamDestroy)(native(*stream)); });
                    delete stream;
                }};
    }

    std::unique_ptr<DeviceEvent> create_event() override {
        return std::make_unique<CudaEvent>(*this);
    }

    void follow(void* event, Stream stream) override {
        const Current current(*this);
        check(CU(cuStreamWaitEvent)(native(stream), static_cast<CUevent>(event), 0),
              "make a stream wait");
    }

    void wait(Stream stream) override {
        const Current current(*this);
        check(CU(cuStreamSynchronize)(native(stream)), "finish a stream's work");
    }

    void refuse_capture(Stream stream) override {
        const Current current(*this);
        auto status = CU_STREAM_CAPTURE_STATUS_NONE;
        const auto result = CU(cuStreamIsCapturing)(native(stream), &status);
        if (result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE) return;
        // The legacy stream answers so while a stream that it would wait for is capturing.
        if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) check(result, "use this stream");
        fail(ErrorCode::unsupported,
             "the stream is capturing a CUDA graph, which could not replay the host's part");
    }

private:
    int enter() override {
        check(CU(cuCtxPushCurrent)(context_), "use a GPU");
        // In the default mode, no thread may allocate, pin or wait while any thread captures.
        auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        CU(cuThreadExchangeStreamCaptureMode)(&mode);
        return mode;
    }

    void leave(int capture_mode) noexcept override {
        auto mode = static_cast<CUstreamCaptureMode>(capture_mode);
        CU(cuThreadExchangeStreamCaptureMode)(&mode);
        CUcontext popped = nullptr;
        CU(cuCtxPopCurrent)(&popped);
    }

    void pin(void* pages, std::size_t bytes) override {
        const Current current(*this);
        check(CU(cuMemHostRegister)(pages, bytes, 0), "pin", bytes);
    }

    void unpin(void* pages) noexcept override {
        release(*this, [pages] { CU(cuMemHostUnregister)(pages); });
    }

    /// The default pool may reuse memory by making a stream wait for the program's streams.
    CUmemoryPool pool() {
        const std::lock_guard lock(mutex_);
        if (pool_ != nullptr) return pool_;
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, facts_.ordinal};
        check(CU(cuMemPoolCreate)(&pool_, &properties), "create a memory pool");
        int off = 0;
        check(CU(cuMemPoolSetAttribute)(pool_, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                                        &off),
              "create a memory pool");
        return pool_;
    }

    CUdevice handle_ = 0;
    CUcontext context_ = nullptr;
    Facts facts_;
    std::mutex mutex_;
    CUmemoryPool pool_ = nullptr;
};

std::string driver_version() {
    int number = 0;
    if (driver() == nullptr || CU(cuDriverGetVersion)(&number) != CUDA_SUCCESS) return {};
    return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

int count() {
    if (driver() == nullptr)
        fail(ErrorCode::unsupported, "CUDA finds no GPU: no NVIDIA driver is installed");
    int gpus = 0;
    auto result = CU(cuInit)(0);
    if (result == CUDA_SUCCESS) result = CU(cuDeviceGetCount)(&gpus);
    if (result == CUDA_SUCCESS && gpus > 0) return gpus;
    fail(ErrorCode::unsupported, "CUDA finds no GPU: {}",
         text_of(result == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : result));
}

Device& open(const void* memory) {
    count();
    // A thread that has no context is on GPU 0, as for the runtime.
    CUdevice ordinal = 0;
    if (CU(cuCtxGetDevice)(&ordinal) != CUDA_SUCCESS) ordinal = 0;
    if (memory != nullptr) {
        if (const auto place = place_of(memory); !place.managed)
            ordinal = place.gpu.value_or(ordinal);
    }
    static std::mutex mutex;
    // Never destroyed, since a program's own static objects may hold GPU memory.
    static auto& devices = *new std::map<int, CudaDevice>;
    const std::lock_guard lock(mutex);
    return devices.try_emplace(ordinal, ordinal).first->second;
}

constexpr CudaModule entry{driver_version, count, open};

}  // namespace
}  // namespace faro::cuda

extern "C" FARO_API const faro::Module faro_module{FARO_VERSION, &faro::cuda::entry};
