#include "collectives/table/gpu/kernel_stream.hpp"

#include "collectives/gpu/host_side.hpp"
#include "lib/base/module.hpp"
#include "lib/device/release_after.hpp"

#include <algorithm>

namespace faro::table {
namespace {

std::optional<gpu::Layout> gpu_layout(const arrow::Type& type) noexcept {
    switch (type.layout) {
        case arrow::ArrayLayout::null: return gpu::Layout::null;
        case arrow::ArrayLayout::boolean: return gpu::Layout::boolean;
        case arrow::ArrayLayout::fixed: return gpu::Layout::fixed;
        case arrow::ArrayLayout::binary: return gpu::Layout::binary;
        default: return std::nullopt;
    }
}

const gpu::Kernels& kernels_for(Device& device) {
    static const auto& kernels = *static_cast<const gpu::Kernels*>(load_module("libfaro-kernels"));
    const Device::Current current(device);
    if (const char* reason = kernels.why_unusable())
        fail(ErrorCode::unsupported, "faro's kernels cannot run on this GPU: {}", reason);
    return kernels;
}

}  // namespace

bool has_kernels_for(const arrow::Type& schema) noexcept {
    return !schema.children.empty() && std::ranges::all_of(schema.children, [](const auto& column) {
        return gpu_layout(column).has_value();
    });
}

gpu::Column gpu_column(const arrow::Type& type) noexcept {
    const auto layout = gpu_layout(type).value_or(gpu::Layout::null);
    const bool has_width = layout == gpu::Layout::fixed || layout == gpu::Layout::binary;
    return {layout, has_width ? static_cast<std::uint32_t>(type.width) : 0};
}

KernelStream::KernelStream(const GpuMemory& gpu)
    : gpu_(gpu),
      device_(*gpu.device()),
      kernels_(kernels_for(device_)),
      stream_(device_.create_stream()) {}

KernelStream::~KernelStream() {
    ignoring_errors([this] { wait(); });
}

std::shared_ptr<std::byte> KernelStream::allocate(std::size_t bytes) const {
    return for_stream(device_, stream(), gpu_.borrow(bytes));
}

}  // namespace faro::table
