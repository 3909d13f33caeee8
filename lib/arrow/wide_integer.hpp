// Integers as wide as Arrow's decimals, and wider.
#pragma once

#include "lib/memory/copy.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

namespace faro::arrow {

/// An integer of `Words` 64-bit words, as a sign and a magnitude.
template <std::size_t Words>
struct WideInteger {
    /// The lowest word first.
    using Magnitude = std::array<std::uint64_t, Words>;

    [[nodiscard]] static WideInteger load(const std::byte* value, std::size_t width,
                                          bool is_signed) noexcept {
        WideInteger number;
        number.negative = is_signed && value[width - 1] >= std::byte{128};
        number.words.fill(number.negative ? UINT64_MAX : 0);
        copy_short(reinterpret_cast<std::byte*>(number.words.data()), value, width);
        if (number.negative) number.complement();
        return number;
    }

    void complement() noexcept {
        bool carry = true;
        for (auto& word : words) {
            word = ~word + (carry ? 1 : 0);
            carry = carry && word == 0;
        }
    }

    /// Returns what does not fit.
    std::uint64_t multiply(std::uint64_t factor, std::uint64_t addend = 0) noexcept {
        __uint128_t carry = addend;
        for (auto& word : words) {
            carry += static_cast<__uint128_t>(word) * factor;
            word = static_cast<std::uint64_t>(carry);
            carry >>= 64;
        }
        return static_cast<std::uint64_t>(carry);
    }

    /// Returns the remainder.
    std::uint64_t divide(std::uint64_t divisor) noexcept {
        __uint128_t rest = 0;
        for (auto place = words.size(); place-- > 0;) {
            auto& word = words[place];
            rest = rest << 64 | word;
            if (rest == 0) continue;
            word = static_cast<std::uint64_t>(rest / divisor);
            rest -= static_cast<__uint128_t>(word) * divisor;
        }
        return static_cast<std::uint64_t>(rest);
    }

    [[nodiscard]] bool exceeds(const Magnitude& limit) const noexcept {
        return std::lexicographical_compare(limit.rbegin(), limit.rend(), words.rbegin(),
                                            words.rend());
    }

    /// At least one, also for zero.
    [[nodiscard]] std::size_t used_words() const noexcept {
        auto count = words.size();
        while (count > 1 && words[count - 1] == 0) --count;
        return count;
    }

    /// A greater integer never gives a lower number.
    [[nodiscard]] long double approximate() const noexcept {
        long double size = 0;
        for (auto word = used_words(); word-- > 0;) size = size * 0x1p64L + words[word];
        return negative ? -size : size;
    }

    Magnitude words{};
    bool negative = false;
};

}  // namespace faro::arrow
