#include "lib/device/mapping.hpp"

namespace faro::cuda {
namespace {

constexpr auto as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

class SharedMapping final : public DeviceMapping {
public:
    SharedMapping(Device& device, std::size_t bytes) noexcept : device_(device), bytes_(bytes) {}
    SharedMapping(const SharedMapping&) = delete;
    SharedMapping& operator=(const SharedMapping&) = delete;
    ~SharedMapping() override {
        release(device_, [this] {
            if (mapped_) CU(cuMemUnmap)(start_, bytes_);
            if (start_ != 0) CU(cuMemAddressFree)(start_, bytes_);
            if (handle_) CU(cuMemRelease)(*handle_);
        });
    }

    /// Takes over `handle`, also if it throws.
    void map(CUmemGenericAllocationHandle handle) {
        handle_ = handle;
        check(CU(cuMemAddressReserve)(&start_, bytes_, 0, 0, 0), "find addresses for", bytes_);
        check(CU(cuMemMap)(start_, bytes_, 0, handle, 0), "map", bytes_);
        mapped_ = true;
        const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device_.facts().ordinal},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        check(CU(cuMemSetAccess)(start_, bytes_, &access, 1), "give this GPU access to", bytes_);
    }

    std::span<std::byte> bytes() const noexcept override { return {pointer(start_), bytes_}; }

    int export_descriptor() override {
        const Device::Current current(device_);
        int descriptor = -1;
        check(CU(cuMemExportToShareableHandle)(&descriptor, handle_.value(), as_descriptor, 0),
              "export GPU memory");
        return descriptor;
    }

private:
    Device& device_;
    std::size_t bytes_;
    std::optional<CUmemGenericAllocationHandle> handle_;
    CUdeviceptr start_ = 0;
    bool mapped_ = false;
};

/// For a GPU that cannot share its memory, such as some virtual ones.
class PrivateMapping final : public DeviceMapping {
public:
    PrivateMapping(Device& device, std::size_t bytes)
        : memory_(device.allocate(bytes)), bytes_(bytes) {}

    std::span<std::byte> bytes() const noexcept override { return {memory_.get(), bytes_}; }
    int export_descriptor() override {
        fail(ErrorCode::unsupported, "the GPU cannot share its memory with other processes");
    }

private:
    std::shared_ptr<std::byte> memory_;
    std::size_t bytes_;
};

bool has(CUdevice handle, CUdevice_attribute attribute) {
    int value = 0;
    return CU(cuDeviceGetAttribute)(&value, attribute, handle) == CUDA_SUCCESS && value != 0;
}

}  // namespace

std::unique_ptr<DeviceMapping> create_mapping(Device& device, CUdevice handle, std::size_t bytes) {
    const Device::Current current(device);
    if (!has(handle, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return std::make_unique<PrivateMapping>(device, bytes);
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = as_descriptor;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.facts().ordinal};
    properties.allocFlags.gpuDirectRDMACapable =
        has(handle, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
    auto mapping = std::make_unique<SharedMapping>(device, bytes);
    CUmemGenericAllocationHandle memory = 0;
    check(CU(cuMemCreate)(&memory, bytes, &properties, 0), "allocate", bytes);
    mapping->map(memory);
    return mapping;
}

std::unique_ptr<DeviceMapping> import_mapping(Device& device, int descriptor, std::size_t bytes) {
    const Device::Current current(device);
    auto mapping = std::make_unique<SharedMapping>(device, bytes);
    CUmemGenericAllocationHandle memory = 0;
    check(CU(cuMemImportFromShareableHandle)(
              &memory, reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor)),
              as_descriptor),
          "import a peer's GPU memory");
    mapping->map(memory);
    return mapping;
}

}  // namespace faro::cuda
