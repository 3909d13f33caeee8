#include "collectives/table/row_order.hpp"

#include <numeric>

namespace faro::table {
namespace {

/// A window of an 8-byte column and the next one, which is read ahead, fill a quarter of a 512 KiB
/// cache. With many partitions a window is longer, so that each has some rows in it: at
/// 4,096 partitions, 10 to 16 rows measured best, and 8 or 64 worse.
constexpr std::size_t shortest_window = 8192;
constexpr std::size_t window_rows_per_partition = 16;

/// If Producer::by_position() is empty, positions are radix-sorted by digits of this many bits.
constexpr unsigned digit_bits = 11;

/// Calls `use(index, counts[digit(index)]++)` for each of `count`. Loads wait for earlier stores to
/// have an address, so going by stages of eight takes half the time of one plain loop.
template <class Digit, class Use>
void count_off(std::size_t count, std::uint32_t* counts, Digit digit, Use use) {
    std::array<std::uint32_t, 8> some;
    std::size_t done = 0;
    for (; done + some.size() <= count; done += some.size()) {
        for (std::size_t index = 0; index < some.size(); ++index) some[index] = digit(done + index);
        for (auto& number : some) number = counts[number]++;
        for (std::size_t index = 0; index < some.size(); ++index) use(done + index, some[index]);
    }
    for (; done < count; ++done) use(done, counts[digit(done)]++);
}

/// A stable counting sort. Leaves in `counts` where each digit's rows end.
template <class Digit, class Row>
void sort_by(std::size_t count, std::span<std::uint32_t> counts, std::uint32_t* order, Digit digit,
             Row row) {
    std::ranges::fill(counts, 0);
    count_off(count, counts.data(), digit, [](auto, auto) {});
    std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), 0U);
    count_off(count, counts.data(), digit,
              [&](auto index, auto place) { order[place] = row(index); });
}

}  // namespace

RowOrder::RowOrder(const Producer& producer, const Partitioning& partitioning, Rows rows,
                   Arena& arena) noexcept
    : producer_(producer),
      partitioning_(partitioning),
      rows_(rows),
      dense_(!producer.by_position().empty()),
      buckets_(dense_ ? producer.by_position().size() : most_groups()),
      window_rows_(dense_ && partitioning.copies.empty()
                       ? std::min(rows.count,
                                  std::max(shortest_window, window_rows_per_partition * buckets_))
                       : rows.count),
      windows_((rows.count + window_rows_ - 1) / window_rows_) {
    arena.take(groups_, most_groups());
    if (!partitioning.copies.empty()) return;
    arena.take(order_, rows.count);
    arena.take(starts_, windows_ * (buckets_ + 1));
    arena.take(partitions_, window_rows_);
    arena.take(counts_, dense_ ? buckets_ : std::size_t{1} << digit_bits);
    arena.take(spare_, dense_ ? 0 : rows.count);
}

void RowOrder::sort(const Assign& assign) {
    if (partitioning_.copies.empty()) return dense_ ? sort_windows(assign) : sort_by_digits(assign);
    for (std::size_t copy = 0; copy < groups_.size(); ++copy) {
        groups_[copy] = {producer_.position_of(partitioning_.copies[copy]),
                         static_cast<std::uint32_t>(rows_.count), 0};
    }
}

void RowOrder::sort_windows(const Assign& assign) {
    std::ranges::fill(counts_, 0);
    for (std::size_t number = 0; number < windows_; ++number) {
        const auto rows = window(number);
        assign(rows.base, partitions_.first(rows.count));
        const auto starts = starts_.subspan(number * (buckets_ + 1), buckets_ + 1);
        starts[0] = 0;
        sort_by(
            rows.count, starts.subspan(1), &order_[number * window_rows_],
            [partitions = partitions_](auto row) { return partitions[row]; },
            [](auto row) { return static_cast<std::uint32_t>(row); });
        for (std::size_t bucket = 0; bucket < buckets_; ++bucket)
            counts_[bucket] += starts[bucket + 1] - starts[bucket];
    }
    std::size_t groups = 0;
    for (const auto& [position, partition] : producer_.by_position()) {
        if (counts_[partition] > 0) groups_[groups++] = {position, counts_[partition], partition};
    }
    groups_ = groups_.first(groups);
}

void RowOrder::sort_by_digits(const Assign& assign) {
    const auto positions = partitions_;
    assign(rows_.base, positions);
    std::uint32_t all_bits = 0;
    for (auto& position : positions) all_bits |= position = producer_.position_of(position);
    std::iota(order_.begin(), order_.end(), 0U);
    const auto bits = static_cast<unsigned>(std::bit_width(all_bits));
    for (unsigned shift = 0; shift < bits; shift += digit_bits) {
        std::swap(order_, spare_);
        sort_by(
            rows_.count, counts_, order_.data(),
            [&](auto index) { return (positions[spare_[index]] >> shift) % (1U << digit_bits); },
            [&](auto index) { return spare_[index]; });
    }

    std::uint32_t groups = 0;
    starts_[0] = 0;
    for (std::uint32_t end = 0; end < rows_.count; ++groups) {
        const auto position = positions[order_[end]];
        while (end < rows_.count && positions[order_[end]] == position) ++end;
        groups_[groups] = {position, end - starts_[groups], groups};
        starts_[groups + 1] = end;
    }
    groups_ = groups_.first(groups);
}

}  // namespace faro::table
