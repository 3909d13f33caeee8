#include "collectives/table/partitioning.hpp"

#include <algorithm>

namespace faro::table {

Partitioning Partitioning::by_columns(const detail::ShuffleParameters& options) {
    Partitioning made{.partitions = options.partitions,
                      .by = {options.by.begin(), options.by.end()},
                      .description = "a table"};
    if (!made.by.empty()) {
        made.description += " by " + quote_names(made.by);
        made.skew_advice =
            "a few keys have most of its rows. For a join use join_shuffle, which spreads such "
            "keys; for a group-by, aggregate on each rank before the shuffle";
    }
    if (options.partition_column != nullptr) {
        made.partition_column = *options.partition_column;
        made.description += fmt::format(" to the partitions in {:?}", *options.partition_column);
    }
    return made;
}

const Type& find_column(const Type& schema, const std::string& name) {
    const auto count = std::ranges::count(schema.children, name, &Type::name);
    if (count != 1) {
        fail(ErrorCode::invalid_argument, R"(it has {} column "{}"; the columns are {})",
             count == 0 ? "no" : "more than one", name, schema.list_children());
    }
    return *std::ranges::find(schema.children, name, &Type::name);
}

std::string quote_names(std::span<const std::string> names) {
    std::string text;
    for (const auto& name : names) text += fmt::format("{}{:?}", text.empty() ? "" : ", ", name);
    return text;
}

}  // namespace faro::table
