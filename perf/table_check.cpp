#include "perf/table_check.hpp"

#include "lib/base/error.hpp"

#include <algorithm>

namespace faro::perf {
namespace {

struct Release {
    template <class Structure>
    void operator()(Structure* held) const {
        held->release(held);
    }
};

template <class Structure>
using Releasing = std::unique_ptr<Structure, Release>;

ArrowArray& array_of(ArrowArray& batch) {
    return batch;
}

ArrowArray& array_of(ArrowDeviceArray& batch) {
    return batch.array;
}

template <class T>
std::vector<T> fetch(Gpu* gpu, const void* buffer, std::size_t start, std::size_t count) {
    std::vector<T> values(count);
    copy_bytes(gpu, values.data(), static_cast<const T*>(buffer) + start, count * sizeof(T));
    return values;
}

/// Some rows of a column, in host memory. For strings the values are offsets, and one more.
template <class T>
struct ColumnPart {
    ColumnPart(Gpu* gpu, const ArrowArray& column, std::size_t start, std::size_t count) {
        start += column.offset;
        values = fetch<T>(gpu, column.buffers[1], start, count + (column.n_buffers == 3 ? 1 : 0));
        if (column.buffers[0] == nullptr) return;
        first_bit = start % 8;
        validity =
            fetch<std::uint8_t>(gpu, column.buffers[0], start / 8, (first_bit + count + 7) / 8);
    }

    [[nodiscard]] bool is_valid(std::size_t index) const {
        index += first_bit;
        return validity.empty() || (validity[index / 8] >> index % 8 & 1) != 0;
    }

    std::vector<T> values;
    std::vector<std::uint8_t> validity;
    std::size_t first_bit = 0;
};

struct TextPart {
    TextPart(Gpu* gpu, const ArrowArray& column, std::size_t start, std::size_t count)
        : offsets(gpu, column, start, count) {
        const auto& ends = offsets.values;
        if (ends.front() < 0 || !std::ranges::is_sorted(ends)) {
            fail(ErrorCode::system, "the result's strings have offsets that are out of order");
        }
        characters = fetch<char>(gpu, column.buffers[2], ends.front(), ends.back() - ends.front());
    }

    [[nodiscard]] bool matches(std::size_t index, const TableRow& row) const {
        if (!row.has_text()) return !offsets.is_valid(index);
        const auto& ends = offsets.values;
        const auto size = static_cast<std::size_t>(ends[index + 1] - ends[index]);
        bool same = offsets.is_valid(index) && size == row.text_size();
        for (std::size_t at = 0; same && at < size; ++at) {
            same = characters[ends[index] - ends[0] + at] == row.character(at);
        }
        return same;
    }

    ColumnPart<std::int32_t> offsets;
    std::vector<char> characters;
};

}  // namespace

void TableCheck::read(const Table& rows, std::size_t partition) {
    const auto number = static_cast<std::int64_t>(partition);
    if (gpu_ == nullptr) {
        ArrowArrayStream stream{};
        rows.export_stream(&stream);
        read_batches<ArrowArrayStream, ArrowArray>(stream, number);
    } else {
        ArrowDeviceArrayStream stream{};
        rows.export_device_stream(&stream, gpu_->stream());
        read_batches<ArrowDeviceArrayStream, ArrowDeviceArray>(stream, number);
    }
}

template <class ArrowStream, class Batch>
void TableCheck::read_batches(ArrowStream& stream, std::int64_t partition) {
    const Releasing<ArrowStream> held_stream(&stream);
    while (true) {
        Batch batch{};
        if (stream.get_next(&stream, &batch) != 0) {
            const char* reason = stream.get_last_error(&stream);
            fail(ErrorCode::system, "cannot read the result: {}", reason != nullptr ? reason : "");
        }
        ArrowArray& array = array_of(batch);
        if (array.release == nullptr) return;
        const Releasing<ArrowArray> held_batch(&array);
        const auto rows = static_cast<std::size_t>(array.length);
        for (std::size_t start = 0; start < rows; start += rows_at_once) {
            read_rows(array, array.offset + start, std::min(rows_at_once, rows - start), partition);
        }
    }
}

void TableCheck::read_rows(const ArrowArray& batch, std::size_t start, std::size_t count,
                           std::int64_t partition) {
    std::vector<ColumnPart<std::uint64_t>> words;
    for (std::size_t column = 0; column < TableRow::words; ++column) {
        words.emplace_back(gpu_, *batch.children[column], start, count);
    }
    std::optional<TextPart> text;
    if (strings_) text.emplace(gpu_, *batch.children[TableRow::words], start, count);

    for (std::size_t index = 0; index < count; ++index) {
        const TableRow row(words[TableRow::number_column].values[index]);
        bool right = !text || text->matches(index, row);
        for (std::size_t column = 0; column < TableRow::words; ++column) {
            const bool valid = !strings_ || column != TableRow::nullable_column || row.has_word();
            right = right && words[column].is_valid(index) == valid &&
                    (!valid || words[column].values[index] == row.word(column));
        }
        wrong_ += right ? 0 : 1;
        checksum_ += row.bits;
        const auto key = row.key_index();
        lowest_[key] = std::min(lowest_[key], partition);
        highest_[key] = std::max(highest_[key], partition);
    }
    rows_ += count;
}

std::size_t TableCheck::count_wrong(Communicator& comm, std::size_t rows_inserted,
                                    std::uint64_t checksum_inserted) {
    std::array<std::uint64_t, 3> sums{rows_, rows_inserted, checksum_ - checksum_inserted};
    comm.allreduce(sums, Reduce::sum);
    comm.allreduce(lowest_, Reduce::min);
    comm.allreduce(highest_, Reduce::max);
    if (comm.rank() != 0) return wrong_;

    const auto [got, sent, difference] = sums;
    auto wrong = wrong_ + std::max<std::size_t>(std::max(got, sent) - std::min(got, sent),
                                                difference != 0 ? 1 : 0);
    for (std::size_t key = 0; key < TableRow::distinct_keys; ++key) {
        wrong += lowest_[key] < highest_[key] ? 1 : 0;
    }
    return wrong;
}

}  // namespace faro::perf
