// The interface to a GPU. The CUDA module implements it, so that libfaro does not need CUDA.
#pragma once

#include <faro/arguments.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace faro {

/// A CUDA event: a point in a stream's work. An event that was never recorded counts as reached.
class DeviceEvent {
public:
    virtual ~DeviceEvent() = default;

    /// Moves the point to the end of the work that is on `stream` now.
    virtual void record(Stream stream) = 0;

    /// Makes later work on `stream` wait for the point.
    virtual void precede(Stream stream) = 0;

    [[nodiscard]] virtual bool reached() = 0;

    /// Has no timeout, so it must not be used for a stream that may be waiting for a peer.
    virtual void wait() = 0;
};

/// GPU memory that several processes of a host can map. It lasts until the last has unmapped it.
class DeviceMapping {
public:
    /// Every size is a multiple of this.
    static constexpr std::size_t granularity = std::size_t{2} << 20;

    virtual ~DeviceMapping() = default;

    [[nodiscard]] virtual std::span<std::byte> bytes() const noexcept = 0;

    /// A new file descriptor for Device::import_mapping(), which the caller closes.
    [[nodiscard]] virtual int export_descriptor() = 0;
};

/// One GPU. It lasts as long as the process. Any thread may call, whichever GPU is current there. A
/// lack of memory is `out_of_resources` and changes nothing; other failures are `system`.
class Device {
public:
    struct Facts {
        /// CUDA's number for it, in this process.
        int ordinal = 0;
        std::string name;
        /// As "0000:3B:00.0".
        std::string bus_id;
        std::size_t memory_bytes = 0;
    };

    /// A guard for code that calls CUDA itself. It makes the GPU current on this thread, and keeps
    /// the calls from invalidating a CUDA graph that the program is capturing on another stream.
    class Current {
    public:
        explicit Current(Device& device) : device_(device), capture_mode_(device.enter()) {}
        Current(const Current&) = delete;
        Current& operator=(const Current&) = delete;
        ~Current() { device_.leave(capture_mode_); }

    private:
        Device& device_;
        int capture_mode_;
    };

    [[nodiscard]] virtual const Facts& facts() const noexcept = 0;

    /// Whether `memory` is this GPU's, or managed.
    [[nodiscard]] virtual bool holds(const void* memory) = 0;

    /// Aligned to 256 bytes, and usable on any stream. Freeing it waits for all work on the GPU.
    [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;

    /// As allocate(), but in stream order, from a pool that makes no stream wait for another.
    [[nodiscard]] virtual void* allocate(std::size_t bytes, Stream stream) = 0;
    virtual void deallocate(void* memory, Stream stream) noexcept = 0;

    [[nodiscard]] virtual std::unique_ptr<DeviceMapping> create_mapping(std::size_t bytes) = 0;
    /// The memory may be another GPU's, if this one can reach that one.
    [[nodiscard]] virtual std::unique_ptr<DeviceMapping> import_mapping(int descriptor,
                                                                        std::size_t bytes) = 0;

    /// Pinned host memory, in pages that come from `source`, such as the shared heap. No copy may
    /// be pending when it is freed.
    [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(
        std::size_t bytes, const std::function<std::shared_ptr<std::byte>(std::size_t)>& source);

    /// In any direction. With host memory that is not pinned, it may wait for the stream.
    virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;

    /// A stream that does not wait for the default stream. Its work goes on after it is destroyed.
    [[nodiscard]] virtual std::shared_ptr<const Stream> create_stream() = 0;
    [[nodiscard]] virtual std::unique_ptr<DeviceEvent> create_event() = 0;

    /// Makes later work on `stream` wait for a cudaEvent_t of the program's.
    virtual void follow(void* event, Stream stream) = 0;

    /// Has no timeout, so it is only for a stream that waits for no peer.
    virtual void wait(Stream stream) = 0;

    /// Throws `unsupported` if `stream` is recording a CUDA graph, and so runs nothing.
    virtual void refuse_capture(Stream stream) = 0;

protected:
    ~Device() = default;

private:
    /// Returns the thread's earlier capture mode.
    virtual int enter() = 0;
    virtual void leave(int capture_mode) noexcept = 0;
    virtual void pin(void* pages, std::size_t bytes) = 0;
    virtual void unpin(void* pages) noexcept = 0;
};

/// Whether this is cudaStreamPerThread, which on another thread names another stream.
[[nodiscard]] inline bool belongs_to_thread(Stream stream) noexcept {
    return reinterpret_cast<std::uintptr_t>(stream.handle) == 2;
}

/// The CUDA module's entry. Without a driver or a GPU, `count` and `open` throw `unsupported`.
struct CudaModule {
    /// As "13.0": the newest CUDA that the driver can run. Empty if there is no driver.
    std::string (*driver_version)();
    int (*count)();
    Device& (*open)(const void* memory);
};

/// Throws `unsupported`, with the reason, if the module does not load.
[[nodiscard]] const CudaModule& cuda_module();

/// The GPU that holds `memory`, or else the calling thread's current one.
[[nodiscard]] inline Device& open_device(const void* memory = nullptr) {
    return cuda_module().open(memory);
}

}  // namespace faro
