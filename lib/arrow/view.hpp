// Views of Arrow arrays, for both imported arrays and pieces.
#pragma once

#include "lib/arrow/type.hpp"

#include <array>
#include <functional>
#include <memory>

namespace faro::arrow {

/// Arrow asks for no alignment of the buffers that it is given.
template <class T>
[[nodiscard]] T load(const std::byte* items, std::uint64_t index = 0) noexcept {
    T value;
    std::memcpy(&value, items + index * sizeof(T), sizeof(T));
    return value;
}

template <class T>
void store(std::byte* items, std::uint64_t index, const T& value) noexcept {
    std::memcpy(items + index * sizeof(T), &value, sizeof(T));
}

/// Calls `use` with a zero of the unsigned type of `width` bytes, up to 8.
template <class Use>
decltype(auto) with_unsigned(std::size_t width, Use use) {
    switch (width) {
        case 1: return use(std::uint8_t{});
        case 2: return use(std::uint16_t{});
        case 4: return use(std::uint32_t{});
        default: return use(std::uint64_t{});
    }
}

/// Calls `use` with a zero of an integer type of `width` bytes, up to 8.
template <class Use>
void with_integer(std::size_t width, bool is_signed, Use use) {
    with_unsigned(width, [&](auto zero) {
        if (is_signed) return use(std::make_signed_t<decltype(zero)>{});
        return use(zero);
    });
}

/// An offset, size, index or run end. A negative one comes out too large, and fails its check.
[[nodiscard]] inline std::uint64_t load_number(const std::byte* items, std::size_t width,
                                               std::uint64_t index) noexcept {
    return with_unsigned(
        width, [&](auto zero) -> std::uint64_t { return load<decltype(zero)>(items, index); });
}

[[nodiscard]] inline bool load_bit(const std::byte* bits, std::uint64_t index) noexcept {
    return (std::to_integer<unsigned>(bits[index / 8]) >> index % 8 & 1) != 0;
}

/// The error for lengths, offsets or indices that lead outside an array.
struct Malformed : std::runtime_error {
    explicit Malformed(const Type& type);
};

/// One element of a string or binary view array.
struct StringView {
    static constexpr std::uint32_t longest_inline = 12;
    /// A piece has its long strings back to back, and starts a new block after this many bytes.
    static constexpr std::uint64_t block_bytes = std::uint64_t{1} << 30;

    std::uint32_t length;
    std::uint32_t prefix;
    std::uint32_t block;
    std::uint32_t offset;
};

struct Conversion;

/// One node of an array that somebody else owns. Its children follow it as their Types do. A *row*
/// is numbered from the array's start, and a *slot* from the buffers', `offset` earlier.
struct View {
    std::uint64_t length = 0;
    std::uint64_t offset = 0;
    /// Null if every row is valid.
    const std::byte* validity = nullptr;
    /// The buffers after the validity, in Arrow's order.
    const std::byte* first = nullptr;
    const std::byte* second = nullptr;
    /// The size of `second`, where it holds strings.
    std::uint64_t string_bytes = 0;

    /// For the caller's string views, in place of `second`.
    std::span<const void* const> blocks;
    const std::byte* block_sizes = nullptr;

    /// For a dictionary: its values, and the number by which they are shared, or else 0.
    const View* values = nullptr;
    std::uint64_t dictionary = 0;
    std::uint8_t index_width = 0;

    /// Its null strings and lists are empty, as in any piece.
    bool trimmed = false;

    /// Every row is null. There are no buffers, and the children mean nothing.
    bool absent = false;

    /// If set, the buffers are those of its source type, and append() converts them.
    const Conversion* conversion = nullptr;

    [[nodiscard]] bool valid(std::uint64_t slot) const noexcept {
        return validity == nullptr || load_bit(validity, slot);
    }

    /// The value in a valid slot of a fixed, binary or view array.
    [[nodiscard]] ByteView bytes_at(const Type& type, std::uint64_t slot) const {
        if (type.layout == ArrayLayout::fixed) return {first + slot * type.width, type.width};
        if (type.layout == ArrayLayout::view) return view_at(type, slot);
        const auto begin = load_number(first, type.width, slot);
        const auto end = load_number(first, type.width, slot + 1);
        if (begin > end || end > string_bytes) throw Malformed(type);
        return {second + begin, end - begin};
    }

