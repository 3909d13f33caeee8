#include "perf/table_input.hpp"

#include <algorithm>
#include <cstring>

namespace faro::perf {
namespace {

constexpr std::array column_names{"key", "number", "first", "second", "text"};

template <class Structure>
void mark_released(Structure* structure) {
    structure->release = nullptr;
}

}  // namespace

void copy_bytes(Gpu* gpu, void* to, const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    if (gpu == nullptr) {
        std::memcpy(to, from, bytes);
    } else {
        gpu->copy(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
    }
}

TableInput::TableInput(Gpu* gpu, std::uint64_t first, std::size_t rows, bool strings)
    : gpu_(gpu), first_(first), rows_(rows), columns_(TableRow::words + (strings ? 1 : 0)) {
    for (std::size_t row = 0; row < rows; ++row) checksum_ += TableRow(first + row).bits;
    for (std::size_t column = 0; column < TableRow::words; ++column) make_words(column);
    if (!strings) return;
    make_validity(columns_[TableRow::nullable_column], &TableRow::has_word);
    make_validity(columns_.back(), &TableRow::has_text);
    make_strings(columns_.back());
}

std::byte* TableInput::allocate(std::size_t bytes) {
    // Arrow recommends this padding.
    bytes = bytes / 64 * 64 + 64;
    if (gpu_ != nullptr) return memory_.emplace_back(gpu_->allocate(bytes)).get();
    const auto block = std::make_shared<std::vector<std::byte>>(bytes);
    return memory_.emplace_back(block, block->data()).get();
}

void TableInput::make_words(std::size_t column) {
    auto* values = allocate(rows_ * sizeof(std::uint64_t));
    columns_[column].buffers[1] = values;
    std::vector<std::uint64_t> part;
    for (std::size_t start = 0; start < rows_; start += part.size()) {
        part.resize(std::min(rows_at_once, rows_ - start));
        auto number = first_ + start;
        for (auto& word : part) word = TableRow(number++).word(column);
        copy_bytes(gpu_, values + start * sizeof part[0], part.data(),
                   part.size() * sizeof part[0]);
    }
}

void TableInput::make_validity(Column& column, bool (TableRow::*is_valid)() const) {
    std::vector<std::uint8_t> bits((rows_ + 7) / 8);
    for (std::size_t row = 0; row < rows_; ++row) {
        const bool valid = (TableRow(first_ + row).*is_valid)();
        bits[row / 8] |= static_cast<std::uint8_t>(static_cast<unsigned>(valid) << row % 8);
        column.nulls += valid ? 0 : 1;
    }
    auto* validity = allocate(bits.size());
    copy_bytes(gpu_, validity, bits.data(), bits.size());
    column.buffers[0] = validity;
}

void TableInput::make_strings(Column& column) {
    constexpr std::size_t longest = 16;
    std::size_t total = 0;
    for (std::size_t row = 0; row < rows_; ++row) total += TableRow(first_ + row).text_size();
    auto* offsets = allocate((rows_ + 1) * sizeof(std::int32_t));
    auto* characters = allocate(total);
    column.buffers[1] = offsets;
    column.buffers[2] = characters;

    std::vector<std::int32_t> ends(rows_at_once + 1);
    std::vector<char> text(rows_at_once * longest);
    std::size_t written = 0;
    for (std::size_t start = 0; start < rows_; start += rows_at_once) {
        const auto count = std::min(rows_at_once, rows_ - start);
        std::size_t used = 0;
        ends[0] = static_cast<std::int32_t>(written);
        for (std::size_t index = 0; index < count; ++index) {
            const TableRow row(first_ + start + index);
            // A fixed count is quicker, and the next row overwrites the surplus.
            for (std::size_t at = 0; at < longest; ++at) text[used + at] = row.character(at);
            used += row.text_size();
            ends[index + 1] = static_cast<std::int32_t>(written + used);
        }
        copy_bytes(gpu_, offsets + start * sizeof ends[0], ends.data(),
                   (count + 1) * sizeof ends[0]);
        copy_bytes(gpu_, characters + written, text.data(), used);
        written += used;
    }
}

ArrowSchema TableInput::schema() {
    for (std::size_t index = 0; index < columns_.size(); ++index) {
        ArrowSchema& field = fields_[index] = {};
        field.format = index < TableRow::words ? "l" : "u";
        field.name = column_names[index];
        field.flags = ARROW_FLAG_NULLABLE;
        field.release = mark_released;
        field_pointers_[index] = &field;
    }
    ArrowSchema whole{};
    whole.format = "+s";
    whole.n_children = std::ssize(columns_);
    whole.children = field_pointers_.data();
    whole.release = mark_released;
    return whole;
}

ArrowArray TableInput::next_batch() {
    ArrowArray whole{};
    if (std::exchange(given_, true)) return whole;
    whole.length = static_cast<std::int64_t>(rows_);
    whole.n_buffers = 1;
    whole.buffers = &no_validity_;
    whole.n_children = std::ssize(columns_);
    whole.children = array_pointers_.data();
    whole.release = mark_released;
    for (std::size_t index = 0; index < columns_.size(); ++index) {
        ArrowArray& array = arrays_[index] = {};
        array.length = whole.length;
        array.null_count = columns_[index].nulls;
        array.n_buffers = index < TableRow::words ? 2 : 3;
        array.buffers = columns_[index].buffers.data();
        array.release = mark_released;
        array_pointers_[index] = &array;
    }
    return whole;
}

template <class ArrowStream>
ArrowStream TableInput::stream() {
    given_ = false;
    ArrowStream batches{};
    batches.private_data = this;
    batches.get_schema = [](ArrowStream* self, ArrowSchema* out) {
        *out = static_cast<TableInput*>(self->private_data)->schema();
        return 0;
    };
    batches.get_last_error = [](ArrowStream* /*self*/) -> const char* { return nullptr; };
    batches.release = mark_released;
    return batches;
}

void TableInput::insert_into(TableShuffle& shuffle) {
    if (gpu_ == nullptr) {
        auto batches = stream<ArrowArrayStream>();
        batches.get_next = [](ArrowArrayStream* self, ArrowArray* out) {
            *out = static_cast<TableInput*>(self->private_data)->next_batch();
            return 0;
        };
        return shuffle.insert(&batches);
    }
    auto batches = stream<ArrowDeviceArrayStream>();
    batches.device_type = ARROW_DEVICE_CUDA;
    batches.get_next = [](ArrowDeviceArrayStream* self, ArrowDeviceArray* out) {
        auto& input = *static_cast<TableInput*>(self->private_data);
        *out = {input.next_batch(), input.gpu_->ordinal(), ARROW_DEVICE_CUDA, nullptr, {}};
        return 0;
    };
    shuffle.insert_device_stream(&batches);
}

}  // namespace faro::perf
