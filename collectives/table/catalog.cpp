#include "collectives/table/catalog.hpp"

#include "lib/arrow/hash.hpp"

namespace faro::table {

Catalog::Catalog(const Records& metadata)
    : find_([this](const Type& values, std::uint64_t number) {
          const auto found = by_number_.find(number);
          if (found == by_number_.end() || found->second->type != &values) throw Malformed(values);
          return found->second->views.data();
      }) {
    for (const auto& record : metadata) {
        Reader reader(record.data());
        if (reader.get<MetadataHeader>().dictionary == 0)
            schema_ = merge(schema_, get_type(reader));
    }
    for (const auto& record : metadata) {
        try {
            add_dictionary(record);
        } catch (const Malformed& fault) {
            blame_piece(record.source(), fault);
        }
    }
}

void Catalog::add_dictionary(const Record& record) {
    Reader reader(record.data());
    const auto [number, steps] = reader.get<MetadataHeader>();
    if (number == 0) return;
    const auto* field = &schema_;
    for (std::uint64_t step = 0; step < steps; ++step) {
        const auto child = reader.get<std::uint64_t>();
        if (child >= field->children.size()) throw Malformed(*field);
        field = &field->children[child];
    }
    if (field->layout != ArrayLayout::dictionary) throw Malformed(*field);
    std::ignore = reader.get_bytes(padded(8 * steps) - 8 * steps);
    const auto piece = reader.rest();

    const auto& type = field->children[0];
    const auto digest = XXH3_128bits(piece.data(), piece.size());
    auto& dictionary = dictionaries_[{&type, digest.low64, digest.high64}];
    by_number_[number] = &dictionary;
    if (dictionary.type != nullptr) return;

    // The copy has the merged type, and does not keep the record's parcel alive.
    const FindDictionary none = [](const Type& values, std::uint64_t) -> const View* {
        throw Malformed(values);
    };
    const PieceRows whole{piece, {0, peek_rows(piece)}, record.source()};
    const auto copy = Concatenator(type, none).concatenate({&whole, 1}, whole.rows.count);
    if (copy.rows != whole.rows.count) throw Malformed(type);
    dictionary = {&type, copy.memory, std::vector<View>(type.nodes)};
    dictionary_bytes_ += parse(type, copy.piece, none, dictionary.views.data()).bytes;
}

}  // namespace faro::table
