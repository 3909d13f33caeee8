// Finding the keys that are too frequent for one partition of a join, and placing their rows.
#pragma once

#include "collectives/table/planned/buffered_table.hpp"

#include <unordered_map>

namespace faro::table {

/// One value for the left side of a join, and one for the right.
template <class T>
using Sides = std::array<T, 2>;

/// Where one side's rows of one key go.
enum class Placement : std::uint8_t {
    /// To the partition of the key's hash.
    hashed,
    /// To all partitions in turn.
    spread,
    /// To every partition.
    repeated,
};

/// Whether the join has output for each row of this side that has no match, or exactly one row for
/// one that has. Repeating such a row could repeat that output.
[[nodiscard]] bool is_preserved(Join how, std::size_t side) noexcept;

struct KeyFacts {
    Sides<std::uint64_t> rows{};
    Sides<std::uint64_t> bytes{};
    /// Some part of the key is null, so the engine decides whether its rows match.
    bool null = false;
    /// The rows may mix null and NaN, so some of them may match while others do not.
    bool maybe_nan = false;
};

/// A placement that keeps the join exact, and spreads the side with more bytes where it can.
[[nodiscard]] Sides<Placement> place_key(Join how, const KeyFacts& key,
                                         std::size_t partitions) noexcept;

/// The hot keys of a join, the same on every rank.
class HotKeys {
public:
    /// Collective. The tables and comparisons must outlive this.
    HotKeys(Sides<BufferedTable*> tables, const Sides<Comparison>& comparisons, Join how,
            std::size_t partitions);

    [[nodiscard]] std::size_t count() const noexcept { return keys_.size(); }
    /// Of all ranks together.
    [[nodiscard]] std::uint64_t repeated_rows(std::size_t side) const noexcept;

    /// For a stream of this side. Repeated rows go to Producer::own_partition().
    [[nodiscard]] PartitionFn route(std::size_t side, const Type& schema, const Partitioning& rule);

private:
    struct HotKey {
        std::uint64_t prefix = 0;
        KeyFacts facts{};
        Sides<Placement> placement{};
        /// Where this rank's next spread row goes. Each rank goes on where the one before it ends,
        /// so a key with as many rows as partitions reaches all of them.
        Sides<std::uint64_t> next{};
    };

    /// What a row's prefix says about it. Most rows need no more than this.
    struct Slot {
        /// The only hot key with this slot, if its prefix identifies it.
        HotKey* key = nullptr;
        /// Rows must be looked up by their whole key.
        bool ambiguous = false;
    };

    void fill_slots();
    [[nodiscard]] Slot& slot_of(std::uint64_t prefix) noexcept;
    void find_candidates(std::size_t side);
    void count_rows(std::size_t side);
    void choose(Join how);

    /// Calls `use(index, key)` for each row of the batch that has a hot key.
    template <class Use>
    void find_rows(const KeyEncoder& encoder, const View* batch, Use use);

    Sides<BufferedTable*> tables_;
    const Sides<Comparison>& comparisons_;
    std::size_t partitions_;
    /// Whether some candidate is frequent enough that counting them all pays.
    bool skewed_ = false;
    /// The candidates' normalized keys, in an order that all ranks share.
    std::deque<std::string> names_;
    std::unordered_map<std::string_view, HotKey> keys_;
    /// By a hash of the prefix. Their number is a power of two.
    std::vector<Slot> slots_;
};

}  // namespace faro::table
