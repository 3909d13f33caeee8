#include "lib/memory/heap.hpp"

#include "lib/base/error.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {
namespace {

constexpr auto huge_page = Segment::huge_page_bytes;

std::size_t block_bytes(std::size_t wanted) {
    constexpr auto step = Heap::alignment;
    return std::max(step, (wanted + step - 1) / step * step);
}

/// Not in the first region, so that a small heap holds no more than its blocks.
bool may_share_huge_pages(std::uint64_t offset) {
    return offset >= Segment::first_region_bytes;
}

}  // namespace

Heap::Heap(std::size_t largest)
    : largest_(std::min(largest, Segment::region_start(Segment::region_count - 1))) {}

std::shared_ptr<std::byte> Heap::allocate(std::size_t bytes) {
    if (bytes > largest_) {
        fail(ErrorCode::out_of_resources, "cannot allocate {}: this process may use {} of memory",
             format_bytes(bytes), format_bytes(largest_));
    }
    bytes = block_bytes(bytes);
    const auto offset = take(bytes);
    return {segment_->at(offset, bytes), [heap = shared_from_this(), offset, bytes](std::byte*) {
                // A forked child shares these pages with its parent, who still uses them.
                if (!heap->fork_guard_.forked()) heap->give_back(offset, bytes);
            }};
}

std::shared_ptr<std::byte> Heap::allocate_to_fill(std::size_t bytes) {
    auto block = allocate(bytes);
    const auto offset = offset_of(block.get());
    auto end = offset + block_bytes(bytes);
    if (!may_share_huge_pages(offset) || !is_free_to_region_end(end)) end -= end % huge_page;
    if (end > offset) segment_->make_huge_pages(offset, end - offset);
    return block;
}

void Heap::trim() {
    const std::lock_guard lock(mutex_);
    for (const auto& [offset, bytes] : free_.gaps()) segment_->discard(offset, bytes);
}

void Heap::abandon(std::vector<std::shared_ptr<void>> blocks) noexcept {
    abandoning_ = true;
    blocks.clear();
    abandoning_ = false;
}

std::uint64_t Heap::take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (std::size_t region = 0;; ++region) {
        if (const auto offset = free_.take(bytes)) return *offset;
        if (region == Segment::region_count) {
            fail(ErrorCode::out_of_resources, "shared memory has no room for {} more",
                 format_bytes(bytes));
        }
        const auto start = Segment::region_start(region);
        const auto room = Segment::region_start(region + 1) - start;
        if (region_added_[region] || room < bytes) continue;
        segment_->add_region(region);
        free_.add({start, start + room});
        region_added_[region] = true;
    }
}

bool Heap::is_free_to_region_end(std::uint64_t offset) {
    const std::lock_guard lock(mutex_);
    const auto gap = free_.gaps().find(offset);
    return gap != free_.gaps().end() &&
           offset + gap->second == Segment::region_start(Segment::region_of(offset) + 1);
}

void Heap::give_back(std::uint64_t offset, std::size_t bytes) {
    if (abandoning_) return;
    segment_->discard(offset, bytes);
    const auto huge_start = offset / huge_page * huge_page;
    const auto huge_end = (offset + bytes + huge_page - 1) / huge_page * huge_page;
    const std::lock_guard lock(mutex_);
    const auto region = Segment::region_of(offset);
    const auto gap =
        free_.take_neighbours({offset, offset + bytes},
                              {Segment::region_start(region), Segment::region_start(region + 1)});
    if (may_share_huge_pages(offset)) {
        // The free parts of the block's huge pages: what no block has used yet, and what Linux
        // could not give back earlier, because a page that a network card has pinned cannot be
        // split.
        const auto start = std::max(gap.start, huge_start);
        segment_->discard(start, std::min(gap.end, huge_end) - start);
    }
    try {
        free_.add(gap);
    } catch (const std::bad_alloc&) {
        // The pages are free. Only this range of addresses cannot be used again.
    }
}

}  // namespace faro
