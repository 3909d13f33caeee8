// range_shuffle(): sample the keys, choose the boundaries between partitions, and send.
#include "collectives/table/planned/sample.hpp"

#include <algorithm>
#include <bit>

namespace faro {
namespace {

using namespace table;

/// With this many sampled rows for each partition, its size varies by 4.4%. So one that is 25%
/// above the mean is more than five standard deviations away.
constexpr std::uint64_t samples_per_partition = 512;
constexpr std::uint64_t fewest_samples = 2048;

constexpr auto block_rows = KeyEncoder::block_rows;

/// The first row of each partition but the first. A row's partition is the number of boundaries
/// that are not above it.
class Boundaries {
public:
    Boundaries(const Sample& sample, std::size_t partitions, bool keep_ties) {
        // With fewer rows than partitions, the last partitions stay empty.
        const auto entries = sample.entries();
        partitions = std::min(partitions, entries.size());
        if (keep_ties) {
            cut_between_runs(sample, partitions);
        } else {
            for (std::size_t next = 1; next < partitions; ++next)
                all_.push_back(entries[next * entries.size() / partitions]);
        }
        for (auto& boundary : all_) {
            boundary.key = keys_.emplace_back(boundary.key);
            prefixes_.push_back(boundary.prefix);
        }
        prefixes_.resize(std::bit_ceil(all_.size() + 1), UINT64_MAX);
    }

    /// `row` is the number of the slice's first row, among those of all ranks.
    void place(const KeyEncoder& encoder, const View* slice, std::uint64_t row,
               std::span<std::uint32_t> partitions) const {
        std::array<std::uint64_t, block_rows> prefixes;
        std::string key;
        for (std::size_t done = 0; done < partitions.size(); done += block_rows) {
            const auto some =
                partitions.subspan(done, std::min(block_rows, partitions.size() - done));
            encoder.prefixes(slice, slice->offset + done, {prefixes.data(), some.size()});
            count_lower(prefixes.data(), some);
            for (std::size_t index = 0; index < some.size(); ++index) {
                if (prefixes_[some[index]] != prefixes[index]) continue;
                encoder.encode(slice, slice->offset + done + index, key);
                some[index] = break_tie({prefixes[index], key, row + done + index}, some[index]);
            }
        }
    }

private:
    /// A run of equal keys goes to the partition that holds its middle. The rest is divided anew
    /// after each cut, so that a long run leaves no partitions empty.
    void cut_between_runs(const Sample& sample, std::size_t partitions) {
        const auto entries = sample.entries();
        std::size_t start = 0;
        for (std::size_t run = 0, end = 0; run < entries.size(); run = end) {
            end = sample.end_of_run(run);
            const auto left = partitions - all_.size();
            if (run == start || left == 1) continue;
            if (((run + end) / 2 - start) * left < entries.size() - start) continue;
            all_.push_back({entries[run].prefix, entries[run].key, 0});
            start = run;
        }
    }

    /// A binary search with no branches. Each step is taken for all rows, so their loads overlap.
    void count_lower(const std::uint64_t* prefixes,
                     std::span<std::uint32_t> counts) const noexcept {
        std::ranges::fill(counts, 0);
        for (auto step = static_cast<std::uint32_t>(prefixes_.size() / 2); step > 0; step /= 2) {
            const auto* const middles = &prefixes_[step - 1];
            for (std::size_t row = 0; row < counts.size(); ++row)
                counts[row] += step & (0U - (middles[counts[row]] < prefixes[row] ? 1U : 0U));
        }
    }

    [[nodiscard]] std::uint32_t break_tie(const Sample::Entry& row, std::uint32_t lower) const {
        return static_cast<std::uint32_t>(std::upper_bound(all_.begin() + lower, all_.end(), row) -
                                          all_.begin());
    }

    std::vector<Sample::Entry> all_;
    std::deque<std::string> keys_;
    /// Filled up to a power of two, with at least one that is not a boundary.
    std::vector<std::uint64_t> prefixes_;
};

/// A list of flags has none, one for all keys, or one for each.
bool flag_of(const std::vector<bool>& flags, std::size_t key) {
    return !flags.empty() && flags[std::min(key, flags.size() - 1)];
}

}  // namespace

TableShuffle detail::range_shuffle(Communicator& comm, const NextStream& next,
                                   const ShuffleParameters& parameters,
                                   const std::vector<bool>& descending,
                                   const std::vector<bool>& nulls_last, bool keep_ties) {
    const auto options = shuffle::with_defaults(parameters);
    const auto keys = options.by.size();
    std::string description = "a table in the order of";
    for (std::size_t key = 0; key < keys; ++key) {
        description += fmt::format("{} {:?}{}{}", key > 0 ? "," : "", options.by[key],
                                   flag_of(descending, key) ? " descending" : "",
                                   flag_of(nulls_last, key) ? " with nulls last" : "");
    }
    if (keep_ties) description += ", keeping ties";
    // A fault must be in the description, so that no rank goes on without it.
    std::string fault = keys == 0 ? "give the key columns as `by`" : "";
    for (const auto& [name, flags] :
         {std::pair("descending", &descending), std::pair("nulls_last", &nulls_last)}) {
        if (flags->size() <= 1 || flags->size() == keys) continue;
        fault = fmt::format("`{}` has {} values, but `by` has {}; give one, or one for each key",
                            name, flags->size(), keys);
        description += fmt::format(" ({} values of `{}`)", flags->size(), name);
    }

    BufferedTable table(comm, options, description);
    if (!fault.empty()) table.refuse(fault);
    table.fill(next);

    Comparison comparison{Comparison::Purpose::order};
    for (std::size_t key = 0; key < keys && table.total().rows > 0; ++key) {
        comparison.columns.push_back({options.by[key], table.key_type(options.by[key]),
                                      flag_of(descending, key), flag_of(nulls_last, key)});
    }
    const auto samples = std::max(samples_per_partition * options.partitions, fewest_samples);
    const Boundaries boundaries(Sample(table, comparison, samples), options.partitions, keep_ties);

    Partitioning rule{.partitions = options.partitions, .description = description};
    if (keep_ties)
        rule.skew_advice = "one key has most of its rows. Leave out keep_ties, or add a key";
    auto row = table.first_row();
    return TableShuffleState::publish(table.send(rule, [&](const Type& schema) -> PartitionFn {
        return [&, encoder = KeyEncoder(schema, comparison)](auto slice, auto partitions) {
            boundaries.place(encoder, slice, std::exchange(row, row + slice->length), partitions);
        };
    }));
}

}  // namespace faro
