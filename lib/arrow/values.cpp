#include "lib/arrow/values.hpp"

#include "lib/arrow/schema.hpp"

#include <algorithm>

namespace faro::arrow {
namespace {

/// The first slot from `begin` on whose bit is `wanted`, or else `end`.
std::uint64_t find_bit(const std::byte* bits, std::uint64_t begin, std::uint64_t end,
                       bool wanted) noexcept {
    while (begin < end && load_bit(bits, begin) != wanted) {
        const bool whole_word = begin % 64 == 0 && end - begin >= 64 &&
                                load<std::uint64_t>(bits, begin / 64) == (wanted ? 0 : UINT64_MAX);
        begin += whole_word ? 64 : 1;
    }
    return begin;
}

/// Calls `use(begin, end)` with each range of valid slots among some rows, while it returns true.
template <class Use>
void each_valid_range(const View& view, std::uint64_t first, std::uint64_t count, Use use) {
    auto begin = view.offset + first;
    const auto end = view.absent ? begin : begin + count;
    while (begin < end) {
        if (view.validity) begin = find_bit(view.validity, begin, end, true);
        const auto stop = view.validity ? find_bit(view.validity, begin, end, false) : end;
        if (begin == end || !use(begin, stop)) return;
        begin = stop;
    }
}

/// Calls `use(first, count)` with the rows of `type`'s child number `child` that the valid slots
/// from `begin` to `end` refer to, while it returns true.
template <class Use>
void each_child_range(const Type& type, const View* view, std::size_t child, std::uint64_t begin,
                      std::uint64_t end, Use use) {
    const auto length = view[type.children[child].at].length;
    const auto give = [&](std::uint64_t first, std::uint64_t count) {
        if (count == 0) return true;
        if (first > length || count > length - first) throw Malformed(type);
        return use(first, count);
    };
    const auto give_slot = [&](std::uint64_t slot) {
        if (type.layout == ArrayLayout::dictionary) return give(view->index_at(type, slot), 1);
        if (type.layout == ArrayLayout::list_view)
            return std::apply(give, view->items_at(type, slot));
        if (type.child_of_code[load<std::uint8_t>(view->first, slot)] != child) return true;
        const bool dense = type.layout == ArrayLayout::dense_union;
        return give(dense ? load<std::uint32_t>(view->second, slot) : slot, 1);
    };
    if (type.layout == ArrayLayout::structure) {
        give(begin, end - begin);
    } else if (type.layout == ArrayLayout::list || type.layout == ArrayLayout::fixed_list) {
        const auto first = view->items_at(type, begin).first;
        const auto [last, count] = view->items_at(type, end - 1);
        give(first, last + count - first);
    } else if (type.layout == ArrayLayout::run_end) {
        const auto first = view->run_at(type, begin, 0);
        give(first, view->run_at(type, end - 1, first) + 1 - first);
    } else {
        while (begin < end && give_slot(begin)) ++begin;
    }
}

bool all_have_values(const Type& type) noexcept {
    return (type.may_have_values || type.layout == ArrayLayout::null) &&
           std::ranges::all_of(type.children, all_have_values);
}

/// Returns whether some field is still without values.
bool note_rows(Type& type, const View* view, std::uint64_t first, std::uint64_t count) {
    if (all_have_values(type)) return false;
    bool wanting = true;
    each_valid_range(*view, first, count, [&](std::uint64_t begin, std::uint64_t end) {
        type.may_have_values = true;
        for (std::size_t number = 0; number < type.children.size(); ++number) {
            auto& child = type.children[number];
            each_child_range(type, view, number, begin, end, [&](auto from, auto rows) {
                return note_rows(child, view + child.at, from, rows);
            });
        }
        return wanting = !all_have_values(type);
    });
    return wanting;
}

/// Whether strings or lists of this type have a fixed length, or one of at most 31 bits.
bool limits_length(const Type& type) noexcept {
    return type.layout == ArrayLayout::fixed || type.layout == ArrayLayout::fixed_list ||
           type.width != 8;
}

bool holds_length(const Type& type, std::uint64_t length) noexcept {
    const bool fixed = type.layout == ArrayLayout::fixed || type.layout == ArrayLayout::fixed_list;
    return fixed ? length == type.width : length <= INT32_MAX;
}

bool changes_enum(const Conversion& field) {
    const auto wanted = field.to->enum_categories();
    return wanted && wanted != field.from->enum_categories();
}

}  // namespace

void forget_values(Type& schema) noexcept {
    schema.may_have_rows = false;
    schema.may_have_values = false;
    for (auto& child : schema.children) forget_values(child);
}

void note_values(Type& schema, const View* batch) {
    schema.may_have_rows |= batch->length > 0;
    note_rows(schema, batch, 0, batch->length);
}

void note_values(Type& type, const Type& other) noexcept {
    if (!type.may_have_values) type.origin = other.origin;
    type.may_have_rows |= other.may_have_rows;
    type.may_have_values |= other.may_have_values;
    for (std::size_t child = 0; child < type.children.size(); ++child)
        note_values(type.children[child], other.children[child]);
}

FitCheck::FitCheck(const Type& stream, const Type& fixed) : conversion_(stream, fixed) {
    if (const auto column = unmatched_column(stream, fixed)) {
        blame(stream.origin, ErrorCode::mismatch,
              R"(column "{}" is {} on rank {}, but {} in `schema`; give both the same columns)",
              column->name, column->in_first, stream.origin, column->in_second);
    }
    list_risks(conversion_);
}

/// Returns whether the field needs checking, also for nulls.
bool FitCheck::list_risks(const Conversion& field) {
    using enum Conversion::Step;
    bool risk = field.step == nulls || field.step == indices || changes_enum(field) ||
                (field.numbers && field.numbers->may_lose()) ||
                ((field.step == strings || field.step == lists) && limits_length(*field.to));
    for (const auto& child : field.children) risk |= list_risks(child);
    if (risk) at_risk_.insert(&field);
    return risk || !field.to->is_nullable();
}

void FitCheck::check(const View* batch) {
    for (const auto& column : conversion_.children) {
        column_ = &column;
        check_rows(column, batch + column.from_at, batch->offset, batch->length,
                   column.to->is_nullable());
    }
}

bool FitCheck::may_fail(const std::function<bool(const Type&)>& has_nulls) const {
    return std::ranges::any_of(conversion_.children, [&](const Conversion& column) {
        return at_risk_.contains(&column) || (!column.to->is_nullable() && has_nulls(*column.from));
    });
}

void FitCheck::check_rows(const Conversion& field, const View* view, std::uint64_t first,
                          std::uint64_t count, bool takes_nulls) {
    const bool at_risk = at_risk_.contains(&field);
    if (takes_nulls && !at_risk) return;
    std::uint64_t valid = 0;
    each_valid_range(*view, first, count, [&](std::uint64_t begin, std::uint64_t end) {
        valid += end - begin;
        if (at_risk) check_values(field, view, begin, end);
        return true;
    });
    if (valid < count && !takes_nulls) refuse("a null");
}

/// The slots from `begin` to `end` are valid.
void FitCheck::check_values(const Conversion& field, const View* view, std::uint64_t begin,
                            std::uint64_t end) {
    using enum Conversion::Step;
    const auto& from = *field.from;
    if (field.step == nulls) {
        blame(
            column_->from->origin, ErrorCode::mismatch,
            R"(column "{}" is {} on rank {}, which faro does not convert to {} in `schema`; cast )"
            "it first",
            column_->from->name, column_->from->describe(), column_->from->origin,
            column_->to->describe());
    }
    if (changes_enum(field)) refuse("the categories of another Enum");
    if (field.numbers) {
        const auto lost = field.numbers->first_lost(view->first, begin, end);
        if (lost < end) refuse(field.numbers->describe(view->first, lost));
    }
    if ((field.step == strings || field.step == lists) && limits_length(*field.to)) {
        for (auto slot = begin; slot < end; ++slot) {
            const auto length = field.step == lists ? view->items_at(from, slot).second
                                                    : view->bytes_at(from, slot).size();
            if (!holds_length(*field.to, length))
                refuse(fmt::format("a value of length {}", length));
        }
    }
    if (field.step == encode)
        return check_rows(field.children[0], view, begin - view->offset, end - begin, true);

    const bool encoded = field.to->layout == ArrayLayout::dictionary;
    if (encoded && view->dictionary != 0) return check_dictionary(field, view);
    for (const auto& child : field.children) {
        const auto number = static_cast<std::size_t>(child.from - from.children.data());
        each_child_range(from, view, number, begin, end, [&](auto first, auto count) {
            check_rows(child, view + child.from_at, first, count,
                       encoded || child.to->is_nullable());
            return true;
        });
    }
}

/// A shared dictionary is converted whole, so its unused values must fit too.
void FitCheck::check_dictionary(const Conversion& field, const View* view) {
    if (!dictionaries_.insert(view->dictionary).second) return;
    const auto length = view->values->length;
    // Other dictionaries are cut into several when their indices overflow.
    if (field.to->is_ordered() && !can_index(*field.to, length))
        refuse(fmt::format("{} ordered values", length));
    check_rows(field.children[0], view->values, 0, length, true);
}

void FitCheck::refuse(std::string_view value) const {
    const auto& from = *column_->from;
    const auto& to = *column_->to;
    blame(from.origin, ErrorCode::mismatch,
          R"(column "{}" is {} on rank {} and has {}, which {}{} in `schema` cannot hold)",
          from.name, from.describe(), from.origin, value, to.describe(),
          to.is_nullable() ? "" : " not null");
}

}  // namespace faro::arrow
