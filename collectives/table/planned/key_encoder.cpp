// A value's encoding is never the start of another's, so encodings can be put back to back, and
// inverting the bytes reverses the order.
#include "collectives/table/planned/key_encoder.hpp"

#include "lib/arrow/hash.hpp"
#include "lib/arrow/numbers.hpp"

#include <algorithm>
#include <cmath>

namespace faro::table {
namespace {

using Kind = KeyType::Kind;

/// The byte before each value. Inside a list or struct, null is always last.
enum Marker : char { list_end = 0, null_first = 0, present = 1, null_last = 2 };

constexpr std::uint64_t sign_bit = std::uint64_t{1} << 63;

/// Unsigned numbers in the order of the doubles, with one zero, and one NaN above infinity.
std::uint64_t ordered_bits(double value) noexcept {
    const auto bits = std::bit_cast<std::uint64_t>(value + 0.0);
    return std::isnan(value) ? UINT64_MAX - 1 : bits ^ (sign_bit | (0 - (bits >> 63)));
}

void put_word(std::string& key, std::uint64_t word) {
    key += as_text(bytes_of(__builtin_bswap64(word)));
}

/// A zero byte becomes 0, 255, and the end is 0, 0.
void put_text(std::string& key, std::string_view text) {
    for (auto zero = text.find('\0'); zero != std::string::npos; zero = text.find('\0')) {
        key.append(text.substr(0, zero + 1)).push_back('\xFF');
        text.remove_prefix(zero + 1);
    }
    key.append(text).append(2, '\0');
}

/// In DuckDB's order, where a month has 30 days. Arrow defines none.
void put_interval(std::string& key, ByteView value) {
    constexpr __int128_t day = 86'400'000'000'000;
    const auto [months, days, nanoseconds] = interval_parts(value);
    const auto total = (months * 30 + days) * day + nanoseconds;
    put_word(key, static_cast<std::uint64_t>(total >> 64) ^ sign_bit);
    put_word(key, static_cast<std::uint64_t>(total));
    put_word(key, static_cast<std::uint64_t>(months) ^ sign_bit);
    put_word(key, static_cast<std::uint64_t>(days) ^ sign_bit);
}

/// An integer with room for any decimal at any other decimal's scale.
using Int512 = WideInteger<8>;

/// For integers of one sign.
void put_wide(std::string& key, const Int512& number) {
    const std::uint64_t flip = number.negative ? UINT64_MAX : 0;
    key += static_cast<char>(number.used_words() ^ flip);
    for (auto word = number.used_words(); word-- > 0;) put_word(key, number.words[word] ^ flip);
}

}  // namespace

/// A slot of an array, under any encoding. Null if it has no `type`.
struct KeyEncoder::Value {
    const Type* type = nullptr;
    const View* view = nullptr;
    std::uint64_t slot = 0;

    [[nodiscard]] ByteView bytes() const { return view->bytes_at(*type, slot); }

