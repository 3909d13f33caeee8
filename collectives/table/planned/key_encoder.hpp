// Normalized keys: byte strings that compare as the rows' keys do.
#pragma once

#include "collectives/table/key_type.hpp"

namespace faro::table {

/// One key column, as all ranks and streams compare it.
struct ComparedColumn {
    std::string name;
    /// Can express the values of every stream. Its fields give the order inside a struct.
    KeyType type;
    bool descending = false;
    bool nulls_last = false;
};

/// The keys of one table, and how they are compared.
struct Comparison {
    enum class Purpose : std::uint8_t {
        /// NaN is above every number, and an ordered dictionary's values are in its order.
        order,
        /// NaN is null, as for the hash, and a dictionary is only its values.
        equality,
    };

    /// Whether every row that has the prefix of this normalized key has the key itself.
    [[nodiscard]] bool prefix_identifies(std::string_view key) const noexcept;

    Purpose purpose = Purpose::order;
    std::vector<ComparedColumn> columns{};
};

/// A Comparison, applied to the schema of one stream.
class KeyEncoder {
public:
    /// A good number of rows for prefixes(). Their numbers fit in the first-level cache.
    static constexpr std::size_t block_rows = 512;

    /// Both must outlive this.
    KeyEncoder(const Type& schema, const Comparison& comparison);

    /// Replaces `key` with the normalized key of a row of the batch's columns. Returns whether any
    /// part of it is null.
    bool encode(const View* batch, std::uint64_t row, std::string& key) const;

    /// A number for each row from `first` on. A row with a lower number has a lower key, and equal
    /// numbers say nothing. This is many times as fast as encode().
    void prefixes(const View* batch, std::uint64_t first, std::span<std::uint64_t> numbers) const;

    /// A digest of each ordered dictionary in the batch's keys, or 0 where it has no values.
    [[nodiscard]] std::vector<std::uint64_t> digest_dictionaries(const View* batch) const;

private:
    /// A field of the stream, with the type that its values are compared as.
    struct Field {
        /// Null if the stream has only nulls here.
        const Type* source = nullptr;
        const KeyType* target = nullptr;
        KeyType::Kind kind = KeyType::Kind::null;
        /// A stored integer is multiplied by ten to this power, and then by a day's factor if
        /// asked.
        std::int64_t exponent = 0;
        bool days = false;
        /// Compared by its position in an ordered dictionary.
        bool by_position = false;
        std::vector<Field> children{};
    };
    struct Value;

    [[nodiscard]] Field bind(const KeyType* source, const KeyType& target) const;
    [[nodiscard]] static Value find(const Field& field, const View* parent, std::uint64_t row);
    [[nodiscard]] static double approximate(const Field& field, const Value& value) noexcept;
    [[nodiscard]] bool is_null(const Field& field, const Value& value) const noexcept;
    void put_value(const Field& field, const Value& value, std::string& key, bool& nulls) const;
    void put_child(const Field& field, const View* parent, std::uint64_t row, std::string& key,
                   bool& nulls) const;
    void digest(const Field& field, const View* parent, std::vector<std::uint64_t>& all) const;

    const Comparison& comparison_;
    std::vector<Field> fields_;
};

}  // namespace faro::table
