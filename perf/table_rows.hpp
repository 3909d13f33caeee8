// The rows of the table benchmark. Every value follows from the row's number, so any rank can check
// any row.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faro::perf {

struct TableRow {
    /// Few enough to keep a table of where each key went, and enough for even partitions.
    static constexpr std::size_t distinct_keys = 1U << 16U;

    /// The columns of 8 bytes: the key, the number and two values.
    static constexpr std::size_t words = 4;
    static constexpr std::size_t number_column = 1;
    static constexpr std::size_t nullable_column = 3;

    /// With strings: an offset, and 8 characters on average.
    [[nodiscard]] static constexpr std::size_t bytes(bool strings) {
        return words * sizeof(std::uint64_t) + (strings ? sizeof(std::int32_t) + 8 : 0);
    }

    /// The finalizer of SplitMix64.
    [[nodiscard]] static constexpr std::uint64_t mix(std::uint64_t value) {
        value = (value ^ (value >> 30U)) * 0xbf58'476d'1ce4'e5b9;
        value = (value ^ (value >> 27U)) * 0x94d0'49bb'1331'11eb;
        return value ^ (value >> 31U);
    }

    explicit constexpr TableRow(std::uint64_t row_number)
        : number(row_number), bits(mix(row_number + 1)) {}

    [[nodiscard]] constexpr std::size_t key_index() const { return bits % distinct_keys; }

    [[nodiscard]] constexpr std::uint64_t word(std::size_t column) const {
        if (column == 0) return mix(key_index());
        return column == number_column ? number : bits + column;
    }

    /// With strings, one row in eight has a null in the last word, and one in eight a null string.
    [[nodiscard]] constexpr bool has_word() const { return (bits >> 16U) % 8 != 0; }
    [[nodiscard]] constexpr bool has_text() const { return (bits >> 19U) % 8 != 0; }

    [[nodiscard]] constexpr std::size_t text_size() const {
        return has_text() ? 2 + (bits >> 22U) % 15 : 0;
    }
    [[nodiscard]] constexpr char character(std::size_t index) const {
        return static_cast<char>('a' + (bits >> (4 * index)) % 16);
    }

    std::uint64_t number;
    std::uint64_t bits;
};

}  // namespace faro::perf
