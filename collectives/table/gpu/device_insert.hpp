// Inserting an ArrowDeviceArrayStream.
#pragma once

#include "collectives/table/stream_sender.hpp"

namespace faro::table {

/// Reads `stream` to its end. Batches in GPU memory are partitioned there if the kernels can do it,
/// and are otherwise copied to host memory first.
void send_device_stream(SendContext& context, ArrowDeviceArrayStream& stream);

}  // namespace faro::table
