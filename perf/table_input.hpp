// One rank's input to the table benchmark, as one Arrow batch in host or GPU memory.
#pragma once

#include <faro/table.hpp>

#include "perf/gpu.hpp"
#include "perf/table_rows.hpp"

#include <array>
#include <vector>

namespace faro::perf {

/// Rows are made and checked this many at a time, so that they stay in the cache.
inline constexpr std::size_t rows_at_once = 1U << 16U;

/// Between host memory and the benchmark's memory. `gpu` is null if that is the host's too.
void copy_bytes(Gpu* gpu, void* to, const void* from, std::size_t bytes);

class TableInput {
public:
    /// The rows numbered from `first`.
    TableInput(Gpu* gpu, std::uint64_t first, std::size_t rows, bool strings);
    TableInput(const TableInput&) = delete;
    TableInput& operator=(const TableInput&) = delete;
    ~TableInput() = default;

    void insert_into(TableShuffle& shuffle);

    /// The sum of the rows' TableRow::bits.
    [[nodiscard]] std::uint64_t checksum() const { return checksum_; }

private:
    static constexpr std::size_t most_columns = TableRow::words + 1;

    struct Column {
        /// Validity, values or offsets, and characters.
        std::array<const void*, 3> buffers{};
        std::int64_t nulls = 0;
    };

    [[nodiscard]] std::byte* allocate(std::size_t bytes);
    void make_words(std::size_t column);
    void make_validity(Column& column, bool (TableRow::*is_valid)() const);
    void make_strings(Column& column);

    /// These two give structures whose children lie in this object.
    [[nodiscard]] ArrowSchema schema();
    [[nodiscard]] ArrowArray next_batch();

    template <class ArrowStream>
    [[nodiscard]] ArrowStream stream();

    Gpu* gpu_;
    std::uint64_t first_;
    std::size_t rows_;
    std::uint64_t checksum_ = 0;
    std::vector<std::shared_ptr<std::byte>> memory_;
    std::vector<Column> columns_;

    bool given_ = false;
    const void* no_validity_ = nullptr;
    std::array<ArrowSchema, most_columns> fields_{};
    std::array<ArrowSchema*, most_columns> field_pointers_{};
    std::array<ArrowArray, most_columns> arrays_{};
    std::array<ArrowArray*, most_columns> array_pointers_{};
};

}  // namespace faro::perf
