// The interface to the kernels that partition and concatenate tables on a GPU.
//
// Every pointer is to GPU memory. Each call only puts work on its stream, with the GPU current, and
// throws a std::exception if it cannot.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faro::table::gpu {

enum class Layout : std::uint8_t { null, boolean, fixed, binary };

/// A column of a batch or of a piece. The members are as in arrow::View.
struct Column {
    Layout layout = Layout::null;
    std::uint32_t width = 0;
    std::uint64_t offset = 0;
    const std::byte* validity = nullptr;
    const std::byte* first = nullptr;
    const std::byte* second = nullptr;
    std::uint64_t string_bytes = 0;
};

/// Where one column of one piece is written.
struct Target {
    std::byte* validity = nullptr;
    std::byte* first = nullptr;
    std::byte* second = nullptr;
};

struct Key {
    enum class Kind : std::uint8_t { integer, real, bytes, partition };

    Column column;
    Kind kind = Kind::integer;
    bool is_signed = false;
    /// The residue that an integer is multiplied by.
    std::uint64_t unit = 1;
};

/// Some rows of a batch, and their order by partition.
struct Chunk {
    /// Up to this many partitions, `partition_of` has one byte for each row, and beyond it two.
    static constexpr std::uint32_t most_narrow = 1U << 8;

    [[nodiscard]] static constexpr std::size_t workspace_bytes(std::size_t rows) noexcept {
        // The sort's second buffers, and its counters. Before sm_90 it has some for each
        // multiprocessor, however few the rows are.
        return 8 * rows + (std::size_t{8} << 20);
    }

    std::uint64_t first = 0;
    std::uint32_t rows = 0;
    std::uint32_t partitions = 0;
    /// These two are in sorted order. A row is counted from `first`.
    std::byte* partition_of = nullptr;
    std::uint32_t* order = nullptr;
    /// Where each partition starts in that order, and the last one ends.
    std::uint64_t* starts = nullptr;
    std::byte* workspace = nullptr;
    /// Set to 1 if an offset or a partition number is out of range.
    std::uint64_t* fault = nullptr;
};

/// The bytes of one string column before each sorted row, and before each partition. Both lists
/// end with the total.
struct StringSums {
    std::uint64_t* by_row = nullptr;
    std::uint64_t* by_partition = nullptr;
};

/// Sixteen bytes to write at an aligned place.
struct Store {
    std::byte* at;
    std::uint64_t low;
    std::uint64_t high;
};

/// A chunk's pieces.
struct Gather {
    Chunk chunk;
    /// How many partitions have rows.
    std::uint32_t pieces = 0;
    std::uint32_t column_count = 0;
    /// These two have an element for each column.
    const Column* columns = nullptr;
    const StringSums* sums = nullptr;
    /// By partition, then by column.
    const Target* targets = nullptr;
};

/// A piece that has arrived. Parsing fills in `rows`, which is 0 if it is malformed.
struct Piece {
    /// Null for a piece that needs no parsing.
    const std::byte* data = nullptr;
    std::uint64_t bytes = 0;
    std::uint64_t rows = 0;
    std::uint64_t type_number = 0;
};

/// One column of several pieces, and of the batch that they make.
struct Concatenation {
    Layout layout = Layout::null;
    std::uint32_t width = 0;
    std::uint32_t count = 0;
    const Column* parts = nullptr;
    /// The rows and string bytes before each part. Both lists end with the total.
    const std::uint64_t* row_starts = nullptr;
    const std::uint64_t* string_starts = nullptr;
    std::uint64_t rows = 0;
    std::uint64_t string_bytes = 0;
    Target target;
};

struct Kernels {
    /// Why they cannot run on the current GPU. Null if they can.
    const char* (*why_unusable)();

    /// Fills in the chunk, and resets its `fault`.
    void (*sort)(const Chunk& chunk, const Key* keys, std::uint32_t key_count, void* stream);
    void (*sum_strings)(const Chunk& chunk, const Column& column, const StringSums& sums,
                        void* stream);
    void (*store)(const Store* stores, std::size_t count, void* stream);
    /// Writes all but the bytes of strings.
    void (*gather)(const Gather& job, void* stream);
    /// `bytes` is the size of all of the column's strings.
    void (*gather_strings)(const Gather& job, std::uint32_t column, std::uint64_t bytes,
                           void* stream);

    /// `parts` is by column, then by piece. Each comes with its layout and width.
    void (*parse)(Piece* pieces, std::uint32_t count, Column* parts, std::uint32_t column_count,
                  void* stream);
    void (*concatenate)(const Concatenation& job, void* stream);
    /// Adds the bits that are set among `count`, from slot `first` on, to `total`.
    void (*count_bits)(const std::byte* bits, std::uint64_t first, std::uint64_t count,
                       std::uint64_t* total, void* stream);
};

}  // namespace faro::table::gpu
