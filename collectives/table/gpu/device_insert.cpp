#include "collectives/table/gpu/device_insert.hpp"

#include "collectives/communicator/state.hpp"
#include "collectives/shuffle/producer.hpp"
#include "collectives/table/gpu/gpu_partitioner.hpp"
#include "lib/arrow/array_copy.hpp"

namespace faro::table {
namespace {

bool is_gpu_memory(ArrowDeviceType type) noexcept {
    return type == ARROW_DEVICE_CUDA || type == ARROW_DEVICE_CUDA_MANAGED;
}

/// The first buffer that has values, if there is one.
const void* some_buffer(const ArrowArray& array) noexcept {
    if (array.length > 0 && array.n_buffers > 1 && array.buffers != nullptr && array.buffers[1])
        return array.buffers[1];
    for (std::int64_t child = 0; array.children != nullptr && child < array.n_children; ++child) {
        if (array.children[child] == nullptr) continue;
        if (const auto* buffer = some_buffer(*array.children[child])) return buffer;
    }
    return nullptr;
}

/// A device stream as a plain one, which gives a batch only once its buffers have been written.
/// Only Input calls it, so it may throw.
class ReadyBatches : public ArrowArrayStream {
public:
    ReadyBatches(const Producer& producer, ArrowDeviceArrayStream& source)
        : ArrowArrayStream{}, producer_(producer), source_(source) {
        get_schema = [](ArrowArrayStream* self, ArrowSchema* out) {
            return source_of(self).get_schema(&source_of(self), out);
        };
        get_next = [](ArrowArrayStream* self, ArrowArray* out) {
            return static_cast<ReadyBatches*>(self)->next(out);
        };
        get_last_error = [](ArrowArrayStream* self) {
            return source_of(self).get_last_error(&source_of(self));
        };
        if (source.release != nullptr) release = [](ArrowArrayStream*) {};
    }

private:
    static ArrowDeviceArrayStream& source_of(ArrowArrayStream* self) noexcept {
        return static_cast<ReadyBatches*>(self)->source_;
    }

    int next(ArrowArray* out) {
        ArrowDeviceArray batch{};
        if (const int status = source_.get_next(&source_, &batch); status != 0) return status;
        *out = batch.array;
        if (out->release == nullptr) return 0;
        if (batch.device_type != source_.device_type) {
            fail(ErrorCode::invalid_argument, "a batch is on device type {}, but its stream on {}",
                 batch.device_type, source_.device_type);
        }
        const bool on_gpu = is_gpu_memory(batch.device_type);
        if (out->length == 0 || batch.device_type == ARROW_DEVICE_CPU) return 0;
        const auto* const buffer = on_gpu ? some_buffer(*out) : nullptr;
        auto& device = producer_.account()->budget().gpu()->open(buffer);
        if (buffer != nullptr && !device.holds(buffer)) {
            fail(ErrorCode::invalid_argument,
                 "a batch is not in the memory of GPU {}, which this rank's shuffles use",
                 device.facts().ordinal);
        }
        if (batch.sync_event != nullptr) {
            // On a stream of its own, which may stay blocked if the shuffle fails.
            const auto waiting = device.create_stream();
            const auto written = device.create_event();
            device.follow(*static_cast<void**>(batch.sync_event), *waiting);
            written->record(*waiting);
            producer_.await(*written);
        }
        return 0;
    }

    const Producer& producer_;
    ArrowDeviceArrayStream& source_;
};

/// The sender of one stream's batches in GPU memory.
class GpuStreamSender {
public:
    GpuStreamSender(SendContext& context, const Type& schema, StreamSender& host)
        : context_(context),
          gpu_(*context.producer.account()->budget().gpu()),
          schema_(schema),
          host_(host),
          has_kernels_(has_kernels_for(schema)) {}

    void send(std::unique_ptr<Batch> batch) {
        if (batch->table.length == 0) return context_.schemas.poll();
        try {
            if (send_on_gpu(*batch)) return;
        } catch (...) {
            // The kernels may still be reading the batch.
            partitioner_.reset();
            stream_.reset();
            throw;
        }
        download(*batch);
        host_.send(std::move(batch));
    }

    void finish() {
        if (partitioner_) partitioner_->await_sends(0);
        host_.finish();
    }

private:
    /// False, with nothing sent, if the batch must go through host memory.
    bool send_on_gpu(Batch& batch) {
        const auto& table = batch.table;
        check_shape(schema_, &table);
        const bool has_null_rows = table.null_count != 0 && table.buffers[0] != nullptr;
        if (!has_kernels_ || has_null_rows || !batch.range_values.empty() || !open_stream())
            return false;
        std::vector<gpu::Column> columns;
        for (const auto& type : schema_.children)
            columns.push_back(import_column(type, table, table.children[columns.size()]));
        host_.announce(summarize(table, columns));
        const auto has_nulls = [&](const Type& type) {
            const auto& column = columns[&type - schema_.children.data()];
            return column.validity != nullptr || column.layout == gpu::Layout::null;
        };
        if (!GpuPartitioner::takes(context_.producer, host_.keys()) ||
            (host_.fit() && host_.fit()->may_fail(has_nulls))) {
            return false;
        }

        if (!partitioner_) {
            partitioner_.emplace(context_.producer, *stream_, schema_, host_.type_number(),
                                 host_.keys(), context_.sizes);
        }
        const std::uint64_t rows = table.length;
        partitioner_->begin(std::move(columns), rows);
        for (std::uint64_t row = 0; row < rows;) {
            if (row > 0) context_.schemas.poll();
            const auto sent = partitioner_->send_some(row);
            if (sent == 0) explain_fault(batch);
            context_.sent_rows += sent;
            context_.rows_partitioned_on_gpu += sent;
            row += sent;
        }
        stream_->wait();
        return true;
    }

