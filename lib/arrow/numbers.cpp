#include "lib/arrow/numbers.hpp"

#include <algorithm>
#include <cmath>

namespace faro::arrow {
namespace {

/// 256 bits hold no number of more digits.
constexpr std::int64_t most_digits = 78;

bool has_sign(const Type& type) noexcept {
    return !type.is_integer() || type.is_signed();
}

std::int64_t scale_of(const Type& type) {
    return type.kind == ValueKind::decimal ? parameters_of(type.format)[1] : 0;
}

/// The nanoseconds in one unit of a date, time, timestamp or duration. 0 for other types.
std::uint64_t nanoseconds_of(const Type& type) noexcept {
    if (!type.format.starts_with('t') || type.format.starts_with("ti")) return 0;
    switch (type.format[2]) {
        case 'D': return 86'400'000'000'000;
        case 's': return 1'000'000'000;
        case 'm': return 1'000'000;
        case 'u': return 1'000;
        default: return 1;
    }
}

/// A timestamp with a zone is an instant, whatever the zone. One with no zone is not.
bool same_sort_of_time(const Type& one, const Type& other) noexcept {
    return nanoseconds_of(one) != 0 && nanoseconds_of(other) != 0 &&
           one.format[1] == other.format[1] &&
           one.format.ends_with(':') == other.format.ends_with(':');
}

/// The value modulo 2^64.
constexpr std::uint64_t widen(std::integral auto value) noexcept {
    return static_cast<std::uint64_t>(value);  // NOLINT(bugprone-signed-char-misuse): a number
}

/// Returns whether the value is unchanged.
bool store_real(std::size_t width, double value, std::byte* target) noexcept {
    if (width == 2) store(target, 0, float16(static_cast<float>(value)));
    if (width == 4) store(target, 0, static_cast<float>(value));
    if (width == 8) store(target, 0, value);
    return load_real(width, target) == value || std::isnan(value);
}

/// Nothing for a fraction, or a number over 128 bits.
std::optional<Int256> whole_number(double value) noexcept {
    if (std::trunc(value) != value || std::abs(value) >= 0x1p128) return std::nullopt;
    const auto size = static_cast<__uint128_t>(std::abs(value));
    return Int256{{static_cast<std::uint64_t>(size), static_cast<std::uint64_t>(size >> 64)},
                  value < 0};
}

/// The largest magnitudes of the positive and negative values of a type that is no float.
std::array<Int256::Magnitude, 2> extremes_of(const Type& type) {
    const bool is_signed = has_sign(type);
    std::array<Int256::Magnitude, 2> largest{};
    const auto bits = 8 * type.width - (is_signed ? 1 : 0);
    for (std::size_t bit = 0; bit < bits; ++bit) largest[0][bit / 64] |= 1ULL << bit % 64;
    if (is_signed) largest[1][bits / 64] = 1ULL << bits % 64;
    if (type.kind != ValueKind::decimal) return largest;

    // As many nines as the precision says, if the width holds them.
    Int256 nines;
    for (auto digits = parameters_of(type.format)[0]; digits > 0; --digits) {
        if (nines.multiply(10, 9) != 0 || nines.exceeds(largest[0])) return largest;
    }
    return {nines.words, nines.words};
}

}  // namespace

NumberConversion::NumberConversion(const Type& from, const Type& to) noexcept
    : from_(&from), to_(&to), from_signed_(has_sign(from)) {}

std::optional<NumberConversion> NumberConversion::plan(const Type& from, const Type& to) {
    const auto both = [&](ValueKind kind) {
        return (from.is_integer() || from.kind == kind) && (to.is_integer() || to.kind == kind);
    };
    NumberConversion conversion(from, to);
    if (same_sort_of_time(from, to)) {
        const auto [fine, coarse] = std::minmax({nanoseconds_of(from), nanoseconds_of(to)});
        conversion.divides_ = fine == nanoseconds_of(from);
        if (coarse != fine) conversion.factors_.push_back(coarse / fine);
    } else if (both(ValueKind::decimal)) {
        conversion.scale_by_ten(scale_of(to) - scale_of(from));
    } else if (!both(ValueKind::real)) {
        return std::nullopt;
    }
    if (to.kind != ValueKind::real) conversion.largest_ = extremes_of(to);
    conversion.may_lose_ = !conversion.holds_extremes();
    return conversion;
}

void NumberConversion::scale_by_ten(std::int64_t exponent) {
    divides_ = exponent < 0;
    for (auto rest = std::min(std::abs(exponent), most_digits); rest > 0; --rest) {
        if (factors_.empty() || factors_.back() > UINT64_MAX / 10) factors_.push_back(1);
        factors_.back() *= 10;
    }
}

/// Whether every value fits. The largest integer of a type also has the most bits for a float.
bool NumberConversion::holds_extremes() const {
    if (from_->kind == ValueKind::real)
        return to_->kind == ValueKind::real && to_->width >= from_->width;
    if (divides_ && !factors_.empty()) return false;
    const auto [positive, negative] = extremes_of(*from_);
    std::array<std::byte, sizeof(Int256::Magnitude)> unused;
    return put({positive, false}, unused.data()) && put({negative, true}, unused.data());
}

bool NumberConversion::put(Int256 number, std::byte* target) const noexcept {
    auto& words = number.words;
    if (to_->kind == ValueKind::real) {
        const auto real = static_cast<double>(static_cast<__uint128_t>(words[1]) << 64 | words[0]);
        const auto back = whole_number(real);
        return store_real(to_->width, number.negative ? -real : real, target) && back &&
               back->words == words;
    }
    bool exact = true;
    for (const auto factor : factors_)
        exact &= (divides_ ? number.divide(factor) : number.multiply(factor)) == 0;
    exact &= !number.exceeds(largest_[number.negative ? 1 : 0]);
    if (number.negative) number.complement();
    copy_short(target, reinterpret_cast<const std::byte*>(words.data()), to_->width);
    return exact;
}

/// Returns whether the value fits.
bool NumberConversion::convert_one(const std::byte* value, std::byte* target) const noexcept {
    if (from_->kind != ValueKind::real)
        return put(Int256::load(value, from_->width, from_signed_), target);
    const auto real = load_real(from_->width, value);
    if (to_->kind == ValueKind::real) return store_real(to_->width, real, target);
    const auto whole = whole_number(real);
    return put(whole.value_or(Int256{}), target) && whole;
}

bool NumberConversion::is_plain_cast() const noexcept {
    return from_->kind != ValueKind::real && to_->kind != ValueKind::real && factors_.empty() &&
           from_->width <= 8 && to_->width <= 8;
}

std::uint64_t NumberConversion::first_lost(const std::byte* source, std::uint64_t begin,
                                           std::uint64_t end) const noexcept {
    if (is_plain_cast()) {
        // Moved up by the lowest value that fits, all that fit are in one unsigned range.
        const auto lowest = from_signed_ ? largest_[1][0] : 0;
        const auto highest =
            lowest + std::min<std::uint64_t>(largest_[0][0], from_signed_ ? INT64_MAX : UINT64_MAX);
        with_integer(from_->width, from_signed_, [&](auto zero) {
            while (begin < end && widen(load<decltype(zero)>(source, begin)) + lowest <= highest)
                ++begin;
        });
        return begin;
    }
    std::array<std::byte, sizeof(Int256::Magnitude)> unused;
    while (begin < end && convert_one(source + begin * from_->width, unused.data())) ++begin;
    return begin;
}

void NumberConversion::convert(const std::byte* source, Rows slots,
                               std::byte* target) const noexcept {
    if (!is_plain_cast()) {
        return slots.each([&](auto index, auto slot) {
            std::ignore = convert_one(source + slot * from_->width, target + index * to_->width);
        });
    }
    with_integer(from_->width, from_signed_, [&](auto from) {
        with_unsigned(to_->width, [&](auto to) {
            slots.each([=](auto index, auto slot) {
                const auto value = widen(load<decltype(from)>(source, slot));
                store(target, index, static_cast<decltype(to)>(value));
            });
        });
    });
}

std::string NumberConversion::describe(const std::byte* source, std::uint64_t slot) const {
    const auto* const value = source + slot * from_->width;
    if (from_->kind == ValueKind::real) return fmt::format("{}", load_real(from_->width, value));
    auto number = Int256::load(value, from_->width, from_signed_);
    const auto scale = scale_of(*from_);
    const auto places = scale > 0 && scale <= most_digits ? scale : 0;
    std::string text;
    for (std::int64_t place = 0; place <= places || number.words != Int256::Magnitude{}; ++place) {
        if (place == places && place > 0) text += '.';
        text += static_cast<char>('0' + number.divide(10));
    }
    if (number.negative) text += '-';
    std::ranges::reverse(text);
    return places == scale ? text : fmt::format("{}e{}", text, -scale);
}

}  // namespace faro::arrow
