// A record of sizes is one Summary, and then the PartitionSize of any of the receiver's partitions.
#include "collectives/table/sizes.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// A sender keeps this many counts at most, so its memory does not grow with the partitions.
constexpr std::size_t most_unsent = 32768;
constexpr std::size_t sizes_per_record = 1024;

/// All that one rank has sent. Only its last record to each rank has one that is not zero.
struct Summary {
    std::uint64_t bytes = 0;
    PartitionSize largest;
};

/// Sorts by position, and leaves one sum for each.
void add_up(std::vector<PartitionSize>& sizes) {
    std::ranges::sort(sizes, {}, &PartitionSize::position);
    std::size_t kept = 0;
    for (const auto& each : sizes) {
        if (kept > 0 && sizes[kept - 1].position == each.position) {
            sizes[kept - 1].size += each.size;
        } else {
            sizes[kept++] = each;
        }
    }
    sizes.resize(kept);
}

std::uint64_t bytes_in(const PartitionSize& each) noexcept {
    return each.size.bytes;
}

}  // namespace

void SentSizes::add(const PartitionSize& more) {
    unsent_.push_back(more);
    bytes_ += more.size.bytes;
    if (unsent_.size() < most_unsent) return;
    add_up(unsent_);
    if (unsent_.size() > most_unsent / 2) flush();
}

/// Needs add_up() first.
void SentSizes::flush() {
    Writer record;
    for (std::size_t next = 0; next < unsent_.size(); record.clear()) {
        const int owner =
            producer_.map().owner_at(static_cast<shuffle::Position>(unsent_[next].position));
        const auto end = producer_.map().positions_of(owner).end;
        const auto last = std::min(next + sizes_per_record, unsent_.size());
        for (record.put(Summary{}); next < last && unsent_[next].position < end; ++next) {
            record.put(unsent_[next]);
            largest_ = std::ranges::max(largest_, unsent_[next], {}, bytes_in);
        }
        producer_.insert(producer_.hidden_position(Producer::Hidden::sizes, owner), record.bytes());
    }
    unsent_.clear();
}

void SentSizes::finish() {
    const std::lock_guard lock(mutex_);
    if (unsent_.empty() && bytes_ == 0) return;
    add_up(unsent_);
    flush();
    unsent_.shrink_to_fit();
    const Summary summary{bytes_, largest_};
    for (int rank = 0; rank < producer_.ranks(); ++rank) {
        producer_.insert(producer_.hidden_position(Producer::Hidden::sizes, rank),
                         bytes_of(summary));
    }
}

ReceivedSizes::ReceivedSizes(const Records& records) {
    std::vector<PartitionSize> largest;
    std::size_t added_up = 0;
    for (const auto& record : records) {
        Reader reader(record.data());
        const auto summary = reader.get<Summary>();
        total_bytes_ += summary.bytes;
        if (summary.bytes > 0) largest.push_back(summary.largest);
        while (!reader.empty()) sizes_.push_back(reader.get<PartitionSize>());
        if (sizes_.size() < 2 * added_up + most_unsent) continue;
        add_up(sizes_);
        added_up = sizes_.size();
    }
    add_up(sizes_);
    sizes_.shrink_to_fit();
    add_up(largest);
    if (!largest.empty()) likely_largest_ = std::ranges::max(largest, {}, bytes_in).position;
}

Size ReceivedSizes::at(std::uint64_t position) const noexcept {
    const auto found = std::ranges::lower_bound(sizes_, position, {}, &PartitionSize::position);
    return found != sizes_.end() && found->position == position ? found->size : Size{};
}

}  // namespace faro::table
