#include "lib/arrow/input.hpp"

namespace faro::arrow {

Input::Input(ArrowArrayStream& stream, int rank, const std::function<void()>& on_batch)
    : stream_(stream) {
    if (stream.release == nullptr)
        fail(ErrorCode::invalid_argument, "the stream is null, or was released");
    Owned<ArrowSchema> schema;
    check(stream.get_schema(&stream, &schema));
    schema_ = import_type(schema, rank);
    if (schema_.layout != ArrayLayout::structure) {
        fail(ErrorCode::invalid_argument, "the stream is a column of {}, not a table",
             schema_.describe());
    }
    schema_.name.clear();
    schema_.flags = 0;
    width_ = schema_.children.size();
    const bool from_pandas = has_pandas_metadata(schema_);
    pandas_ = import_pandas(schema_, [&](std::uint64_t length) {
        const auto rows = count_rows(length, on_batch);
        return rows == length || rows == 0;
    });
    // Only is_empty_index() and is_blank() need to know beforehand whether there are rows.
    const bool matters = from_pandas || schema_.children.empty();
    schema_.may_have_rows = !matters || count_rows(0, on_batch) > 0;
}

/// The number of rows in the stream, or some number above `most`.
std::uint64_t Input::count_rows(std::uint64_t most, const std::function<void()>& on_batch) {
    while (!ended_ && rows_read_ <= most) {
        read(ahead_.emplace_back());
        if (ended_ || ahead_.back().length == 0) ahead_.pop_back();
        on_batch();
    }
    return rows_read_;
}

/// Leaves `array` released at the end of the stream.
void Input::read(Owned<ArrowArray>& array) {
    check(stream_.get_next(&stream_, &array));
    ended_ = array.release == nullptr;
    if (ended_) return;
    if (std::cmp_not_equal(array.n_children, width_) || (width_ > 0 && array.children == nullptr)) {
        fail(ErrorCode::invalid_argument, "a batch has {} columns, but its schema {}",
             array.n_children, width_);
    }
    if (array.length < 0 || array.offset < 0) throw Malformed(schema_);
    rows_read_ += array.length;
}

void Input::fill_range(const RangeIndex& range, Batch& batch) const {
    const auto& array = batch.array;
    // A batch's offset applies to its columns too.
    batch.range_values.resize(static_cast<std::size_t>(array.offset) + array.length);
    for (std::int64_t row = 0; row < array.length; ++row) {
        batch.range_values[array.offset + row] =
            static_cast<std::uint64_t>(range.start) +
            (rows_given_ + row) * static_cast<std::uint64_t>(range.step);
    }
}

std::unique_ptr<Batch> Input::next() {
    auto batch = next_without_views();
    if (batch) batch->make_views(schema_);
    return batch;
}

std::unique_ptr<Batch> Input::next_without_views() {
    auto batch = std::make_unique<Batch>();
    auto& array = batch->array;
    if (!ahead_.empty()) {
        std::swap<ArrowArray>(array, ahead_.front());
        ahead_.pop_front();
    } else if (!ended_) {
        read(array);
    }
    if (array.release == nullptr) return nullptr;

    auto& columns = batch->columns;
    columns.reserve(schema_.children.size());
    for (const auto column : pandas_.columns) columns.push_back(array.children[column]);
    if (pandas_.range) {
        auto& range = batch->range;
        auto& range_buffers = batch->range_buffers;
        fill_range(*pandas_.range, *batch);
        range_buffers[1] = batch->range_values.data();
        range.length = std::ssize(batch->range_values);
        range.n_buffers = std::ssize(range_buffers);
        range.buffers = range_buffers.data();
        columns.push_back(&range);
    }
    rows_given_ += array.length;
    batch->table = array;
    batch->table.n_children = std::ssize(columns);
    batch->table.children = columns.data();
    return batch;
}

void Batch::make_views(const Type& schema) {
    views.resize(schema.nodes);
    import_array(schema, &table, views.data());

    auto& root = views[0];
    for (std::uint64_t row = 0; root.validity != nullptr && row < root.length; ++row) {
        if (!root.valid(root.offset + row))
            fail(ErrorCode::invalid_argument,
                 "a whole row is null, as in a struct column but no table");
    }
    root.validity = nullptr;
}

void Input::check(int status) {
    if (status == 0) return;
    const char* text = stream_.get_last_error(&stream_);
    fail(ErrorCode::aborted, "reading it failed: {}", text ? text : errno_text(status));
}

}  // namespace faro::arrow
