// The metadata that a rank needs to read the pieces that it has received.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/table/concatenator.hpp"
#include "collectives/table/rank_schema.hpp"

#include <algorithm>
#include <unordered_map>

namespace faro::table {

/// The start of a metadata record. Next is a RankSchema and the list of the sender's stream types,
/// or else a dictionary's values as a piece. The header and the whole record are padded().
struct MetadataHeader {
    /// The number by which pieces refer to the dictionary, or 0 for a schema.
    std::uint64_t dictionary = 0;
    /// The dictionary's field: the sender's number for a type, and a node of that type.
    std::uint64_t type_number = 0;
    std::uint64_t node = 0;
};

[[nodiscard]] inline std::string padded_blob(const Writer& writer) {
    auto blob = writer.blob();
    blob.resize(padded(blob.size()));
    return blob;
}

/// The schema of all ranks, how each stream's pieces are converted to it, and the dictionaries that
/// the ranks shared. Fixed once made.
class Catalog {
public:
    /// Throws `mismatch` if the schemas cannot be settled. All ranks get the same metadata, so all
    /// throw.
    explicit Catalog(const Records& metadata);
    Catalog(const Catalog&) = delete;
    Catalog& operator=(const Catalog&) = delete;

    [[nodiscard]] const Type& schema() const noexcept { return settled_.schema; }
    [[nodiscard]] const FindDictionary& find() const noexcept { return find_; }

    /// From the type that `source` has given this number to schema(). Null if there is none.
    [[nodiscard]] const Conversion* conversion(int source,
                                               std::uint64_t type_number) const noexcept;

    /// Whether every piece has the buffers of schema().
    [[nodiscard]] bool converts_nothing() const noexcept {
        return std::ranges::all_of(conversions_, &Conversion::is_identity);
    }

    /// The size of all shared dictionaries.
    [[nodiscard]] std::uint64_t dictionary_bytes() const noexcept { return dictionary_bytes_; }

private:
    /// Values that have been converted to a type in schema().
    struct Dictionary {
        const Type* type = nullptr;
        std::shared_ptr<const std::byte> memory;
        std::vector<View> views;
    };

    struct SentDictionary {
        /// Of its values, as they were sent.
        const Type* type = nullptr;
        const Dictionary* converted = nullptr;
    };

    void add_schema(const Record& record);
    void add_dictionary(const Record& record);
    [[nodiscard]] const Dictionary& convert_dictionary(ByteView piece, int source,
                                                       const Conversion& values);

    RankSchema settled_;
    StreamTypes types_;
    /// One for each of `types_`.
    std::vector<Conversion> conversions_;
    /// By rank, then by that rank's number for a type: the number in `types_`.
    std::vector<std::vector<std::size_t>> type_numbers_;

    /// By field, sent type and digest, so that equal dictionaries of different ranks are one.
    std::map<std::tuple<const Type*, std::string, std::uint64_t, std::uint64_t>, Dictionary>
        dictionaries_;
    /// In place of the dictionaries of a field that has only nulls, and has adopted another type.
    Dictionary unused_{nullptr, nullptr, {View{}}};
    std::unordered_map<std::uint64_t, SentDictionary> by_number_;
    std::uint64_t dictionary_bytes_ = 0;
    FindDictionary find_;
};

}  // namespace faro::table
