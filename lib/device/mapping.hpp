// The CUDA module's DeviceMapping, made with the driver's virtual memory calls.
#pragma once

#include "lib/device/driver.hpp"

namespace faro::cuda {

[[nodiscard]] std::unique_ptr<DeviceMapping> create_mapping(Device& device, CUdevice handle,
                                                            std::size_t bytes);
[[nodiscard]] std::unique_ptr<DeviceMapping> import_mapping(Device& device, int descriptor,
                                                            std::size_t bytes);

}  // namespace faro::cuda
