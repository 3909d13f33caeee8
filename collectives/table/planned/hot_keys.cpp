// A sample names the candidates. Their rows are then counted exactly, since a join that preserves
// repeated rows is right only if every partition has a row that matches them.
#include "collectives/table/planned/hot_keys.hpp"

#include "collectives/table/planned/sample.hpp"
#include "collectives/table/planned/steps.hpp"

#include <algorithm>
#include <bit>

namespace faro::table {
namespace {

constexpr std::uint64_t join_samples_per_partition = 128;
constexpr std::uint64_t fewest_join_samples = 4096;

// A key's rows on one side, in sixteenths of that side's mean partition.

/// From here on it is a candidate, which is spread if that repeats few rows.
constexpr std::uint64_t candidate_share = 1;
/// Unless some key has this many, no row is counted and all are hashed.
constexpr std::uint64_t skewed_share = 6;
/// From here on it is spread, however many rows that repeats.
constexpr std::uint64_t hot_share = 10;

/// So that few keys share a slot.
constexpr std::size_t slots_per_key = 32;

/// So few rows are no burden to any partition.
constexpr std::uint64_t fewest_hot_rows = 64;

bool has_share(std::uint64_t rows, std::uint64_t all, std::size_t partitions,
               std::uint64_t share) noexcept {
    return static_cast<__uint128_t>(rows) * partitions * 16 >=
           static_cast<__uint128_t>(all) * share;
}

}  // namespace

bool is_preserved(Join how, std::size_t side) noexcept {
    return how == Join::outer ||
           (side == 0 ? how != Join::inner && how != Join::right : how == Join::right);
}

Sides<Placement> place_key(Join how, const KeyFacts& key, std::size_t partitions) noexcept {
    using enum Placement;
    const bool filters = how == Join::semi || how == Join::anti;
    // Every partition then has a right row, which is all that a left row needs.
    if (filters && key.rows[1] >= partitions && !key.maybe_nan) return {spread, spread};

    const std::size_t more = key.bytes[0] >= key.bytes[1] ? 0 : 1;
    const std::size_t fewer = 1 - more;
    const bool always_matched = !filters && !key.null && key.rows[more] >= partitions;
    if (key.rows[fewer] > 0 && is_preserved(how, fewer) && !always_matched) return {hashed, hashed};
    return more == 0 ? Sides<Placement>{spread, repeated} : Sides<Placement>{repeated, spread};
}

HotKeys::HotKeys(Sides<BufferedTable*> tables, const Sides<Comparison>& comparisons, Join how,
                 std::size_t partitions)
    : tables_(tables), comparisons_(comparisons), partitions_(partitions) {
    if (partitions == 1) return;
    for (const std::size_t side : {0, 1}) find_candidates(side);
    if (!skewed_) keys_.clear();
    if (keys_.empty()) return;
    fill_slots();
    for (const std::size_t side : {0, 1}) count_rows(side);
    choose(how);
    fill_slots();
}

void HotKeys::find_candidates(std::size_t side) {
    auto& table = *tables_[side];
    const Sample sample(table, comparisons_[side],
                        std::max(join_samples_per_partition * partitions_, fewest_join_samples));
    const auto entries = sample.entries();
    for (std::size_t run = 0, end = 0; run < entries.size(); run = end) {
        end = sample.end_of_run(run);
        const auto hits = end - run;
        if (hits == 1 || !has_share(hits, entries.size(), partitions_, candidate_share) ||
            hits * (table.total().rows / entries.size() + 1) < fewest_hot_rows) {
            continue;
        }
        skewed_ |= has_share(hits, entries.size(), partitions_, skewed_share);
        if (!keys_.contains(entries[run].key))
            keys_[names_.emplace_back(entries[run].key)] = {entries[run].prefix};
    }
}

void HotKeys::fill_slots() {
    slots_.assign(std::bit_ceil(slots_per_key * (keys_.size() + 1)), {});
    for (auto& [name, key] : keys_) {
        auto& slot = slot_of(key.prefix);
        slot.ambiguous |= slot.key != nullptr || !comparisons_[0].prefix_identifies(name);
        slot.key = &key;
    }
}

HotKeys::Slot& HotKeys::slot_of(std::uint64_t prefix) noexcept {
    return slots_[((prefix ^ prefix >> 32) * 0x9E3779B97F4A7C15 >> 32) & (slots_.size() - 1)];
}

template <class Use>
void HotKeys::find_rows(const KeyEncoder& encoder, const View* batch, Use use) {
    std::array<std::uint64_t, KeyEncoder::block_rows> prefixes;
    std::string name;
    for (std::uint64_t done = 0; done < batch->length; done += prefixes.size()) {
        const auto count = std::min<std::uint64_t>(prefixes.size(), batch->length - done);
        encoder.prefixes(batch, batch->offset + done, {prefixes.data(), count});
        for (std::uint64_t index = 0; index < count; ++index) {
            const auto [key, ambiguous] = slot_of(prefixes[index]);
            if (!ambiguous) {
                if (key != nullptr && key->prefix == prefixes[index]) use(done + index, *key);
                continue;
            }
            encoder.encode(batch, batch->offset + done + index, name);
            if (const auto found = keys_.find(name); found != keys_.end())
                use(done + index, found->second);
        }
    }
}

void HotKeys::count_rows(std::size_t side) {
    auto& table = *tables_[side];
    std::ignore = gather_blobs(table.producer(), [&](Writer&) {
        table.scan(comparisons_[side], [&](const KeyEncoder& encoder, const View* batch) {
            find_rows(encoder, batch, [&](std::uint64_t index, HotKey& key) {
                if (key.facts.rows[side]++ > 0) return;
                std::string name;
                key.facts.null = encoder.encode(batch, batch->offset + index, name);
            });
        });
    });
    // For each key: its rows, and whether it is null.
    std::vector<std::uint64_t> counts;
    for (const auto& name : names_) {
        const auto& facts = keys_[name].facts;
        counts.insert(counts.end(), {facts.rows[side], facts.null ? 1U : 0U});
    }
    auto before = counts;
    table.comm().exscan(counts, before, Reduce::sum);
    table.comm().allreduce(counts, Reduce::sum);
    for (std::size_t index = 0; index < names_.size(); ++index) {
        auto& [prefix, facts, placement, next] = keys_[names_[index]];
        facts.rows[side] = counts[2 * index];
        facts.bytes[side] = table.bytes_of(facts.rows[side]);
        facts.null = counts[2 * index + 1] > 0;
        // Keys start at different partitions, so that their remainders do not add up.
        next[side] = (index * partitions_ / names_.size() + before[2 * index]) % partitions_;
    }
}

void HotKeys::choose(Join how) {
    const bool reals =
        std::ranges::any_of(comparisons_[0].columns, &KeyType::has_reals, &ComparedColumn::type);
    for (const auto& name : names_) {
        auto& [prefix, facts, placement, next] = keys_[name];
        facts.maybe_nan = facts.null && reals;
        placement = place_key(how, facts, partitions_);
        bool hot = false;
        bool cheap = true;
        for (const std::size_t side : {0, 1}) {
            hot |= has_share(facts.rows[side], tables_[side]->total().rows, partitions_, hot_share);
            if (placement[side] == Placement::repeated && facts.rows[side] > 1)
                cheap = facts.bytes[side] <= facts.bytes[1 - side] / partitions_;
        }
        if (placement[0] == Placement::hashed || (!hot && !cheap)) keys_.erase(name);
    }
}

std::uint64_t HotKeys::repeated_rows(std::size_t side) const noexcept {
    std::uint64_t rows = 0;
    for (const auto& [name, key] : keys_) {
        if (key.placement[side] == Placement::repeated) rows += key.facts.rows[side];
    }
    return rows;
}

PartitionFn HotKeys::route(std::size_t side, const Type& schema, const Partitioning& rule) {
    if (keys_.empty()) return {};
    return [this, side, hasher = KeyHasher(schema, rule),
            encoder = KeyEncoder(schema, comparisons_[side])](auto slice, auto partitions) {
        hasher.assign(slice, slice->offset, partitions);
        find_rows(encoder, slice, [&](std::uint64_t index, HotKey& key) {
            auto partition = partitions_;
            if (key.placement[side] == Placement::spread) {
                partition = key.next[side]++;
                if (key.next[side] == partitions_) key.next[side] = 0;
            }
            partitions[index] = static_cast<std::uint32_t>(partition);
        });
    };
}

}  // namespace faro::table
