#include "collectives/table/report.hpp"

#include "collectives/communicator/state.hpp"
#include "lib/base/units.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace faro::table {
namespace {

constexpr std::size_t listed_partitions = 5;

struct RankFigures {
    std::uint64_t partitions = 0;
    Size size;
    std::uint64_t sent_bytes = 0;
    std::uint64_t spilled_bytes = 0;
    std::uint64_t peak_bytes = 0;
    std::uint64_t limit_bytes = 0;
    std::uint64_t wait_nanoseconds = 0;
};

struct PartitionFigures {
    std::uint64_t partition = 0;
    std::uint64_t rank = 0;
    Size size;
};

struct Figures {
    std::vector<RankFigures> ranks;
    std::vector<PartitionFigures> largest;
    std::uint64_t partitions = 0;
    Size total;
};

void keep_largest(std::vector<PartitionFigures>& list) {
    std::ranges::sort(list, {}, [](const auto& each) {
        return std::pair(UINT64_MAX - each.size.bytes, each.partition);
    });
    list.resize(std::min(list.size(), listed_partitions));
}

Figures gather_figures(TableShuffleState& state) {
    const auto& producer = state.producer();
    auto numbers = state.statistics();
    RankFigures mine{0,
                     {},
                     numbers["sent_bytes"],
                     numbers["spilled_bytes"],
                     numbers["peak_bytes"],
                     numbers["limit_bytes"],
                     numbers["wait_nanoseconds"]};
    std::vector<PartitionFigures> largest;
    for (const auto partition : state.shuffle().local_partitions()) {
        const auto size = state.size_of(partition);
        ++mine.partitions;
        mine.size += size;
        if (size.rows > 0)
            largest.push_back({partition, static_cast<std::uint64_t>(producer.rank()), size});
        if (largest.size() > 16 * listed_partitions) keep_largest(largest);
    }
    keep_largest(largest);

    Figures all;
    for (const auto& blob :
         producer.group().swap_blobs(Writer().put(mine).put_list(largest).blob(), report_op)) {
        Reader reader(blob);
        const auto& rank = all.ranks.emplace_back(reader.get<RankFigures>());
        all.partitions += rank.partitions;
        all.total += rank.size;
        std::ranges::copy(reader.get_list<PartitionFigures>(), std::back_inserter(all.largest));
    }
    keep_largest(all.largest);
    return all;
}

double times_the_mean(const PartitionFigures& partition, const Figures& all) noexcept {
    return static_cast<double>(partition.size.bytes) * static_cast<double>(all.partitions) /
           static_cast<double>(std::max<std::uint64_t>(all.total.bytes, 1));
}

std::string as_table(const Figures& all, const std::string& description) {
    auto text = fmt::format("Shuffle of {}: {} rows, {}, in {} partitions\n", description,
                            all.total.rows, format_bytes(all.total.bytes), all.partitions);
    const auto add_row = [&](const auto&... cells) {
        text += fmt::format("{:>4} {:>10} {:>12} {:>10} {:>10} {:>10} {:>11} {:>9}\n", cells...);
    };
    add_row("rank", "partitions", "rows", "size", "sent", "spilled", "peak memory", "waited");
    for (const auto& rank : all.ranks) {
        add_row(&rank - all.ranks.data(), rank.partitions, rank.size.rows,
                format_bytes(rank.size.bytes), format_bytes(rank.sent_bytes),
                format_bytes(rank.spilled_bytes), format_bytes(rank.peak_bytes),
                fmt::format("{:.3f} s", static_cast<double>(rank.wait_nanoseconds) / 1e9));
    }
    if (!all.largest.empty()) text += "Largest partitions:\n";
    for (const auto& each : all.largest) {
        text += fmt::format("  {} on rank {}: {} rows, {}, {:.2f} times the mean\n", each.partition,
                            each.rank, each.size.rows, format_bytes(each.size.bytes),
                            times_the_mean(each, all));
    }
    text.pop_back();
    return text;
}

std::string as_json(const Figures& all, const std::string& description) {
    using Json = nlohmann::ordered_json;
    auto ranks = Json::array();
    for (const auto& rank : all.ranks) {
        ranks.push_back({{"rank", ranks.size()},
                         {"partitions", rank.partitions},
                         {"rows", rank.size.rows},
                         {"bytes", rank.size.bytes},
                         {"sent_bytes", rank.sent_bytes},
                         {"spilled_bytes", rank.spilled_bytes},
                         {"peak_bytes", rank.peak_bytes},
                         {"limit_bytes", rank.limit_bytes},
                         {"wait_nanoseconds", rank.wait_nanoseconds}});
    }
    auto largest = Json::array();
    for (const auto& each : all.largest) {
        largest.push_back({{"partition", each.partition},
                           {"rank", each.rank},
                           {"rows", each.size.rows},
                           {"bytes", each.size.bytes}});
    }
    const Json report{{"description", description},
                      {"partitions", all.partitions},
                      {"rows", all.total.rows},
                      {"bytes", all.total.bytes},
                      {"ranks", ranks},
                      {"largest_partitions", largest}};
    return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

ShuffleReport make_report(TableShuffleState& state) {
    state.require_finished();
    const auto all = gather_figures(state);
    return {as_table(all, state.description()), as_json(all, state.description())};
}

}  // namespace faro::table
