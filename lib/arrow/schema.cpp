#include "lib/arrow/schema.hpp"

#include "lib/arrow/pandas.hpp"

#include <algorithm>
#include <map>

namespace faro::arrow {
namespace {

std::optional<std::string> common_integer(const Type& one, const Type& other) {
    if (one.is_signed() == other.is_signed()) return (one.width > other.width ? one : other).format;
    const auto& [with_sign, without] =
        one.is_signed() ? std::tie(one, other) : std::tie(other, one);
    // Few libraries have the 128 bits that uint64 would need.
    if (without.width >= 8) return std::nullopt;
    if (with_sign.width > without.width) return with_sign.format;
    return without.width == 1 ? "s" : without.width == 2 ? "i" : "l";
}

std::optional<std::string> common_decimal(const Type& one, const Type& other) {
    const auto ours = parameters_of(one.format);
    const auto theirs = parameters_of(other.format);
    const auto scale = std::max(ours[1], theirs[1]);
    const auto precision = std::max(ours[0] - ours[1], theirs[0] - theirs[1]) + scale;
    using Limit = std::pair<std::size_t, std::int64_t>;
    for (const auto& [width, digits] : {Limit{4, 9}, {8, 18}, {16, 38}, {32, 76}}) {
        if (width >= std::max(one.width, other.width) && precision <= digits)
            return fmt::format("d:{},{},{}", precision, scale, 8 * width);
    }
    return std::nullopt;
}

/// The format that holds the values of both types, apart from those of their children.
std::optional<std::string> common_format(const Type& one, const Type& other) {
    if (one.layout == ArrayLayout::dictionary && other.layout == ArrayLayout::dictionary) {
        if (one.is_ordered() != other.is_ordered()) return std::nullopt;
        // pandas picks the index type by the number of categories.
        return (index_bits(one) > index_bits(other) ? one : other).format;
    }
    if (one.layout == other.layout && one.format == other.format) return one.format;
    if (one.kind != other.kind) return std::nullopt;
    switch (one.kind) {
        case ValueKind::integer: return common_integer(one, other);
        case ValueKind::real: return (one.width > other.width ? one : other).format;
        case ValueKind::decimal: return common_decimal(one, other);
        case ValueKind::text: return "U";
        case ValueKind::bytes: return "Z";
        case ValueKind::list: return "+L";
        case ValueKind::other: break;
    }
    return std::nullopt;
}

/// The field that has the values of an unordered dictionary as they are.
Type decoded(const Type& dictionary) {
    auto field = dictionary.children[0];
    field.name = dictionary.name;
    field.flags |= dictionary.flags & ARROW_FLAG_NULLABLE;
    field.metadata.insert(field.metadata.end(), dictionary.metadata.begin(),
                          dictionary.metadata.end());
    return field;
}

/// A merger of one column as two schemas declare it.
class ColumnMerger {
public:
    ColumnMerger(const Type& first, const Type& second) noexcept : first_(first), second_(second) {}

