// Converting numbers and times from one Arrow type to another, exactly.
#pragma once

#include <faro/numbers.hpp>

#include "lib/arrow/view.hpp"
#include "lib/arrow/wide_integer.hpp"

namespace faro::arrow {

using Int256 = WideInteger<4>;

/// A float of 2, 4 or 8 bytes.
[[nodiscard]] inline double load_real(std::size_t width, const std::byte* value) noexcept {
    if (width == 2) return static_cast<float>(load<float16>(value));
    return width == 4 ? load<float>(value) : load<double>(value);
}

/// The conversion between two fixed-width types of numbers, or of times of one sort.
class NumberConversion {
public:
    /// Nothing unless the types can mean the same values. Both must outlive the result.
    [[nodiscard]] static std::optional<NumberConversion> plan(const Type& from, const Type& to);

    /// Whether the source type has values that the target type lacks.
    [[nodiscard]] bool may_lose() const noexcept { return may_lose_; }

    /// The first of the slots from `begin` to `end` whose value does not fit, or else `end`.
    [[nodiscard]] std::uint64_t first_lost(const std::byte* source, std::uint64_t begin,
                                           std::uint64_t end) const noexcept;

    /// Writes the values of `slots` back to back. One that does not fit becomes any value.
    void convert(const std::byte* source, Rows slots, std::byte* target) const noexcept;

    /// A source value as text. A time is a count of its units.
    [[nodiscard]] std::string describe(const std::byte* source, std::uint64_t slot) const;

private:
    NumberConversion(const Type& from, const Type& to) noexcept;

    void scale_by_ten(std::int64_t exponent);
    [[nodiscard]] bool holds_extremes() const;
    /// Whether both types are integers of up to 64 bits that count the same unit.
    [[nodiscard]] bool is_plain_cast() const noexcept;
    [[nodiscard]] bool convert_one(const std::byte* value, std::byte* target) const noexcept;
    [[nodiscard]] bool put(Int256 number, std::byte* target) const noexcept;

    const Type* from_;
    const Type* to_;
    bool from_signed_;
    /// A value is multiplied by each of these, or divided if `divides_`.
    std::vector<std::uint64_t> factors_;
    bool divides_ = false;
    /// The largest magnitudes of the target's positive and negative values.
    std::array<Int256::Magnitude, 2> largest_{};
    bool may_lose_ = true;
};

}  // namespace faro::arrow
