// The hash of a key's values. GPU kernels compile this too, so both place a row alike.
//
// Every number is reduced to its exact value modulo the prime 2^61 - 1, where it can be divided by
// two and ten. So equal integers, floats, decimals and times agree, however they are written.
#pragma once

#include "lib/base/host_device.hpp"

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace faro::table::hash {

inline constexpr int prime_bits = 61;
inline constexpr std::uint64_t prime = (std::uint64_t{1} << prime_bits) - 1;
/// Beyond every residue. NaN counts as null.
inline constexpr std::uint64_t null_value = prime + 1;
inline constexpr std::uint64_t infinity = prime + 2;

template <class T>
FARO_HOST_DEVICE T read_unaligned(const std::byte* bytes) noexcept {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

template <std::integral T>
constexpr std::uint64_t residue(T value) noexcept {
    // 2^61 counts as 1. A signed value's top bits are negative.
    using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
    const auto wide = static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse): a number
    const std::uint64_t sum =
        (static_cast<std::uint64_t>(wide) & prime) + static_cast<std::uint64_t>(wide >> prime_bits);
    const auto near = static_cast<std::int64_t>(sum);
    return sum + (near < 0 ? prime : 0) - (near >= static_cast<std::int64_t>(prime) ? prime : 0);
}

constexpr std::uint64_t times(std::uint64_t one, std::uint64_t other) noexcept {
    const auto product = static_cast<__uint128_t>(one) * other;
    return residue((static_cast<std::uint64_t>(product) & prime) +
                   static_cast<std::uint64_t>(product >> prime_bits));
}

/// An integer of several words, the lowest first.
FARO_HOST_DEVICE inline std::uint64_t wide_residue(const std::byte* bytes, std::size_t size,
                                                   bool is_signed) noexcept {
    const auto* word = bytes + size - 8;
    auto result = is_signed ? residue(read_unaligned<std::int64_t>(word))
                            : residue(read_unaligned<std::uint64_t>(word));
    // 2^64 counts as 8.
    while (word != bytes)
        result = residue(residue(8 * result) + residue(read_unaligned<std::uint64_t>(word -= 8)));
    return result;
}

/// An IEEE 754 number of any width.
template <class Bits>
constexpr std::uint64_t real_residue(Bits bits) noexcept {
    constexpr int fraction_bits = sizeof bits == 8 ? 52 : sizeof bits == 4 ? 23 : 10;
    constexpr int sign_bit = 8 * sizeof bits - 1;
    constexpr int top_exponent = (1 << (sign_bit - fraction_bits)) - 1;
    constexpr auto one = std::uint64_t{1} << fraction_bits;
    const std::uint64_t word = bits;
    const auto negative = word >> sign_bit;
    const auto exponent = static_cast<int>(word >> fraction_bits) & top_exponent;
    const auto fraction = word % one;
    if (exponent == top_exponent) return fraction != 0 ? null_value : infinity + negative;

    const auto whole = exponent == 0 ? fraction : one + fraction;
    const auto doublings = (exponent == 0 ? 1 : exponent) - top_exponent / 2 - fraction_bits;
    // Doubling rotates the 61 bits.
    const auto turn = static_cast<unsigned>(doublings + 20 * prime_bits) % prime_bits;
    const auto size = (whole << turn & prime) | whole >> (prime_bits - turn);
    return negative != 0 && size != 0 ? prime - size : size;
}

/// The two halves of a 128-bit product, combined. The constants are digits of pi, so that common
/// values do not make a factor zero.
constexpr std::uint64_t fold(std::uint64_t one, std::uint64_t other) noexcept {
    const auto product =
        static_cast<__uint128_t>(one ^ 0x243F6A8885A308D3) * (other ^ 0xA4093822299F31D0);
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// A string's value. Not from xxHash, which does not compile for a GPU.
FARO_HOST_DEVICE inline std::uint64_t of_bytes(const std::byte* bytes, std::size_t size) noexcept {
    using Word = std::uint64_t;
    const auto* const end = bytes + size;
    Word chain = 0;
    Word low = 0;
    Word high = 0;
    if (size >= 8) {
        for (const auto* next = bytes; end - next > 16; next += 16)
            chain = fold(read_unaligned<Word>(next), read_unaligned<Word>(next + 8) + chain);
        low = read_unaligned<Word>(size > 16 ? end - 16 : bytes);
        high = read_unaligned<Word>(end - 8);
    } else if (size >= 4) {
        low = read_unaligned<std::uint32_t>(bytes);
        high = read_unaligned<std::uint32_t>(end - 4);
    } else if (size > 0) {
        low = static_cast<Word>(bytes[0]) | static_cast<Word>(bytes[size / 2]) << 8;
        high = static_cast<Word>(end[-1]);
    }
    return fold(fold(low, high + chain), size);
}

/// A row's hash before its first key.
inline constexpr std::uint32_t start = 0x7F4A7C15;

/// The result's high bits depend on all input bits. AVX2 does these 32-bit steps eight at a time.
constexpr std::uint32_t mix(std::uint32_t hash, std::uint64_t value) noexcept {
    hash = (hash ^ static_cast<std::uint32_t>(value)) * 0x85EBCA6B;
    hash = ((hash ^ hash >> 15) + static_cast<std::uint32_t>(value >> 32)) * 0xC2B2AE35;
    return (hash ^ hash >> 15) * 0x9E3779B1;
}

constexpr std::uint32_t partition_of(std::uint32_t hash, std::uint32_t partitions) noexcept {
    return static_cast<std::uint32_t>(std::uint64_t{hash} * partitions >> 32);
}

}  // namespace faro::table::hash
