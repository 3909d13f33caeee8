// A stream of faro's own on which the table kernels run.
#pragma once

#include "collectives/table/gpu/kernels.hpp"
#include "lib/arrow/type.hpp"
#include "lib/base/error.hpp"
#include "lib/memory/gpu_memory.hpp"

namespace faro::table {

/// Whether the kernels can handle every column.
[[nodiscard]] bool has_kernels_for(const arrow::Type& schema) noexcept;

/// A column of such a schema, with no buffers yet.
[[nodiscard]] gpu::Column gpu_column(const arrow::Type& type) noexcept;

/// The stream waits for no other, so waiting for it takes a bounded time. Not thread-safe.
class KernelStream {
public:
    /// Throws `unsupported` if the kernels were not built, or cannot run on this GPU.
    explicit KernelStream(const GpuMemory& gpu);
    KernelStream(const KernelStream&) = delete;
    KernelStream& operator=(const KernelStream&) = delete;
    /// Waits for the stream.
    ~KernelStream();

    [[nodiscard]] Stream stream() const noexcept { return *stream_; }
    void wait() const { device_.wait(stream()); }

    /// GPU memory that is kept until the work on the stream has finished with it.
    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const;

    template <class Kernel, class... Arguments>
    void launch(Kernel gpu::Kernels::*kernel, const Arguments&... arguments) const {
        const Device::Current current(device_);
        try {
            (kernels_.*kernel)(arguments..., stream().handle);
        } catch (const std::exception& error) {
            fail(ErrorCode::system, "CUDA cannot run a kernel: {}", error.what());
        }
    }

    /// Copies from pageable memory have read their source when they return.
    template <class T>
    void upload(std::span<T> to, const std::vector<T>& values) const {
        device_.copy(to.data(), values.data(), values.size() * sizeof(T), stream());
    }

    /// Waits for the stream.
    template <class T>
    [[nodiscard]] std::vector<T> download(std::span<T> from) const {
        std::vector<T> values(from.size());
        device_.copy(values.data(), from.data(), from.size_bytes(), stream());
        wait();
        return values;
    }

private:
    const GpuMemory& gpu_;
    Device& device_;
    const gpu::Kernels& kernels_;
    std::shared_ptr<const Stream> stream_;
};

}  // namespace faro::table