    [[nodiscard]] ByteView view_at(const Type& type, std::uint64_t slot) const {
        const auto view = load<StringView>(first, slot);
        if (view.length <= StringView::longest_inline) {
            return {first + slot * sizeof view + sizeof view.length, view.length};
        }
        const std::uint64_t end = std::uint64_t{view.offset} + view.length;
        if (view.block < blocks.size()) {
            if (end > load<std::uint64_t>(block_sizes, view.block)) throw Malformed(type);
            return {static_cast<const std::byte*>(blocks[view.block]) + view.offset, view.length};
        }
        const auto start = view.block * StringView::block_bytes;
        if (start + end > string_bytes) throw Malformed(type);
        return {second + start + view.offset, view.length};
    }

    /// The first row in the child, and the number of rows, of a valid slot of any list or map.
    [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> items_at(const Type& type,
                                                                   std::uint64_t slot) const;

    /// The row of `values` that a valid slot of a dictionary stands for.
    [[nodiscard]] std::uint64_t index_at(const Type& type, std::uint64_t slot) const {
        const auto index = load_number(first, index_width, slot);
        if (index >= values->length) throw Malformed(type);
        return index;
    }

    /// The run of a run-end array that holds `slot`. Run `hint` and the next are tried first.
    [[nodiscard]] std::uint64_t run_at(const Type& type, std::uint64_t slot,
                                       std::uint64_t hint) const noexcept;

    /// Throws Malformed unless the children and strings are long enough for the rows, as far as
    /// that shows without looking at each.
    void check(const Type& type) const;
};

[[nodiscard]] constexpr bool has_validity(ArrayLayout layout) noexcept {
    return layout != ArrayLayout::null && layout != ArrayLayout::sparse_union &&
           layout != ArrayLayout::dense_union && layout != ArrayLayout::run_end;
}

/// How many of View::first and View::second a layout uses. String views have blocks besides.
[[nodiscard]] constexpr int count_buffers(ArrayLayout layout) noexcept {
    switch (layout) {
        case ArrayLayout::null:
        case ArrayLayout::fixed_list:
        case ArrayLayout::structure:
        case ArrayLayout::run_end: return 0;
        case ArrayLayout::binary:
        case ArrayLayout::list_view:
        case ArrayLayout::dense_union: return 2;
        default: return 1;
    }
}

/// Throws Malformed unless `array` has the buffers and children of its type. It reads no buffer.
void check_shape(const Type& type, const ArrowArray* array);

/// Fills `type.nodes` views of `array`.
void import_array(const Type& type, const ArrowArray* array, View* view);

/// Exports a parsed piece without a copy. `owner` is kept until the last node is released.
/// If the host cannot read the buffers, `nulls_in` counts the nulls of a view that has a validity.
void export_array(const Type& type, const View* view, std::shared_ptr<const void> owner,
                  ArrowArray* out, const std::function<std::uint64_t(const View&)>& nulls_in = {});

/// Whether two imported arrays, which are both alive, are the same memory.
[[nodiscard]] bool same_memory(const Type& type, const View* one, const View* other) noexcept;

/// Some rows of an array: `count` from `base` on, or else `base` plus each of `count` picks.
struct Rows {
    std::uint64_t base = 0;
    std::uint64_t count = 0;
    const std::uint32_t* picks = nullptr;

    [[nodiscard]] std::uint64_t operator[](std::uint64_t index) const noexcept {
        return base + (picks ? picks[index] : index);
    }
    [[nodiscard]] Rows part(std::uint64_t from, std::uint64_t to) const noexcept {
        if (picks) return {base, to - from, picks + from};
        return {base + from, to - from};
    }

    /// Calls `visit(index, row)`.
    template <class Visit>
    [[gnu::always_inline]] void each(Visit visit) const {
        // Copies, which stores through a byte pointer cannot change.
        const auto [first, size, list] = *this;
        if (list) {
            for (std::uint64_t index = 0; index < size; ++index) visit(index, first + list[index]);
        } else {
            for (std::uint64_t index = 0; index < size; ++index) visit(index, first + index);
        }
    }
};

}  // namespace faro::arrow