    /// In the unit that `field` is compared in.
    [[nodiscard]] Int512 integer(const Field& field) const {
        constexpr std::int64_t most_digits = 154;
        auto number = type->layout == ArrayLayout::fixed
                          ? Int512::load(bytes().data(), type->width, type->is_signed())
                          : Int512{{load_bit(view->first, slot) ? 1U : 0U}};
        if (field.days) number.multiply(KeyType::day_factor);
        for (auto rest = std::min(field.exponent, most_digits); rest > 0; --rest)
            number.multiply(10);
        return number;
    }
};

bool Comparison::prefix_identifies(std::string_view key) const noexcept {
    const auto kind = columns[0].type.kind;
    const bool number = kind == Kind::integer || kind == Kind::real || kind == Kind::instant ||
                        kind == Kind::duration;
    return columns.size() == 1 && number && key.size() <= 1 + sizeof(std::uint64_t);
}

KeyEncoder::KeyEncoder(const Type& schema, const Comparison& comparison) : comparison_(comparison) {
    for (const auto& column : comparison.columns) {
        const auto source = KeyType::of_column(schema, column.name);
        fields_.push_back(bind(&source, column.type));
    }
}

/// A stream's type can be unlike the settled one only where the stream has nothing but nulls.
KeyEncoder::Field KeyEncoder::bind(const KeyType* source, const KeyType& target) const {
    Field field{.target = &target};
    field.by_position =
        comparison_.purpose == Comparison::Purpose::order && target.field->is_ordered();
    const bool usable = source != nullptr &&
                        (source->kind == target.kind ||
                         (source->kind == Kind::integer && target.kind == Kind::real)) &&
                        (!field.by_position || source->field->layout == ArrayLayout::dictionary);
    for (std::size_t index = 0; index < target.children.size(); ++index) {
        field.children.push_back(
            bind(usable ? source->child_like(target, index) : nullptr, target.children[index]));
    }
    if (!usable) return field;
    field.source = source->field;
    field.kind = source->kind;
    field.exponent = source->exponent - target.exponent;
    field.days = source->days && !target.days;
    return field;
}

/// For a field that is compared by position, the Value's slot is that position.
KeyEncoder::Value KeyEncoder::find(const Field& field, const View* parent, std::uint64_t row) {
    if (field.source == nullptr) return {};
    const auto* type = field.source;
    for (const auto* view = parent + type->at;;) {
        const auto slot = view->offset + row;
        if (view->absent || !view->valid(slot)) return {};
        if (type->layout == ArrayLayout::dictionary) {
            row = view->index_at(*type, slot);
            if (field.by_position && !view[1].absent && view[1].valid(view[1].offset + row))
                return {type, view, row};
        } else if (type->layout == ArrayLayout::run_end) {
            row = view->run_at(*type, slot, 0);
        } else {
            return {type, view, slot};
        }
        type = &type->children.back();
        view += type->at;
    }
}

/// For numbers and times. Equal values give equal doubles, however they are stored.
double KeyEncoder::approximate(const Field& field, const Value& value) noexcept {
    const auto& [type, view, slot] = value;
    if (field.kind == Kind::real) return load_real(type->width, view->first + slot * type->width);
    if (field.exponent == 0 && !field.days && type->layout == ArrayLayout::fixed &&
        type->width <= 8) {
        double number = 0;
        with_integer(type->width, type->is_signed(), [&](auto zero) {
            number = static_cast<double>(load<decltype(zero)>(value.view->first, value.slot));
        });
        return number;
    }
    const auto number = value.integer(field).approximate();
    // Only a decimal that is compared with floats has a negative exponent.
    return static_cast<double>(field.exponent < 0 ? number / std::pow(10.0L, -field.exponent)
                                                  : number);
}

bool KeyEncoder::is_null(const Field& field, const Value& value) const noexcept {
    return value.type == nullptr ||
           (comparison_.purpose == Comparison::Purpose::equality && field.kind == Kind::real &&
            std::isnan(approximate(field, value)));
}

void KeyEncoder::put_value(const Field& field, const Value& value, std::string& key,
                           bool& nulls) const {
    if (field.by_position) return put_word(key, value.slot);
    switch (field.kind) {
        case Kind::bytes: return put_text(key, as_text(value.bytes()));
        case Kind::interval: return put_interval(key, value.bytes());
        case Kind::structure:
            for (const auto& child : field.children)
                put_child(child, value.view, value.slot, key, nulls);
            return;
        case Kind::list:
            list_items(*value.type, value.view, value.slot).each([&](auto, auto item) {
                put_child(field.children[0], value.view, item, key, nulls);
            });
            return key.push_back(list_end);
        default: break;
    }
    const auto number = approximate(field, value);
    put_word(key, ordered_bits(number));
    // From here on, several integers give one double.
    if (field.target->kind == Kind::real || std::abs(number) < 0x1p53) return;
    put_wide(key, value.integer(field));
}

void KeyEncoder::put_child(const Field& field, const View* parent, std::uint64_t row,
                           std::string& key, bool& nulls) const {
    const auto value = find(field, parent, row);
    const bool null = is_null(field, value);
    nulls |= null;
    key.push_back(null ? null_last : present);
    if (!null) put_value(field, value, key, nulls);
}

bool KeyEncoder::encode(const View* batch, std::uint64_t row, std::string& key) const {
    key.clear();
    bool nulls = false;
    for (std::size_t index = 0; index < fields_.size(); ++index) {
        const auto& column = comparison_.columns[index];
        const auto start = key.size();
        put_child(fields_[index], batch, row, key, nulls);
        if (key[start] != present) key[start] = column.nulls_last ? null_last : null_first;
        for (auto at = start + 1; column.descending && at < key.size(); ++at)
            key[at] = static_cast<char>(~key[at]);
    }
    return nulls;
}

void KeyEncoder::prefixes(const View* batch, std::uint64_t first,
                          std::span<std::uint64_t> numbers) const {
    const auto& field = fields_[0];
    const auto& column = comparison_.columns[0];
    const std::uint64_t flip = column.descending ? UINT64_MAX : 0;
    const std::uint64_t null = column.nulls_last ? UINT64_MAX : 0;

    const bool nan_is_null = comparison_.purpose == Comparison::Purpose::equality;

    const auto* const type = field.source;
    if (type != nullptr && type->layout == ArrayLayout::fixed && type->width <= 8 &&
        field.exponent == 0 && !field.days && field.kind != Kind::bytes &&
        field.kind != Kind::interval && (field.kind != Kind::real || type->width > 2)) {
        const auto view = batch[type->at];
        const auto read = [&](auto zero) {
            for (std::size_t row = 0; row < numbers.size(); ++row) {
                const auto slot = view.offset + first + row;
                const auto number = static_cast<double>(load<decltype(zero)>(view.first, slot));
                const bool valid = view.valid(slot) && !(nan_is_null && std::isnan(number));
                numbers[row] = valid ? ordered_bits(number) ^ flip : null;
            }
        };
        if (field.kind != Kind::real) return with_integer(type->width, type->is_signed(), read);
        return type->width == 4 ? read(float{}) : read(double{});
    }

    const auto prefix = [&](const Value& value) -> std::uint64_t {
        if (field.by_position) return value.slot;
        if (field.kind == Kind::interval || field.kind == Kind::list ||
            field.kind == Kind::structure) {
            return 0;
        }
        if (field.kind != Kind::bytes) return ordered_bits(approximate(field, value));
        const auto bytes = value.bytes();
        std::uint64_t word = 0;
        if (bytes.size() >= sizeof word)
            return __builtin_bswap64(load<std::uint64_t>(bytes.data()));
        std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&word));
        return __builtin_bswap64(word);
    };
    for (std::size_t row = 0; row < numbers.size(); ++row) {
        const auto value = find(field, batch, first + row);
        numbers[row] = is_null(field, value) ? null : prefix(value) ^ flip;
    }
}

std::vector<std::uint64_t> KeyEncoder::digest_dictionaries(const View* batch) const {
    std::vector<std::uint64_t> all;
    for (const auto& field : fields_) digest(field, batch, all);
    return all;
}

/// `parent` is null inside a field that the stream does not have.
void KeyEncoder::digest(const Field& field, const View* parent,
                        std::vector<std::uint64_t>& all) const {
    const auto* type = parent != nullptr ? field.source : nullptr;
    const auto* view = type != nullptr ? parent + type->at : nullptr;
    if (field.by_position) {
        auto& digest = all.emplace_back(0);
        if (type == nullptr) return;
        auto values = field;
        values.source = type->children.data();
        values.by_position = false;
        std::string key;
        bool nulls = false;
        for (std::uint64_t row = 0; row < view[1].length; ++row, key.clear()) {
            put_child(values, view, row, key, nulls);
            digest = XXH3_64bits_withSeed(key.data(), key.size(), digest);
        }
        return;
    }
    while (type != nullptr &&
           (type->layout == ArrayLayout::dictionary || type->layout == ArrayLayout::run_end)) {
        type = &type->children.back();
        view += type->at;
    }
    for (const auto& child : field.children) digest(child, view, all);
}

}  // namespace faro::table
