// A sample of a table's keys, from all ranks.
#pragma once

#include "collectives/table/planned/buffered_table.hpp"

namespace faro::table {

/// The keys of some rows, sorted, and the same on every rank. The rows of all ranks are cut into
/// equal strata, with one random row from each, so sorted or periodic input is sampled fairly.
class Sample {
public:
    struct Entry {
        /// From KeyEncoder::prefixes().
        std::uint64_t prefix = 0;
        std::string_view key;
        /// The row's number among those of all ranks. It orders equal keys.
        std::uint64_t row = 0;

        auto operator<=>(const Entry&) const = default;
    };

    /// Collective. Takes `wanted` rows, or fewer if their keys would take too much memory.
    Sample(BufferedTable& table, const Comparison& comparison, std::uint64_t wanted);
    Sample(const Sample&) = delete;
    Sample& operator=(const Sample&) = delete;

    [[nodiscard]] std::span<const Entry> entries() const noexcept { return entries_; }

    /// The end of the run of entries whose key is that of entry `start`.
    [[nodiscard]] std::size_t end_of_run(std::size_t start) const noexcept;

private:
    std::vector<std::string> blobs_;
    std::vector<Entry> entries_;
};

}  // namespace faro::table
