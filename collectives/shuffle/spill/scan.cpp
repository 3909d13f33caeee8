#include "collectives/shuffle/spill/scan.hpp"

namespace faro::shuffle {
namespace {

/// The kernel cuts a longer request down to the device's largest read, which is often little more.
constexpr std::size_t widest_window = MiB;

std::uint64_t end_of_page(std::uint64_t offset, const PageHeader& header) noexcept {
    return offset + sizeof header + header.stored_bytes();
}

}  // namespace

Scan::Scan(std::shared_ptr<const SortedRuns> runs, PageCache& cache, std::size_t read_ahead)
    : runs_(std::move(runs)),
      cache_(cache),
      window_(std::min(read_ahead / std::max<std::size_t>(runs_->size(), 1), widest_window)) {
    cursors_.reserve(runs_->size());
    for (const auto& run : *runs_) cursors_.push_back({run});
}

void Scan::seek(Position position) {
    if (position < floor_) {
        heap_.clear();
        for (std::size_t number = 0; number < cursors_.size(); ++number) {
            seek(cursors_[number], position);
            heap_.push(cursors_[number].key, number);
        }
    }
    while (position_in(key()) < position) {
        auto& cursor = cursors_[heap_.top()];
        seek(cursor, position);
        heap_.advance(cursor.key);
    }
    floor_ = position;
}

void Scan::add_run(std::shared_ptr<const SortedRun> run, Position position, std::size_t skipped) {
    auto& cursor = cursors_.emplace_back(Cursor{std::move(run)});
    seek(cursor, position);
    while (skipped > 0 && cursor.key != no_key) {
        if (cursor.header.parcel.is_fragment()) {
            turn_page(cursor);
            --skipped;
        } else {
            const auto range = take_slice(cursor, skipped).range;
            skipped -= range.end - range.first;
        }
    }
    heap_.push(cursor.key, cursors_.size() - 1);
}

Scan::Slice Scan::take_slice() {
    floor_ = position_in(key()) + 1;
    auto& cursor = cursors_[heap_.top()];
    auto slice = take_slice(cursor, SIZE_MAX);
    heap_.advance(cursor.key);
    return slice;
}

Scan::Fragment Scan::take_fragment() {
    floor_ = position_in(key()) + 1;
    auto& cursor = cursors_[heap_.top()];
    const Fragment fragment{*cursor.run, cursor.offset, cursor.header};
    read_ahead(cursor);
    turn_page(cursor);
    heap_.advance(cursor.key);
    return fragment;
}

void Scan::seek(Cursor& cursor, Position position) {
    if (position < cursor.header.floor || position > cursor.header.last) {
        const auto& fences = cursor.run->fences;
        const auto after = std::ranges::upper_bound(fences, position, {}, &SortedRun::Fence::floor);
        const auto fence = *std::prev(after);
        if (position < cursor.header.floor || fence.offset > cursor.offset) {
            turn_to(cursor, fence.offset, cursor.run->header_at(fence.offset));
            cursor.read_ahead_to = 0;
        }
        while (cursor.header.last < position) turn_page(cursor);
    }
    if (position <= position_in(cursor.header.first)) {
        cursor.key = cursor.header.first;
        cursor.slice = cursor.record = 0;
        return;
    }
    const auto page = page_of(cursor);
    const auto index = page->parcel.index();
    const auto slice = std::ranges::lower_bound(index.begin(), index.end() - 1, position, {},
                                                &IndexEntry::position);
    cursor.slice = static_cast<std::uint32_t>(slice - index.begin());
    cursor.record = cursor.slice == 0 ? 0 : std::prev(slice)->end;
    cursor.key = key_of(slice->position, page->origins[cursor.slice]);
}

Scan::Slice Scan::take_slice(Cursor& cursor, std::size_t most_records) {
    auto page = page_of(cursor);
    const auto index = page->parcel.index();
    const auto first = cursor.record;
    const auto end = first + static_cast<std::uint32_t>(std::min<std::size_t>(
                                 index[cursor.slice].end - first, most_records));
    cursor.record = end;
    if (end == cursor.header.parcel.records) {
        turn_to(cursor, end_of_page(cursor.offset, cursor.header), page->next);
    } else if (end == index[cursor.slice].end) {
        ++cursor.slice;
        cursor.key = key_of(index[cursor.slice].position, page->origins[cursor.slice]);
    }
    return {std::move(page), {first, end}};
}

void Scan::turn_to(Cursor& cursor, std::uint64_t offset, const PageHeader& header) {
    if (!cursor.page.expired()) cache_.forget(*cursor.run, cursor.offset);
    cursor.page.reset();
    cursor.offset = offset;
    cursor.header = header;
    cursor.key = header.first;
    cursor.slice = cursor.record = 0;
}

void Scan::turn_page(Cursor& cursor) {
    const auto offset = end_of_page(cursor.offset, cursor.header);
    turn_to(cursor, offset, cursor.run->header_at(offset));
}

std::shared_ptr<const Page> Scan::page_of(Cursor& cursor) {
    auto page = cursor.page.lock();
    if (!page) {
        read_ahead(cursor);
        page = cache_.load(*cursor.run, cursor.offset, cursor.header);
        cursor.page = page;
    }
    return page;
}

/// The kernel's own read-ahead fails here, since the runs of one file are read in turn.
void Scan::read_ahead(Cursor& cursor) const noexcept {
    const auto needed = end_of_page(cursor.offset, cursor.header);
    if (std::min(needed + window_ / 2, cursor.run->end) <= cursor.read_ahead_to) return;
    const auto from = std::max(cursor.read_ahead_to, cursor.offset);
    cursor.read_ahead_to = std::min(needed + window_, cursor.run->end);
    cursor.run->file->read_ahead(from, cursor.read_ahead_to - from);
}

}  // namespace faro::shuffle
