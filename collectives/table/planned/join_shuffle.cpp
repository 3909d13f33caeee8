// join_shuffle(): repeat a small side whole, or else hash both sides and spread their hot keys.
#include "collectives/communicator/state.hpp"
#include "collectives/table/planned/hot_keys.hpp"
#include "collectives/table/planned/steps.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {
namespace {

using namespace table;
using detail::ShuffleParameters;

constexpr Sides<std::string_view> side_names{"left", "right"};
constexpr std::array join_names{"inner", "left", "right", "outer", "semi", "anti"};

std::size_t partitions_of(const Producer& producer, int rank) noexcept {
    return producer.map().positions_of(rank).size() - Producer::hidden_partitions;
}

/// Engines round a decimal to match it with a float, but faro places rows by exact values.
bool compares_fractions(const KeyType& reals, const KeyType& decimals) noexcept {
    return reals.kind == KeyType::Kind::real && decimals.exponent < 0;
}

/// Throws for keys that can never be equal. A side with no rows may have guessed its types.
Sides<Comparison> compare_keys(Sides<BufferedTable*> tables,
                               const Sides<ShuffleParameters>& sides) {
    Sides<Comparison> comparisons;
    comparisons.fill({Comparison::Purpose::equality});
    const bool left_has_rows = tables[0]->total().rows > 0;
    const bool right_has_rows = tables[1]->total().rows > 0;
    if (!left_has_rows && !right_has_rows) return comparisons;
    const auto type_of = [&](std::size_t side, std::size_t key) {
        return tables[side]->key_type(sides[side].by[key]);
    };
    for (std::size_t key = 0; key < sides[0].by.size(); ++key) {
        const auto left = type_of(left_has_rows ? 0 : 1, key);
        const auto right = type_of(right_has_rows ? 1 : 0, key);
        const auto common = KeyType::common(left, right);
        if (!common || compares_fractions(left, right) || compares_fractions(right, left)) {
            throw tables[0]->producer().with_context(
                {ErrorCode::mismatch,
                 fmt::format(
                     "the left key {:?} is {}, but the right key {:?} is {}, so {}; "
                     "convert one of them",
                     left.field->name, left.field->describe(), right.field->name,
                     right.field->describe(),
                     common ? "values such as 0.1 would not match" : "no rows could match")});
        }
        for (const std::size_t side : {0, 1})
            comparisons[side].columns.push_back({sides[side].by[key], *common});
    }
    return comparisons;
}

/// The side to repeat whole, if it is no larger than one partition of the other side.
std::optional<std::size_t> choose_small_side(Sides<BufferedTable*> tables, Join how,
                                             std::size_t partitions) noexcept {
    for (const std::size_t side : {1, 0}) {
        const auto& size = tables[side]->total();
        if ((size.rows == 0 || !is_preserved(how, side)) && partitions > 1 &&
            size.bytes <= tables[1 - side]->total().bytes / partitions) {
            return side;
        }
    }
    return std::nullopt;
}

/// Keys that are hot on both sides make every partition large, so no single one stands out.
void warn_of_repeats(Sides<BufferedTable*> tables, std::size_t side, std::uint64_t rows,
                     const Partitioning& rule) {
    constexpr std::uint64_t least_bytes = 4 * MiB;
    const auto& producer = tables[side]->producer();
    const auto bytes = tables[side]->bytes_of(rows);
    const auto mean = (tables[0]->total().bytes + tables[1]->total().bytes) / rule.partitions;
    if (producer.rank() > 0 || bytes < std::max(2 * mean, least_bytes)) return;
    producer.group().channel().runtime().log().warn(
        "in the shuffle of {}, every partition gets the same {} rows, of about {}: some keys are "
        "frequent on both sides, so the join will be very large. Aggregate one side first",
        rule.description, rows, format_bytes(bytes));
}

/// Equal runs of rows, in the order of the partitions' owners. So if the ranks have equal numbers
/// of rows and of partitions, no row leaves its rank.
class EvenRuns {
public:
    EvenRuns(const BufferedTable& table, std::size_t partitions) noexcept
        : producer_(table.producer()),
          partitions_(partitions),
          rows_(table.total().rows),
          row_(table.first_row()) {}

    void place(std::span<std::uint32_t> partitions) {
        while (!partitions.empty()) {
            const auto run = static_cast<std::size_t>(__uint128_t{row_} * partitions_ / rows_);
            const auto end = static_cast<std::uint64_t>(
                (__uint128_t{run + 1} * rows_ + partitions_ - 1) / partitions_);
            const auto count = std::min<std::uint64_t>(end - row_, partitions.size());
            std::ranges::fill(partitions.first(count), partition_at(run));
            partitions = partitions.subspan(count);
            row_ += count;
        }
    }

private:
    /// `run` never falls from one call to the next.
    std::uint32_t partition_at(std::size_t run) {
        while (run >= before_ + owned_.size()) {
            before_ += owned_.size();
            owned_ = producer_.map().partitions_of(++owner_);
            owned_.resize(partitions_of(producer_, owner_));
        }
        return static_cast<std::uint32_t>(owned_[run - before_]);
    }

