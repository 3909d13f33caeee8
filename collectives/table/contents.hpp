// What a public Table refers to.
#pragma once

#include <faro/table.hpp>

#include "collectives/table/catalog.hpp"
#include "collectives/table/sizes.hpp"

namespace faro {

using detail::TableContents;

struct detail::TableContents {
    std::shared_ptr<const table::Catalog> catalog{};
    std::weak_ptr<Account> account{};
    std::shared_ptr<GpuMemory> gpu{};
    std::size_t partitions = 1;
    /// The pieces of each of the table's partitions, counted from 0. Any thread may call.
    std::function<Records(std::size_t)> read{};
    /// Rows of another shuffle, with the same schema, that follow these. May be null.
    std::shared_ptr<const TableContents> rest{};
    /// Includes `rest`.
    table::Size size{};
};

}  // namespace faro
