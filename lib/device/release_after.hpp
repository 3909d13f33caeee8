// Keeping memory until a GPU has finished with it, without waiting for the GPU.
#pragma once

#include "lib/base/clock.hpp"
#include "lib/device/device.hpp"

namespace faro {

/// Drops `memory` once `event`, which was recorded on `stream`, has been reached. A thread of
/// faro's polls the events, so `memory` may be dropped there.
void release_after(std::shared_ptr<DeviceEvent> event, Stream stream,
                   std::shared_ptr<const void> memory) noexcept;

/// The same for the work that is on `stream` now.
void release_after(Device& device, Stream stream, std::shared_ptr<const void> memory) noexcept;

/// A pointer to `memory` for use on `stream`. The memory is kept until the last copy of the pointer
/// is gone, and the work that is on `stream` at that time has finished.
[[nodiscard]] std::shared_ptr<std::byte> for_stream(Device& device, Stream stream,
                                                    std::shared_ptr<const std::byte> memory);

/// Waits, for `timeout` at most, until some memory is dropped. False if none was.
bool await_release(Duration timeout);

}  // namespace faro
