// Seeded Arrow tables in host and GPU memory, and their rows as text.
#pragma once

#include "lib/arrow/array_copy.hpp"
#include "tests/collectives/table/source.hpp"
#include "tests/device/gpus.hpp"

#include <deque>
#include <random>

namespace faro::test {

/// One batch in host memory. Its columns have offsets of their own, and so has the batch.
class RandomTable {
public:
    /// Columns whose names end in "?" have nulls. Values repeat, so that equal keys occur.
    RandomTable(arrow::Type of, std::int64_t rows, std::uint64_t seed)
        : type(std::move(of)), random_(seed) {
        const auto offset = static_cast<std::int64_t>(random_() % 11);
        root = make(type, rows + offset);
        root->offset = offset;
        root->length = rows;
    }

    arrow::Type type;
    ArrowArray* root = nullptr;

private:
    std::byte* add_buffer(std::size_t bytes) {
        auto& buffer = buffers_.emplace_back(bytes + 1);
        for (auto& byte : buffer) byte = static_cast<std::byte>(random_());
        return buffer.data();
    }

    /// Offsets of mostly short values. Returns their end.
    std::uint64_t add_offsets(std::size_t width, std::size_t slots, std::size_t longest,
                              std::vector<const void*>& list) {
        auto* const offsets = add_buffer((slots + 1) * width);
        std::uint64_t end = random_() % 3;
        for (std::size_t slot = 0; slot <= slots; ++slot) {
            if (slot > 0) end += random_() % (random_() % 4 == 0 ? longest : 3);
            std::memcpy(offsets + slot * width, &end, width);
        }
        list.push_back(offsets);
        return end;
    }

    ArrowArray* make(const arrow::Type& node, std::int64_t rows) {
        using enum arrow::ArrayLayout;
        const bool is_root = &node == &type;
        const std::size_t offset = is_root ? 0 : random_() % 11;
        const auto slots = offset + rows;
        const bool nulls = node.name.ends_with('?');
        auto& buffers = lists_.emplace_back();
        auto& children = children_.emplace_back();
        if (node.layout != null) buffers.push_back(nulls ? add_buffer(slots / 8 + 1) : nullptr);
        if (node.layout == boolean) buffers.push_back(add_buffer(slots / 8 + 1));
        if (node.layout == fixed) {
            auto* const values = add_buffer(slots * node.width);
            for (std::size_t slot = 1; slot < slots; slot += 1 + random_() % 4)
                std::memmove(values + slot * node.width, values + random_() % slot * node.width,
                             node.width);
            buffers.push_back(values);
        }
        if (node.layout == binary)
            buffers.push_back(add_buffer(
                add_offsets(node.width, slots, node.name == "large" ? 900 : 70, buffers)));
        const auto items = node.layout == arrow::ArrayLayout::list
                               ? add_offsets(node.width, slots, 5, buffers)
                               : slots;
        for (const auto& child : node.children)
            children.push_back(make(child, static_cast<std::int64_t>(items)));
        return &arrays_.emplace_back(
            ArrowArray{rows, nulls ? -1 : 0, static_cast<std::int64_t>(offset), std::ssize(buffers),
                       std::ssize(children), buffers.data(), children.data(), nullptr,
                       [](ArrowArray* self) { self->release = nullptr; }, nullptr});
    }

    std::mt19937_64 random_;
    std::deque<Bytes> buffers_;
    std::deque<std::vector<const void*>> lists_;
    std::deque<std::vector<ArrowArray*>> children_;
    std::deque<ArrowArray> arrays_;
};

/// A device stream of some batches, which it copies to the GPU unless its type is the CPU.
class DeviceSource : public ArrowDeviceArrayStream {
public:
    DeviceSource(const arrow::Type& type, const std::vector<const ArrowArray*>& batches, Gpu& gpu,
                 ArrowDeviceType memory = ARROW_DEVICE_CUDA)
        : ArrowDeviceArrayStream{}, type_(type) {
        const arrow::ArrayCopier copier{
            [&](std::size_t bytes) { return gpu.device.allocate(bytes + 1); },
            [&](void* to, const void* from, std::size_t bytes) {
                gpu.device.copy(to, from, bytes, gpu.stream);
                gpu.finish();
            }};
        for (const auto* batch : batches) {
            // A batch must outlive its release, since cudaFree would wait for every stream.
            if (memory != ARROW_DEVICE_CPU)
                copy_array(type, batch, copier, &copies_.emplace_back());
            unread_.push_back(memory != ARROW_DEVICE_CPU ? copies_.back() : *batch);
            unread_.back().release = [](ArrowArray* self) { self->release = nullptr; };
        }
        device_type = memory;
        private_data = this;
        get_schema = [](ArrowDeviceArrayStream* self, ArrowSchema* out) {
            arrow::export_type(of(self).type_, out);
            return 0;
        };
        get_next = [](ArrowDeviceArrayStream* self, ArrowDeviceArray* out) {
            auto& unread = of(self).unread_;
            *out = {unread.empty() ? ArrowArray{} : unread.front(),
                    0,
                    self->device_type,
                    of(self).sync_event,
                    {}};
            if (!unread.empty()) unread.pop_front();
            return 0;
        };
        get_last_error = [](ArrowDeviceArrayStream*) -> const char* { return nullptr; };
        release = [](ArrowDeviceArrayStream* self) { self->release = nullptr; };
    }

