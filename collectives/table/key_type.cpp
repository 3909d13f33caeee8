#include "collectives/table/key_type.hpp"

#include <algorithm>

namespace faro::table {
namespace {

using Kind = KeyType::Kind;

/// For a date, time, timestamp or duration.
std::int64_t time_exponent(std::string_view format) noexcept {
    switch (format[2]) {
        case 'D': return 11;
        case 's': return 9;
        case 'm': return 6;
        case 'u': return 3;
        default: return 0;
    }
}

KeyType classify_fixed(const Type& field, const Type& type) {
    const std::string_view format = type.format;
    if (type.is_integer()) return {&field, Kind::integer};
    if (format.starts_with("w:")) return {&field, Kind::bytes};
    if (format.starts_with("d:"))
        return {&field, Kind::integer, -static_cast<std::int32_t>(parameters_of(format)[1])};
    if (format.starts_with("ti")) return {&field, Kind::interval};
    if (!format.starts_with('t')) return {&field, Kind::real};
    const bool instant = format.starts_with("td") || format.starts_with("ts");
    return {&field, instant ? Kind::instant : Kind::duration, time_exponent(format),
            format == "tdD"};
}

std::optional<KeyType> classify(const Type& field) {
    const auto* type = &field;
    while (type->layout == ArrayLayout::dictionary || type->layout == ArrayLayout::run_end)
        type = &type->children.back();
    switch (type->layout) {
        case ArrayLayout::null: return KeyType{&field, Kind::null};
        case ArrayLayout::boolean: return KeyType{&field, Kind::integer};
        case ArrayLayout::binary:
        case ArrayLayout::view: return KeyType{&field, Kind::bytes};
        case ArrayLayout::fixed: return classify_fixed(field, *type);
        case ArrayLayout::sparse_union:
        case ArrayLayout::dense_union: return std::nullopt;
        default: break;
    }
    // Equal maps may list their entries in different orders.
    if (type->format == "+m") return std::nullopt;
    KeyType key{&field, type->layout == ArrayLayout::structure ? Kind::structure : Kind::list};
    for (const auto& child : type->children) {
        auto inner = classify(child);
        if (!inner) return std::nullopt;
        key.children.push_back(std::move(*inner));
    }
    return key;
}

bool is_number(const KeyType& key) noexcept {
    return key.kind == Kind::integer || key.kind == Kind::real;
}

}  // namespace

KeyType KeyType::of_column(const Type& schema, const std::string& name) {
    const auto& column = find_column(schema, name);
    if (auto key = classify(column)) return std::move(*key);
    fail(ErrorCode::unsupported,
         R"(column "{}" is {}, which cannot be a key; keys are integers, floats, decimals, )"
         "booleans, strings, binaries, dates, times, timestamps, durations and intervals, and "
         "lists, structs, dictionaries and runs of those; the columns are {}",
         name, column.describe(), schema.list_children());
}

std::optional<KeyType> KeyType::common(const KeyType& one, const KeyType& other) {
    if (one.kind == Kind::null) return other;
    if (other.kind == Kind::null) return one;
    if (one.kind != other.kind) {
        if (!is_number(one) || !is_number(other)) return std::nullopt;
        return one.kind == Kind::real ? one : other;
    }
    if (one.children.size() != other.children.size()) return std::nullopt;
    KeyType both{one.field, one.kind, std::min(one.exponent, other.exponent),
                 one.days && other.days};
    for (std::size_t index = 0; index < one.children.size(); ++index) {
        const auto* match = other.child_like(one, index);
        auto child = match ? common(one.children[index], *match) : std::nullopt;
        if (!child) return std::nullopt;
        both.children.push_back(std::move(*child));
    }
    return both;
}

const KeyType* KeyType::child_like(const KeyType& other, std::size_t index) const noexcept {
    const auto alike = [&](const KeyType& child) {
        return kind == Kind::list || child.field->name == other.children[index].field->name;
    };
    if (index < children.size() && alike(children[index])) return &children[index];
    const auto found = std::ranges::find_if(children, alike);
    return found != children.end() ? &*found : nullptr;
}

bool KeyType::has_reals() const noexcept {
    return kind == Kind::real || std::ranges::any_of(children, &KeyType::has_reals);
}

std::array<std::int64_t, 3> interval_parts(ByteView value) noexcept {
    const auto part = [&](std::size_t index) -> std::int64_t {
        return load<std::int32_t>(value.data(), index);
    };
    if (value.size() == 8) return {0, part(0), part(1) * 1'000'000};
    if (value.size() == 16) return {part(0), part(1), load<std::int64_t>(value.data(), 1)};
    return {part(0), 0, 0};
}

Rows list_items(const Type& type, const View* view, std::uint64_t slot) {
    const auto [begin, count] = view->items_at(type, slot);
    // items_at() lets an empty list start anywhere.
    if (begin > view[1].length) throw Malformed(type);
    return {begin, count};
}

}  // namespace faro::table
