// The metadata that a rank needs to read the pieces that it has received.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/table/concatenator.hpp"

#include <unordered_map>

namespace faro::table {

/// The start of a metadata record. Next is a schema from put_type(), or a dictionary: `steps` child
/// numbers that lead from the schema to its field, then a piece. Each part is padded().
struct MetadataHeader {
    /// The number by which pieces refer to the dictionary, or 0 for a schema.
    std::uint64_t dictionary = 0;
    std::uint64_t steps = 0;
};

[[nodiscard]] inline std::string padded_blob(const Writer& writer) {
    auto blob = writer.blob();
    blob.resize(padded(blob.size()));
    return blob;
}

/// The schema of all ranks, and the dictionaries that they shared. Fixed once made.
class Catalog {
public:
    /// Throws `mismatch` if the schemas differ. All ranks get the same metadata, so all throw.
    explicit Catalog(const Records& metadata);
    Catalog(const Catalog&) = delete;
    Catalog& operator=(const Catalog&) = delete;

    [[nodiscard]] const Type& schema() const noexcept { return schema_; }
    [[nodiscard]] const FindDictionary& find() const noexcept { return find_; }

    /// The size of all shared dictionaries.
    [[nodiscard]] std::uint64_t dictionary_bytes() const noexcept { return dictionary_bytes_; }

private:
    struct Dictionary {
        const Type* type = nullptr;
        std::shared_ptr<const std::byte> memory;
        std::vector<View> views;
    };

    void add_dictionary(const Record& record);

    Type schema_;
    /// By field and digest, so that equal dictionaries of different ranks are one.
    std::map<std::tuple<const Type*, std::uint64_t, std::uint64_t>, Dictionary> dictionaries_;
    std::unordered_map<std::uint64_t, const Dictionary*> by_number_;
    std::uint64_t dictionary_bytes_ = 0;
    FindDictionary find_;
};

}  // namespace faro::table
