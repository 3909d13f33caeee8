#include "collectives/shuffle/store/gpu_reader.hpp"

#include "lib/base/units.hpp"
#include "lib/device/release_after.hpp"
#include "lib/memory/spill_file.hpp"

namespace faro::shuffle {
namespace {

bool is_aligned(const std::byte* memory) noexcept {
    return reinterpret_cast<std::uintptr_t>(memory) % DeviceHeap::alignment == 0;
}

}  // namespace

bool GpuReader::can_lend(const StoredBytes& bytes) const noexcept {
    return bytes.gpu != nullptr && bytes.size > 0 && !allocator_ && is_aligned(bytes.memory.get());
}

std::shared_ptr<const std::byte> GpuReader::lend(const StoredBytes& bytes) const {
    if (bytes.gpu->uploaded) bytes.gpu->uploaded->precede(stream_);
    return for_stream(*gpu_.device(), stream_, bytes.memory);
}

std::shared_ptr<std::byte> GpuReader::allocate(std::size_t bytes) const {
    if (bytes == 0) return nullptr;
    try {
        if (!allocator_) return for_stream(*gpu_.device(), stream_, gpu_.borrow(bytes));
        do {
            if (auto memory = from_allocator(bytes)) return memory;
        } while (gpu_.make_room(bytes));
    } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_resources) throw;
    }
    throw StorageError(ErrorCode::out_of_resources,
                       "has no GPU memory for a record of {}, even with every other record spilled",
                       format_bytes(bytes));
}

void GpuReader::fill(std::byte* target, const StoredBytes& from) const {
    if (from.size == 0) return;
    auto& device = *gpu_.device();
    if (from.gpu != nullptr) {
        device.copy(target, lend(from).get(), from.size, stream_);
    } else if (allocator_) {
        device.copy(target, from.memory.get(), from.size, stream_);
        device.wait(stream_);
    } else {
        gpu_.copy(target, from.memory.get(), from.size);
    }
}

void GpuReader::download(std::byte* target, const StoredBytes& from) const {
    if (from.size == 0) return;
    if (from.gpu != nullptr) return gpu_.copy(target, from.memory.get(), from.size);
    std::memcpy(target, from.memory.get(), from.size);
}

/// Null if the allocator has no memory.
std::shared_ptr<std::byte> GpuReader::from_allocator(std::size_t bytes) const {
    auto& device = *gpu_.device();
    const Device::Current current(device);
    void* data = nullptr;
    try {
        data = allocator_->allocate(bytes, stream_);
    } catch (const std::bad_alloc&) {
    }
    if (data == nullptr) return nullptr;
    const auto give_back = [&device, allocator = allocator_, bytes, stream = stream_,
                            fork_guard = ForkGuard()](std::byte* memory) mutable {
        // CUDA does not survive a fork, so the allocator may not even be destroyed.
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
        if (fork_guard.forked()) return static_cast<void>(new auto(std::move(allocator)));
        try {
            const Device::Current there(device);
            allocator->deallocate(memory, bytes, stream);
        } catch (const Error&) {
            // The GPU has failed, or CUDA has shut down.
        }
    };
    std::shared_ptr<std::byte> memory(static_cast<std::byte*>(data), give_back);
    if (!is_aligned(memory.get())) {
        fail(ErrorCode::invalid_argument,
             "the device_allocator gave memory that is not aligned to 256 bytes");
    }
    return memory;
}

}  // namespace faro::shuffle