    [[nodiscard]] const ArrowArray& batch(std::size_t number) const { return unread_.at(number); }
    cudaEvent_t* sync_event = nullptr;

private:
    static DeviceSource& of(ArrowDeviceArrayStream* self) {
        return *static_cast<DeviceSource*>(self->private_data);
    }

    arrow::Type type_;
    std::deque<Owned<ArrowArray>> copies_;
    std::deque<ArrowArray> unread_;
};

inline std::string value_text(const arrow::Type& type, const arrow::View* view, std::uint64_t row) {
    using arrow::ArrayLayout;
    const auto slot = view->offset + row;
    if (view->absent || !view->valid(slot)) return "null";
    if (type.layout == ArrayLayout::boolean)
        return arrow::load_bit(view->first, slot) ? "true" : "false";
    if (type.layout == ArrayLayout::dictionary)
        return value_text(type.children[0], view->values, view->index_at(type, slot));
    std::string text = "(";
    if (type.layout == ArrayLayout::list) {
        const auto [first, count] = view->items_at(type, slot);
        for (auto item = first; item < first + count; ++item)
            text += value_text(type.children[0], view + 1, item) + ",";
    } else if (type.layout == ArrayLayout::structure) {
        for (const auto& child : type.children)
            text += value_text(child, view + child.at, slot) + ",";
    } else {
        text += as_text(view->bytes_at(type, slot));
    }
    return text + ")";
}

/// Also checks each column's count of nulls.
inline void add_rows(const arrow::Type& type, const ArrowArray& batch,
                     std::vector<std::string>& rows) {
    std::vector<arrow::View> views(type.nodes);
    import_array(type, &batch, views.data());
    for (std::int64_t row = 0; row < batch.length; ++row)
        rows.push_back(value_text(type, views.data(), row));
    for (std::size_t number = 0; const auto& column : type.children) {
        const auto& view = views[column.at];
        std::int64_t nulls = 0;
        for (std::uint64_t row = 0; row < view.length; ++row)
            nulls += view.absent || !view.valid(view.offset + row) ? 1 : 0;
        EXPECT_EQ(batch.children[number++]->null_count, nulls) << column.name;
    }
}

inline arrow::Type type_of(const Table& table) {
    Owned<ArrowSchema> exported;
    table.export_schema(&exported);
    return arrow::import_type(exported, 0);
}

inline std::vector<std::string> host_rows(const Table& table) {
    const auto type = type_of(table);
    Owned<ArrowArrayStream> stream;
    table.export_stream(&stream);
    std::vector<std::string> rows;
    for (Owned<ArrowArray> batch;; batch.reset()) {
        EXPECT_EQ(stream.get_next(&stream, &batch), 0) << stream.get_last_error(&stream);
        if (batch.release == nullptr) return rows;
        add_rows(type, batch, rows);
    }
}

/// Releases `batch`.
inline void add_gpu_rows(const arrow::Type& type, ArrowDeviceArray& batch, Gpu& gpu,
                         std::vector<std::string>& rows) {
    const Owned on_gpu(&batch.array);
    EXPECT_EQ(batch.device_type, ARROW_DEVICE_CUDA);
    EXPECT_EQ(batch.device_id, gpu.device.facts().ordinal);
    const auto& first = *on_gpu.children[0];
    EXPECT_TRUE(first.n_buffers < 2 || gpu.device.holds(first.buffers[1]));
    const arrow::ArrayCopier copier{[](std::size_t bytes) {
                                        return std::shared_ptr<std::byte>(
                                            new std::byte[bytes + 1],
                                            std::default_delete<std::byte[]>());
                                    },
                                    [&](void* to, const void* from, std::size_t bytes) {
                                        gpu.device.copy(to, from, bytes, gpu.stream);
                                        gpu.finish();
                                    }};
    Owned<ArrowArray> copy;
    copy_array(type, &on_gpu, copier, &copy);
    add_rows(type, copy, rows);
}

/// Reads the table as a stream, and as one batch, which must agree.
inline std::vector<std::string> gpu_rows(const Table& table, Gpu& gpu) {
    const auto type = type_of(table);
    Owned<ArrowDeviceArrayStream> stream;
    table.export_device_stream(&stream, gpu.stream);
    std::vector<std::string> rows;
    for (;;) {
        ArrowDeviceArray batch{};
        EXPECT_EQ(stream.get_next(&stream, &batch), 0) << stream.get_last_error(&stream);
        if (batch.array.release == nullptr) break;
        add_gpu_rows(type, batch, gpu, rows);
    }
    ArrowDeviceArray whole{};
    table.export_device_array(&whole, gpu.stream);
    std::vector<std::string> at_once;
    add_gpu_rows(type, whole, gpu, at_once);
    EXPECT_TRUE(at_once == rows);
    return rows;
}

}  // namespace faro::test
