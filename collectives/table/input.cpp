#include "collectives/table/input.hpp"

#include "collectives/table/schema.hpp"

namespace faro::table {

Input::Input(ArrowArrayStream& stream, int rank) : stream_(stream) {
    if (stream.release == nullptr)
        fail(ErrorCode::invalid_argument, "the stream is null, or was released");
    Owned<ArrowSchema> schema;
    check(stream.get_schema(&stream, &schema));
    schema_ = import_type(schema, rank);
    if (schema_.form != Form::structure) {
        fail(ErrorCode::invalid_argument, "the stream is a column of {}, not a table",
             schema_.describe());
    }
    schema_.name.clear();
    schema_.flags = 0;
    width_ = schema_.children.size();
    columns_ = drop_pandas_index(schema_);
}

View* Input::next(bool keep) {
    if (!keep) batches_[current_].array.reset();
    current_ = 1 - current_;
    auto& [array, views] = batches_[current_];
    array.reset();
    check(stream_.get_next(&stream_, &array));
    if (array.release == nullptr) return nullptr;
    if (std::cmp_not_equal(array.n_children, width_) || array.children == nullptr) {
        fail(ErrorCode::invalid_argument, "a batch has {} columns, but its schema {}",
             array.n_children, width_);
    }

    std::vector<ArrowArray*> columns;
    columns.reserve(columns_.size());
    for (const auto column : columns_) columns.push_back(array.children[column]);
    ArrowArray table = array;
    table.n_children = std::ssize(columns);
    table.children = columns.data();
    views.resize(schema_.nodes);
    import_array(schema_, &table, views.data());

    auto& root = views[0];
    for (std::uint64_t row = 0; root.validity != nullptr && row < root.length; ++row) {
        if (!root.valid(root.offset + row))
            fail(ErrorCode::invalid_argument,
                 "a whole row is null, as in a struct column but no table");
    }
    root.validity = nullptr;
    return views.data();
}

void Input::check(int status) {
    if (status == 0) return;
    const char* text = stream_.get_last_error(&stream_);
    fail(ErrorCode::aborted, "reading it failed: {}", text ? text : errno_text(status));
}

}  // namespace faro::table
