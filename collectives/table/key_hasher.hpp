// Which partition each row goes to.
#pragma once

#include "collectives/table/key_type.hpp"

namespace faro::table {

/// A partitioning, applied to one schema.
class KeyHasher {
public:
    /// Throws for a column that is not there, or cannot be a key. `schema` must outlive this.
    KeyHasher(const Type& schema, const Partitioning& partitioning);

    /// The partitions of the columns' rows from `first` on.
    void assign(const View* batch, std::uint64_t first, std::span<std::uint32_t> partitions) const;

    [[nodiscard]] std::span<const KeyType> keys() const noexcept { return keys_; }
    /// Null unless it takes the place of the keys.
    [[nodiscard]] const Type* partition_column() const noexcept { return partition_column_; }
    /// The residue that one unit of an integer key stands for.
    [[nodiscard]] static std::uint64_t unit_of(const KeyType& key) noexcept;

private:
    void read_partitions(const View* batch, std::uint64_t first,
                         std::span<std::uint32_t> partitions) const;

    std::vector<KeyType> keys_;
    const Type* partition_column_ = nullptr;
    std::uint64_t partitions_;
};

}  // namespace faro::table
