// A piece: some rows of an array in contiguous memory, which Arrow can use without a copy.
//
// Each node, before its children, has an Extent and then its buffers, all padded to 16 bytes.
#pragma once

#include "lib/arrow/view.hpp"
#include "lib/memory/copy.hpp"

#include <bit>
#include <functional>

namespace faro::arrow {

/// Enough for every Arrow type.
inline constexpr std::size_t piece_alignment = 16;

[[nodiscard]] constexpr std::uint64_t padded(std::uint64_t bytes) noexcept {
    return (bytes + piece_alignment - 1) / piece_alignment * piece_alignment;
}

/// The size of one node of a piece. In the piece it is packed into 16 bytes.
struct Extent {
    std::uint64_t rows = 0;
    /// The bytes of its strings. For a dictionary, the number by which its values are shared, or 0
    /// if they follow as its child. Below 2 to the 56.
    std::uint64_t detail = 0;
    std::uint8_t index_width = 0;
    bool nullable = false;
};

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

    /// Appends the low `count` bits of `word`, whose others are 0, to the `before` written so far.
    void put_bits(std::uint64_t before, std::uint64_t word, std::size_t count) {
        const auto shift = before % 64;
        if (shift == 0) return store(claim(8), 0, word);
        store(at - 8, 0, load<std::uint64_t>(at - 8) | word << shift);
        if (shift + count > 64) store(claim(8), 0, word >> (64 - shift));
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

/// The size of the buffers alone.
[[nodiscard]] std::uint64_t value_bytes(const Type& type, const Output* out);

/// Whether every offset, index and run end fits in its type.
[[nodiscard]] bool fits(const Type& type, const Output* out);

/// Places the piece at `memory`, and prepares `out` for the same rows again. Returns the end.
std::byte* lay_out(const Type& type, Output* out, std::byte* memory);

/// For a table whose columns are laid out one by one: the header that comes before them.
inline constexpr std::size_t node_header_bytes = 16;
std::byte* start_table(std::uint64_t rows, std::byte* memory) noexcept;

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
    /// The piece can be exported: no type was adopted or widened, and each dictionary is whole.
    bool final = true;
};

/// The number of rows in a piece, unchecked.
[[nodiscard]] inline std::uint64_t peek_rows(ByteView piece) noexcept {
    return piece.size() < node_header_bytes ? 0 : load<std::uint64_t>(piece.data());
}

/// Fills `type.nodes` views of `piece`. Throws Malformed unless its lengths are right.
Parsed parse(const Type& type, ByteView piece, const FindDictionary& find, View* view);

}  // namespace faro::arrow
