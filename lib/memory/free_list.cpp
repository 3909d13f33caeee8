#include "lib/memory/free_list.hpp"

namespace faro {

std::optional<std::uint64_t> FreeList::take(std::size_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end()) return std::nullopt;
    const auto [room, start] = *gap;
    if (room > bytes) add({start + bytes, start + room});
    remove(start, room);
    return start;
}

FreeList::Range FreeList::take_neighbours(Range range, Range bounds) noexcept {
    if (const auto after = by_start_.find(range.end);
        after != by_start_.end() && range.end < bounds.end) {
        range.end += after->second;
        remove(after->first, after->second);
    }
    if (const auto after = by_start_.lower_bound(range.start);
        after != by_start_.begin() && range.start > bounds.start) {
        const auto [start, room] = *std::prev(after);
        if (start + room == range.start) {
            remove(start, room);
            range.start = start;
        }
    }
    return range;
}

void FreeList::add(Range gap) {
    const auto added = by_start_.emplace(gap.start, gap.end - gap.start).first;
    try {
        by_size_.emplace(added->second, gap.start);
    } catch (...) {
        by_start_.erase(added);
        throw;
    }
}

void FreeList::remove(std::uint64_t start, std::size_t bytes) noexcept {
    by_start_.erase(start);
    by_size_.erase({bytes, start});
}

}  // namespace faro
