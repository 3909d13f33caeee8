#include "collectives/table/catalog.hpp"

#include "lib/arrow/hash.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// The field that is `node` after `type`, and its part of `conversion` if it has one.
std::pair<const Type*, const Conversion*> find_node(const Type& type, const Conversion* conversion,
                                                    std::uint64_t node) {
    if (conversion && conversion->step == Conversion::Step::encode)
        conversion = conversion->children.data();
    if (node == 0) return {&type, conversion};
    if (node >= type.nodes || type.layout == ArrayLayout::dictionary) throw Malformed(type);
    const auto& child = std::ranges::upper_bound(type.children, node, {}, &Type::at)[-1];
    if (conversion) {
        const auto found = std::ranges::find(conversion->children, &child, &Conversion::from);
        conversion = found == conversion->children.end() ? nullptr : &*found;
    }
    return find_node(child, conversion, node - child.at);
}

/// merge() can accept two types between which Conversion has no step, such as a dictionary of one
/// extension type inside another.
void require_lossless(const Conversion& field) {
    const auto& from = *field.from;
    if (field.step == Conversion::Step::nulls && from.may_have_values &&
        from.layout != ArrayLayout::null) {
        blame(from.origin, ErrorCode::mismatch,
              R"(field "{}" is {} on rank {}, which faro does not convert to {}; cast it first)",
              from.name, from.describe(), from.origin, field.to->describe());
    }
    for (const auto& child : field.children) require_lossless(child);
}

}  // namespace

Catalog::Catalog(const Records& metadata)
    : find_([this](const Type& values, std::uint64_t number) {
          const auto found = by_number_.find(number);
          if (found == by_number_.end()) throw Malformed(values);
          const auto [sent, converted] = found->second;
          if (&values != sent && &values != converted->type) throw Malformed(values);
          return converted->views.data();
      }) {
    for (const auto& record : metadata) add_schema(record);
    for (const auto& type : types_.types())
        require_lossless(conversions_.emplace_back(type, schema()));
    for (const auto& record : metadata) {
        try {
            add_dictionary(record);
        } catch (const Malformed& fault) {
            blame_piece(record.source(), fault);
        }
    }
}

const Conversion* Catalog::conversion(int source, std::uint64_t type_number) const noexcept {
    if (source >= std::ssize(type_numbers_)) return nullptr;
    const auto& numbers = type_numbers_[source];
    return type_number < numbers.size() ? &conversions_[numbers[type_number]] : nullptr;
}

void Catalog::add_schema(const Record& record) {
    Reader reader(record.data());
    if (reader.get<MetadataHeader>().dictionary != 0) return;
    const auto theirs = RankSchema::get(reader);
    type_numbers_.resize(std::max<std::size_t>(type_numbers_.size(), record.source() + 1));
    for (auto count = reader.get<std::uint64_t>(); count > 0; --count)
        type_numbers_[record.source()].push_back(types_.add(get_type(reader)));
    settled_.add(theirs, types_);
}

void Catalog::add_dictionary(const Record& record) {
    Reader reader(record.data());
    const auto [number, type_number, node] = reader.get<MetadataHeader>();
    if (number == 0) return;
    std::ignore = reader.get_bytes(padded(sizeof(MetadataHeader)) - sizeof(MetadataHeader));
    const auto* const table = conversion(record.source(), type_number);
    if (table == nullptr) throw Malformed(schema());
    const auto [field, its] = find_node(*table->from, table, node);
    if (field->layout != ArrayLayout::dictionary) throw Malformed(*field);

    const bool used = its != nullptr && !its->children.empty();
    by_number_[number] = {
        field->children.data(),
        used ? &convert_dictionary(reader.rest(), record.source(), its->children[0]) : &unused_};
}

const Catalog::Dictionary& Catalog::convert_dictionary(ByteView piece, int source,
                                                       const Conversion& values) {
    const auto& type = *values.to;
    const auto digest = XXH3_128bits(piece.data(), piece.size());
    auto& dictionary =
        dictionaries_[{&type, storage_key(*values.from), digest.low64, digest.high64}];
    if (dictionary.type != nullptr) return dictionary;

    // The copy does not keep the record's parcel alive.
    const FindDictionary none = [](const Type& inner, std::uint64_t) -> const View* {
        throw Malformed(inner);
    };
    const PieceRows whole{piece, {0, peek_rows(piece)}, source, &values};
    const auto copy = Concatenator(type, none).concatenate({&whole, 1}, whole.rows.count);
    if (copy.rows != whole.rows.count) throw Malformed(type);
    dictionary = {&type, copy.memory, std::vector<View>(type.nodes)};
    dictionary_bytes_ += parse(type, copy.piece, none, dictionary.views.data()).bytes;
    return dictionary;
}

}  // namespace faro::table