    const Producer& producer_;
    std::size_t partitions_;
    std::uint64_t rows_;
    std::uint64_t row_;
    int owner_ = -1;
    std::vector<std::size_t> owned_;
    /// The partitions of the ranks before `owner_`.
    std::size_t before_ = 0;
};

/// Collective. Gives every partition of `result` the rows that all ranks kept as their own. They
/// cross the network once for each host, and one rank there passes them on to the others.
void repeat_own_rows(Communicator& comm, const ShuffleParameters& side, TableShuffleState& result) {
    const auto& producer = result.producer();
    const auto& hosts = producer.group().group().hosts;
    const int rank = producer.rank();
    std::vector<std::vector<std::uint32_t>> steps(hosts.count() > 1 ? 2 : 1);
    for (int host = 0; host < hosts.count() && steps.size() > 1; ++host) {
        const auto ranks = hosts.ranks(host);
        steps.front().push_back(host == hosts.of(rank) ? rank : ranks[rank % ranks.size()]);
    }
    std::ranges::sort(steps.front());
    for (const int other : hosts.ranks(hosts.of(rank))) {
        if (partitions_of(producer, other) > 0) steps.back().push_back(other);
    }

    const ShuffleParameters options{.partitions = static_cast<std::size_t>(comm.size()),
                                    .spill_paths = side.spill_paths};
    std::optional<Table> rows = result.own_rows();
    result.release_own_rows();
    for (auto& copies : steps) {
        const bool wanted = !copies.empty();
        const auto step = std::make_shared<TableShuffleState>(
            comm, options,
            Partitioning{.partitions = options.partitions,
                         .copies = std::move(copies),
                         .description = "the repeated rows of a join"},
            producer.account());
        Owned<ArrowArrayStream> stream;
        rows->export_stream(&stream);
        if (wanted) step->insert(stream);
        finish_step(*step);
        rows = step->read(rank);
        result.add_costs_of(*step);
    }
    result.set_repeated_rows(*rows);
}

}  // namespace

JoinShuffle detail::join_shuffle(Communicator& comm, const NextStream& next_left,
                                 const NextStream& next_right, const ShuffleParameters& left_given,
                                 const ShuffleParameters& right_given,
                                 std::span<const std::string> on, Join how) {
    Sides<ShuffleParameters> sides{shuffle::with_defaults(left_given),
                                   shuffle::with_defaults(right_given)};
    const auto partitions = sides[0].partitions;
    const bool known = static_cast<std::size_t>(how) < join_names.size();
    const auto keys_twice = !on.empty() && !(sides[0].by.empty() && sides[1].by.empty());
    if (!on.empty()) sides[0].by = sides[1].by = on;
    // A fault must be in the description, so that no rank goes on without it.
    const auto describe = [&](std::size_t side) {
        return fmt::format("the {} side of a join ({}) of {} with {}{}", side_names[side],
                           known ? join_names[static_cast<std::size_t>(how)] : "unknown",
                           quote_names(sides[0].by), quote_names(sides[1].by),
                           keys_twice ? " and other keys" : "");
    };

    BufferedTable left(comm, sides[0], describe(0));
    if (!known) left.refuse("`how` is no kind of join");
    if (keys_twice || sides[0].by.empty() || sides[0].by.size() != sides[1].by.size())
        left.refuse("give either `on`, or equally many `left_on` and `right_on`");
    left.fill(next_left);
    BufferedTable right(comm, sides[1], describe(1), left.producer().account());
    right.fill(next_right);

    const Sides<BufferedTable*> tables{&left, &right};
    const auto comparisons = compare_keys(tables, sides);
    const auto small = choose_small_side(tables, how, partitions);
    std::optional<HotKeys> hot;
    if (!small) hot.emplace(tables, comparisons, how, partitions);

    const auto send = [&](std::size_t side) {
        auto& table = *tables[side];
        const Partitioning rule{
            .partitions = partitions,
            .by = {sides[side].by.begin(), sides[side].by.end()},
            .description = describe(side),
            .skew_advice =
                "its frequent keys cannot be spread in this kind of join. If they are "
                "null, join the other rows and add these afterwards"};
        EvenRuns runs(table, partitions);
        const auto result = table.send(rule, [&](const Type& schema) -> table::PartitionFn {
            if (hot) return hot->route(side, schema, rule);
            if (small != side) return [&](auto, auto placed) { runs.place(placed); };
            return [&](auto, auto placed) {
                std::ranges::fill(placed, static_cast<std::uint32_t>(partitions));
            };
        });
        const auto repeated = hot             ? hot->repeated_rows(side)
                              : small == side ? table.total().rows
                                              : 0;
        warn_of_repeats(tables, side, repeated, rule);
        if (repeated > 0) repeat_own_rows(comm, sides[side], *result);
        result->set_statistic("hot_keys", hot ? hot->count() : 0);
        result->set_statistic("repeated_rows", repeated);
        return TableShuffleState::publish(result);
    };
    return {send(0), send(1)};
}

}  // namespace faro
