// A piece: some rows of an array in contiguous memory.
//
// Each node, before its children, has an Extent and then its buffers. In an *aligned* piece all
// are padded to 16 bytes, so that Arrow can use them without a copy.
//
// A *packed* piece is for a few rows of a table, and is padded only at its end. Its Extents are
// variable-length numbers. A flat column has none, only a bit after the table's header that says
// whether it has a validity buffer.
#pragma once

#include "lib/arrow/node_header.hpp"
#include "lib/arrow/view.hpp"
#include "lib/memory/copy.hpp"

#include <bit>
#include <functional>

namespace faro::arrow {

/// A small buffer that passes its bytes to `emit` whenever it is full.
class ChunkedSink {
public:
    /// The most that one BufferWriter::claim() takes.
    static constexpr std::size_t capacity = std::size_t{64} << 10;

    explicit ChunkedSink(const std::function<void(ByteView)>& emit) : emit_(emit) {}

    [[nodiscard]] std::byte* start() noexcept { return memory_->data(); }
    /// These take the write position, and return the new one.
    [[nodiscard]] std::byte* make_room(std::byte* at, std::size_t bytes);
    [[nodiscard]] std::byte* put(std::byte* at, ByteView bytes);

private:
    using Memory = std::array<std::byte, capacity>;

    const std::function<void(ByteView)>& emit_;
    std::unique_ptr<Memory> memory_ = std::make_unique_for_overwrite<Memory>();
};

/// The write position in one Arrow buffer. False if that buffer is not being written.
struct BufferWriter {
    std::byte* at = nullptr;
    ChunkedSink* sink = nullptr;

    explicit operator bool() const noexcept { return at != nullptr; }

    /// The next `bytes`, which can be written until the next claim() or put().
    [[nodiscard]] std::byte* claim(std::size_t bytes) {
        if (sink) [[unlikely]]
            at = sink->make_room(at, bytes);
        return std::exchange(at, at + bytes);
    }

    void put(ByteView bytes) {
        if (sink) [[unlikely]] {
            at = sink->put(at, bytes);
        } else {
            copy_short(std::exchange(at, at + bytes.size()), bytes.data(), bytes.size());
        }
    }

    /// This many bits lie in one word, at any bit offset.
    static constexpr std::uint64_t most_bits = 56;

    /// Appends the low `count` bits of `word`, whose others are 0, to the `before` written so far.
    void put_bits(std::uint64_t before, std::uint64_t word, std::size_t count) {
        const auto spare = -before % 8;
        if (spare > 0) at[-1] |= static_cast<std::byte>(word << (8 - spare));
        word >>= spare;
        const auto bytes = (count + 7 - spare) / 8;
        auto* const target = claim(bytes);
        for (std::size_t index = 0; index < bytes; ++index)
            target[index] = static_cast<std::byte>(word >> 8 * index);
    }
};

class Unifier;

/// One node of a piece that is being built. Its children follow it as their Types do. Rows are
/// appended twice: with no writers, to learn the extents, and again after lay_out().
struct Output {
    Extent extent;
    BufferWriter validity;
    BufferWriter first;
    BufferWriter second;
    /// For a dictionary that is made of several.
    Unifier* unifier = nullptr;
};

[[nodiscard]] std::uint64_t piece_bytes(const Type& type, const Output* out);

/// Whether every offset, index and run end fits in its type.
[[nodiscard]] bool fits(const Type& type, const Output* out);

/// Places the piece at `memory`, and prepares `out` for the same rows again. Returns the end.
std::byte* lay_out(const Type& type, Output* out, std::byte* memory);

/// For a piece in memory that the host cannot write. It gives `out` the start of each buffer, and
/// `put` the headers and the padding, which must be written before the buffers.
std::byte* lay_out_elsewhere(const Type& type, Output* out, std::byte* memory,
                             const std::function<void(std::byte*, NodeHeader)>& put);
/// A header, and the padding of three buffers.
inline constexpr std::size_t most_stores_per_node = 4;

/// Whether a column's Extent follows from its number of rows and whether it has nulls.
[[nodiscard]] inline bool is_flat(const Type& column) noexcept {
    return column.layout == ArrayLayout::fixed || column.layout == ArrayLayout::boolean ||
           column.layout == ArrayLayout::null;
}

/// The bytes that some columns take in either form of piece, and in Arrow's buffers alone.
struct ColumnBytes {
    std::uint64_t aligned = 0;
    std::uint64_t packed = 0;
    std::uint64_t buffers = 0;

    void add(const Type& column, const Output* out);
};

/// lay_out() for one column of a packed piece.
std::byte* lay_out_packed(const Type& column, Output* out, std::byte* memory);

/// The start of a piece whose columns are laid out one by one.
class TableHeader {
public:
    /// For rows of `batch`, whose type the sender has given the number `type_number`.
    TableHeader(const Type& schema, const View* batch, std::uint64_t type_number);

    [[nodiscard]] std::size_t bytes(bool packed) const noexcept {
        return node_header_bytes + (packed ? nullable_.size() : 0);
    }
    /// Returns the place of the first column.
    std::byte* write(std::uint64_t rows, bool packed, std::byte* memory) const noexcept;

private:
    std::uint64_t type_number_;
    Bytes nullable_;
};

/// Emits a piece's bytes in order, without memory for all of it. `counted` has its extents.
/// `append` appends its rows, and is called once for each buffer.
void stream_piece(const Type& type, const Output* counted,
                  const std::function<void(Output*)>& append,
                  const std::function<void(ByteView)>& emit);

/// Finds the values of a shared dictionary, which have the given type, or throws Malformed.
using FindDictionary = std::function<const View*(const Type& values, std::uint64_t number)>;

struct Parsed {
    /// The size of the buffers alone.
    std::uint64_t bytes = 0;
    /// The piece can be exported: it is aligned, and each dictionary is whole.
    bool final = true;
};

/// The number of rows in a piece, unchecked.
[[nodiscard]] inline std::uint64_t peek_rows(ByteView piece) noexcept {
    return piece.size() < node_header_bytes ? 0 : load<std::uint64_t>(piece.data());
}

/// The sender's number for the type of a table's piece, unchecked.
[[nodiscard]] std::uint64_t peek_type_number(ByteView piece) noexcept;

/// Fills `type.nodes` views of `piece`. Throws Malformed unless its lengths are right.
Parsed parse(const Type& type, ByteView piece, const FindDictionary& find, View* view);

}  // namespace faro::arrow
