#include "collectives/table/rank_schema.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// Metadata counts only where it changes how values are read.
bool same_field(const Type& one, const Type& other) {
    return one.name == other.name && one.format == other.format && one.flags == other.flags &&
           one.extension() == other.extension() &&
           one.enum_categories() == other.enum_categories() &&
           std::ranges::equal(one.children, other.children, same_field);
}

void require_same(const Type& ours, const Type& theirs) {
    const auto unlike = std::ranges::mismatch(ours.children, theirs.children, same_field);
    const auto number = static_cast<std::size_t>(unlike.in1 - ours.children.begin());
    if (number == std::max(ours.children.size(), theirs.children.size())) return;
    const auto column = [&](const Type& schema) {
        if (number == schema.children.size()) return std::string("missing");
        const auto& field = schema.children[number];
        return fmt::format(R"("{}" ({}{}))", field.name, field.describe(),
                           field.is_nullable() ? "" : " not null");
    };
    blame(theirs.origin, ErrorCode::mismatch,
          "column {} of `schema` is {} on rank {}, but {} on rank {}; give every rank the same",
          number, column(ours), ours.origin, column(theirs), theirs.origin);
}

}  // namespace

RankSchema RankSchema::get(Reader& reader) {
    const bool fixed = reader.get<std::uint8_t>() != 0;
    return {get_type(reader), fixed};
}

void RankSchema::put(Writer& writer) const {
    put_type(writer.put<std::uint8_t>(fixed ? 1 : 0), schema);
}

void RankSchema::add(const RankSchema& other, const StreamTypes& types) {
    if (!fixed && !other.fixed) {
        schema = types.merge(schema, other.schema);
        return;
    }
    if (fixed && other.fixed) return require_same(schema, other.schema);
    // The other rank has not checked that its rows fit.
    const auto& [with, without] = fixed ? std::tie(std::as_const(schema), other.schema)
                                        : std::tie(other.schema, std::as_const(schema));
    if (without.may_have_rows) {
        blame(without.origin, ErrorCode::mismatch,
              "rank {} was given `schema`, but rank {} was not; give every rank the same",
              with.origin, without.origin);
    }
    if (other.fixed) *this = other;
}

}  // namespace faro::table