    bool open_stream() {
        try {
            if (!stream_) stream_.emplace(gpu_);
        } catch (const Error& error) {
            if (error.code() != ErrorCode::unsupported) throw;
            has_kernels_ = false;
            static std::atomic<bool> warned = false;
            if (!warned.exchange(true)) {
                context_.producer.group().channel().runtime().log().warn(
                    "GPU tables are partitioned in host memory, because {}", error.what());
            }
        }
        return has_kernels_;
    }

    gpu::Column import_column(const Type& type, const ArrowArray& table, const ArrowArray* array) {
        check_shape(type, array);
        if (array->length - table.offset < table.length) throw Malformed(schema_);
        auto column = gpu_column(type);
        if (column.layout == gpu::Layout::null) return column;
        const auto buffer = [&](int number) {
            const auto* memory = static_cast<const std::byte*>(array->buffers[number]);
            if (memory == nullptr || gpu_.device()->holds(memory)) return memory;
            fail(ErrorCode::invalid_argument, R"(column "{}" is not in the memory of GPU {})",
                 type.name, gpu_.device()->facts().ordinal);
        };
        column.offset = table.offset + array->offset;
        if (array->null_count != 0) column.validity = buffer(0);
        if (column.layout == gpu::Layout::fixed && column.width == 0) return column;
        column.first = buffer(1);
        if (column.first == nullptr) throw Malformed(type);
        if (column.layout != gpu::Layout::binary) return column;
        gpu_.copy(&column.string_bytes,
                  column.first + (column.offset + table.length) * column.width, column.width);
        if (column.string_bytes > 0) column.second = buffer(2);
        if (column.second == nullptr) column.string_bytes = 0;
        return column;
    }

    /// A batch with no buffers that tells only which columns have values.
    Batch summarize(const ArrowArray& table, std::span<const gpu::Column> columns) {
        std::vector<View> views(schema_.nodes);
        for (auto& view : views) view.length = table.length;
        for (std::size_t number = 0; number < columns.size(); ++number) {
            const auto& column = columns[number];
            const auto nulls = table.children[number]->null_count;
            const bool unknown = column.validity != nullptr && (nulls < 0 || nulls >= table.length);
            views[1 + number].absent = column.layout == gpu::Layout::null ||
                                       (unknown && count_valid(column, table.length) == 0);
        }
        return {.views = std::move(views)};
    }

    std::uint64_t count_valid(const gpu::Column& column, std::uint64_t rows) {
        const auto memory = stream_->allocate(sizeof(std::uint64_t));
        const std::span total(reinterpret_cast<std::uint64_t*>(memory.get()), 1);
        stream_->upload(total, {0});
        stream_->launch(&gpu::Kernels::count_bits, column.validity, column.offset, rows,
                        total.data());
        return stream_->download(total)[0];
    }

    /// Makes the batch one in host memory.
    void download(Batch& batch) const {
        const ArrayCopier copier{
            [](std::size_t bytes) {
                const auto memory = std::make_shared_for_overwrite<std::byte[]>(bytes + 1);
                return std::shared_ptr<std::byte>(memory, memory.get());
            },
            [this](void* to, const void* from, std::size_t bytes) { gpu_.copy(to, from, bytes); }};
        ArrowArray copy{};
        copy_array(schema_, &batch.table, copier, &copy);
        batch.array.reset();
        batch.table = static_cast<ArrowArray&>(batch.array) = copy;
        batch.make_views(schema_);
    }

    /// The host's code names the bad value.
    [[noreturn]] void explain_fault(Batch& batch) const {
        download(batch);
        std::vector<std::uint32_t> partitions(batch.rows());
        host_.keys().assign(batch.views.data(), batch.views[0].offset, partitions);
        for (const auto& column : schema_.children) {
            const auto& view = batch.views[column.at];
            const auto first = view.offset + batch.views[0].offset;
            for (auto slot = first; slot < first + batch.rows(); ++slot) {
                if (column.layout == ArrayLayout::binary && view.valid(slot))
                    std::ignore = view.bytes_at(column, slot);
            }
        }
        throw Malformed(schema_);
    }

    SendContext& context_;
    GpuMemory& gpu_;
    const Type& schema_;
    StreamSender& host_;
    bool has_kernels_;
    std::optional<KernelStream> stream_;
    std::optional<GpuPartitioner> partitioner_;
};

}  // namespace

void send_device_stream(SendContext& context, ArrowDeviceArrayStream& stream) {
    const auto type = stream.device_type;
    if (stream.release != nullptr && !is_gpu_memory(type) && type != ARROW_DEVICE_CPU &&
        type != ARROW_DEVICE_CUDA_HOST) {
        fail(ErrorCode::unsupported, "it is on device type {}, but faro takes only CPU and CUDA",
             type);
    }
    ReadyBatches batches(context.producer, stream);
    if (!is_gpu_memory(type)) return send_stream(context, batches);
    Input input(batches, context.producer.rank(), [&] { context.schemas.poll(); });
    StreamSender host(context, input.schema());
    GpuStreamSender sender(context, input.schema(), host);
    while (auto batch = input.next_without_views()) sender.send(std::move(batch));
    sender.finish();
}

}  // namespace faro::table
