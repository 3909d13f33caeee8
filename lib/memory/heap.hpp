// The allocator for a rank's shared memory.
#pragma once

#include "lib/memory/free_list.hpp"
#include "lib/memory/page_source.hpp"
#include "lib/memory/segment.hpp"

#include <vector>

namespace faro {

/// A best-fit allocator over a Segment. Peers cannot reach its bookkeeping. Any thread may call.
class Heap final : public PageSource, public std::enable_shared_from_this<Heap> {
public:
    /// Blocks start on a pair of cache lines, which processors fetch together.
    static constexpr std::size_t alignment = 128;

    /// No single block may exceed `largest` bytes. Shared pages are charged only when touched, so
    /// without this check an absurd size would succeed now and be killed later.
    explicit Heap(std::size_t largest);

    /// When the block is freed, its whole pages go back to the system: to reuse warm pages, keep
    /// it.
    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) override;

    /// The block gets huge pages where they pay. The last may reach past the block, for the next
    /// blocks to use. So each region but the first can hold up to one huge page more than its
    /// blocks.
    [[nodiscard]] std::shared_ptr<std::byte> allocate_to_fill(std::size_t bytes) override;

    /// Also gives back the pages that freed blocks shared with each other.
    void trim() override;

    /// Drops blocks that peers may still read. Their pages last as long as the segment.
    void abandon(std::vector<std::shared_ptr<void>> blocks) noexcept;

    [[nodiscard]] const std::shared_ptr<Segment>& segment() const noexcept { return segment_; }

    /// Where local peers find a block, or a place inside one, with Segment::at().
    [[nodiscard]] std::uint64_t offset_of(const std::byte* data) const {
        return segment_->locate(data, 0).value();
    }

private:
    std::uint64_t take(std::size_t bytes);
    [[nodiscard]] bool is_free_to_region_end(std::uint64_t offset);
    void give_back(std::uint64_t offset, std::size_t bytes);

    std::shared_ptr<Segment> segment_ = std::make_shared<Segment>();
    std::size_t largest_;
    ForkGuard fork_guard_;
    std::atomic<bool> abandoning_ = false;
    std::mutex mutex_;
    std::array<bool, Segment::region_count> region_added_{};
    FreeList free_;
};

}  // namespace faro
