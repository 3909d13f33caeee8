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

private:
    void read_partitions(const View* batch, std::uint64_t first,
                         std::span<std::uint32_t> partitions) const;

    std::vector<KeyType> keys_;
    const Type* partition_column_ = nullptr;
    std::uint64_t partitions_;
};

}  // namespace faro::table
