// The public Table's exports to GPU memory.
#include "collectives/table/exported_stream.hpp"
#include "collectives/table/gpu/gpu_batches.hpp"
#include "lib/arrow/array_copy.hpp"
#include "lib/device/release_after.hpp"

namespace faro {
namespace {

using namespace table;

/// Large enough that an engine's kernels fill the GPU, and far below the limit of 32-bit offsets.
constexpr std::uint64_t gpu_batch_bytes = 256 * MiB;

/// The batches of one export. What the kernels cannot read is put together in host memory.
class DeviceBatches {
public:
    DeviceBatches(std::shared_ptr<const TableContents> contents, Stream reader)
        : contents_(std::move(contents)), gpu_(contents_->gpu), reader_(reader) {
        gpu_->open(nullptr).refuse_capture(reader);
        try {
            if (GpuBatches::takes(*contents_)) on_gpu_.emplace(contents_, *gpu_, reader);
        } catch (const Error& error) {
            if (error.code() != ErrorCode::unsupported) throw;
        }
    }

    [[nodiscard]] const Type& schema() const noexcept { return contents_->catalog->schema(); }

    void next(ArrowDeviceArray* out) {
        Owned<ArrowArray> batch;
        if (on_gpu_) {
            on_gpu_->next(gpu_batch_bytes, &batch);
            if (batch.length == 0) batch.reset();
        } else {
            if (!on_host_) on_host_.emplace(contents_);
            on_host_->next(&batch);
            if (batch.release != nullptr) upload(batch);
        }
        give(batch, out);
    }

    void whole(ArrowDeviceArray* out) {
        Owned<ArrowArray> batch;
        if (on_gpu_) {
            on_gpu_->next(UINT64_MAX, &batch);
        } else {
            export_one_batch(contents_, &batch);
            upload(batch);
        }
        give(batch, out);
    }

private:
    void upload(Owned<ArrowArray>& batch) const {
        const ArrayCopier copier{
            [this](std::size_t bytes) {
                return for_stream(*gpu_->device(), reader_, gpu_->borrow(bytes));
            },
            [this](void* to, const void* from, std::size_t bytes) { gpu_->copy(to, from, bytes); }};
        ArrowArray copy{};
        copy_array(schema(), &batch, copier, &copy);
        batch.reset();
        static_cast<ArrowArray&>(batch) = copy;
    }

    void give(ArrowArray& batch, ArrowDeviceArray* out) const noexcept {
        *out = {std::exchange(batch, {}),
                gpu_->device()->facts().ordinal,
                ARROW_DEVICE_CUDA,
                nullptr,
                {}};
    }

    std::shared_ptr<const TableContents> contents_;
    std::shared_ptr<GpuMemory> gpu_;
    Stream reader_;
    std::optional<GpuBatches> on_gpu_;
    std::optional<TableBatches> on_host_;
};

}  // namespace

void Table::export_device_stream(ArrowDeviceArrayStream* out, Stream stream) const {
    export_batches<DeviceBatches, ArrowDeviceArray>(out, contents(), stream);
    out->device_type = ARROW_DEVICE_CUDA;
}

void Table::export_device_array(ArrowDeviceArray* out, Stream stream) const {
    DeviceBatches(contents(), stream).whole(out);
}

}  // namespace faro
