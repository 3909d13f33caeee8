// The element types that can be reduced, two of which C++20 lacks.
#pragma once

#include <bit>
#include <complex>
#include <cstdint>
#include <type_traits>

namespace faro {

// NOLINTBEGIN(google-explicit-constructor,readability-identifier-naming): as built-in numbers

/// An IEEE 754 binary16 number. A float is rounded to the nearest one, and ties to even.
struct float16 {
    /// The sign, exponent and fraction.
    std::uint16_t bits;

    /// Leaves the value unset, as `float x;` does.
    float16() = default;
    /// Rounds `value`.
    constexpr float16(float value) noexcept : bits(0) {
        const auto whole = std::bit_cast<std::uint32_t>(value);
        const std::uint32_t size = whole & 0x7fffffffU;
        std::uint32_t half = 0;
        if (size > 0x7f800000U) {
            half = 0x7e00U | (size >> 13U & 0x1ffU);
        } else if (size >= 0x477ff000U) {
            half = 0x7c00U;
        } else if (size >= 0x38800000U) {
            half = (size - 0x38000000U + 0xfffU + (size >> 13U & 1U)) >> 13U;
        } else {
            // The last place of 0.5f is that of a subnormal float16, so this addition rounds.
            half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
        }
        bits = static_cast<std::uint16_t>((whole >> 16U & 0x8000U) | half);
    }
    /// The same number, exactly.
    constexpr operator float() const noexcept {
        const std::uint32_t size = bits & 0x7fffU;
        const std::uint32_t sign = (bits & 0x8000U) << 16U;
        if (size >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | size << 13U);
        if (size >= 0x400U) return std::bit_cast<float>(sign | ((size << 13U) + 0x38000000U));
        const float subnormal = static_cast<float>(size) * 0x1p-24F;
        return sign != 0 ? -subnormal : subnormal;
    }
};

/// The upper half of a float. A float is rounded to the nearest one, and ties to even.
struct bfloat16 {
    /// The sign, exponent and fraction.
    std::uint16_t bits;

    /// Leaves the value unset, as `float x;` does.
    bfloat16() = default;
    /// Rounds `value`.
    constexpr bfloat16(float value) noexcept : bits(0) {
        const auto whole = std::bit_cast<std::uint32_t>(value);
        const bool nan = (whole & 0x7fffffffU) > 0x7f800000U;
        const auto rounded = nan ? whole | 0x400000U : whole + 0x7fffU + (whole >> 16U & 1U);
        bits = static_cast<std::uint16_t>(rounded >> 16U);
    }
    /// The same number, exactly.
    constexpr operator float() const noexcept {
        return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
    }
};

// NOLINTEND(google-explicit-constructor,readability-identifier-naming)

namespace detail {

/// With the size of an element, this names its type. float16 is `floating` with 2 bytes.
enum class NumberKind : std::uint8_t {
    none,
    signed_integer,
    unsigned_integer,
    floating,
    boolean,
    complex,
    bfloat,
};

template <class T, class... Choices>
inline constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

template <class T>
inline constexpr NumberKind kind_of_number = [] {
    if (std::is_same_v<T, bool>) return NumberKind::boolean;
    if (std::is_same_v<T, bfloat16>) return NumberKind::bfloat;
    if (is_one_of<T, float16, float, double>) return NumberKind::floating;
    if (is_one_of<T, std::complex<float>, std::complex<double>>) return NumberKind::complex;
    if (!std::is_integral_v<T> || sizeof(T) > 8) return NumberKind::none;
    return std::is_signed_v<T> ? NumberKind::signed_integer : NumberKind::unsigned_integer;
}();

/// A single number, which a call takes as a buffer of one element.
template <class T>
concept Scalar = (kind_of_number<std::remove_cvref_t<T>> != NumberKind::none);

}  // namespace detail
}  // namespace faro
