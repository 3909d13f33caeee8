// Which partition each row goes to.
#pragma once

#include "collectives/table/partitioning.hpp"

namespace faro::table {

/// A partitioning, applied to one schema.
class KeyHasher {
public:
    /// Throws for a column that is not there, or cannot be a key. `schema` must outlive this.
    KeyHasher(const Type& schema, const Partitioning& partitioning);

    /// The partitions of the columns' rows from `first` on.
    void assign(const View* batch, std::uint64_t first, std::span<std::uint32_t> partitions) const;

private:
    enum class Kind : std::uint8_t { null, boolean, integer, real, bytes, interval };

    struct Key {
        const Type* column = nullptr;
        /// The kind of the values, under any dictionary or run-end encoding.
        Kind kind = Kind::null;
        /// What one unit of an integer is worth, modulo the prime.
        std::uint64_t unit = 1;
    };

    [[nodiscard]] static std::optional<Key> make_key(const Type& column);
    static void read(const Key& key, const Type& type, const View* view, Rows rows,
                     std::uint64_t* values);
    void read_partitions(const View* batch, std::uint64_t first,
                         std::span<std::uint32_t> partitions) const;

    std::vector<Key> keys_;
    const Type* partition_column_ = nullptr;
    std::uint64_t partitions_;
};

}  // namespace faro::table