    /// `by_position` is as for pair_children().
    void merge_field(Type& ours, const Type& theirs, bool by_position = false) const {
        const auto nullable = ours.is_nullable() || theirs.is_nullable() ? ARROW_FLAG_NULLABLE : 0;
        const auto evidence = [](const Type& field) {
            return field.layout == ArrayLayout::null ? 0 : field.may_have_values ? 2 : 1;
        };
        if (evidence(ours) < evidence(theirs)) {
            auto name = std::move(ours.name);
            ours = theirs;
            ours.name = std::move(name);
        } else if (evidence(ours) == evidence(theirs)) {
            merge_types(ours, theirs, by_position);
        }
        ours.flags |= nullable;
    }

private:
    void merge_types(Type& ours, const Type& theirs, bool by_position) const {
        const auto is_encoded = [](const Type& one, const Type& other) {
            return one.layout == ArrayLayout::dictionary && !one.is_ordered() &&
                   other.layout != ArrayLayout::dictionary;
        };
        if (is_encoded(theirs, ours)) return merge_field(ours, decoded(theirs));
        if (is_encoded(ours, theirs)) return merge_field(ours = decoded(ours), theirs);

        const auto format = common_format(ours, theirs);
        const auto matches = format ? pair_children(ours, theirs, by_position) : std::nullopt;
        if (!matches || ours.extension() != theirs.extension()) {
            // With no values on either side, nothing is lost by keeping the first type.
            if (ours.may_have_values) differ(ours, theirs);
            return;
        }
        for (std::size_t child = 0; child < ours.children.size(); ++child) {
            merge_field(ours.children[child], theirs.children[(*matches)[child]],
                        ours.format == "+m");
        }
        // A map's keys are never null, even if they come from a dictionary that could have nulls.
        if (by_position && !ours.children.empty()) ours.children[0].flags &= ~ARROW_FLAG_NULLABLE;
        ours.flags &= theirs.flags | ~ARROW_FLAG_MAP_KEYS_SORTED;
        std::erase_if(ours.metadata, [&](const auto& pair) {
            return theirs.find_metadata(pair.first) != pair.second;
        });
        if (ours.format == *format) return;
        ours.format = *format;
        ours.origin = theirs.origin;
    }

    [[noreturn]] void differ(const Type& ours, const Type& theirs) const {
        const auto describe = [&](const Type& column, const Type& field) {
            const auto [name, parameters] = field.extension();
            const bool matters =
                !name.empty() && ours.extension().first == theirs.extension().first;
            return column.describe() + (matters ? fmt::format(" with {:.100}", parameters) : "");
        };
        blame(theirs.origin, ErrorCode::mismatch,
              R"(column "{}" is {} on rank {}, but {} on rank {}; give it one type everywhere, or )"
              "pass `schema`",
              first_.name, describe(first_, ours), ours.origin, describe(second_, theirs),
              theirs.origin);
    }

    const Type& first_;
    const Type& second_;
};

Type merge_columns(const Type& first, const Type& second) {
    const auto matches = match_children(first, second);
    if (const auto column = matches ? std::nullopt : unmatched_column(first, second)) {
        blame(
            second.origin, ErrorCode::mismatch,
            R"(column "{}" is {} on rank {}, but {} on rank {}; give the same columns everywhere)",
            column->name, column->in_first, first.origin, column->in_second, second.origin);
    }
    auto merged = first;
    for (std::size_t column = 0; column < merged.children.size(); ++column) {
        const auto& theirs = second.children[(*matches)[column]];
        ColumnMerger(first.children[column], theirs).merge_field(merged.children[column], theirs);
    }
    merged.may_have_rows |= second.may_have_rows;
    merged.may_have_values |= second.may_have_values;
    merged.settle();
    merge_pandas(merged, first, second, *matches);
    return merged;
}

}  // namespace

Type merge(const Type& first, const Type& second) {
    if (second.is_blank()) return first;
    if (first.is_blank()) return second;
    if (is_empty_index(second)) return first;
    if (is_empty_index(first)) return second;
    // An empty frame's index is often not of the kind that it would have with rows.
    if (!second.may_have_rows) {
        const auto adapted = with_index_of(second, first);
        if (match_children(first, adapted)) return merge_columns(first, adapted);
    } else if (!first.may_have_rows) {
        const auto adapted = with_index_of(first, second);
        if (match_children(adapted, second)) return merge_columns(adapted, second);
    }
    return merge_columns(first, second);
}

std::optional<UnmatchedColumn> unmatched_column(const Type& first, const Type& second) {
    std::map<std::string_view, std::int64_t> surplus;
    for (const auto& column : first.children) ++surplus[column.name];
    for (const auto& column : second.children) --surplus[column.name];
    for (const auto& column : first.children) {
        if (surplus[column.name] > 0) return {{column.name, column.describe(), "missing"}};
    }
    for (const auto& column : second.children) {
        if (surplus[column.name] < 0) return {{column.name, "missing", column.describe()}};
    }
    return std::nullopt;
}

}  // namespace faro::arrow
