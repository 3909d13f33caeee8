// One rank's shared memory, as its owner and its local peers map it.
#pragma once

#include <faro/arguments.hpp>

#include "lib/base/descriptor.hpp"
#include "lib/base/timed_choice.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace faro {

/// A memory file with no name, so that a killed job leaves nothing behind.
///
/// The file is sparse and divided into regions that double in size. Each is mapped on first use and
/// stays mapped, so an offset means the same to every rank and the file is handed over only once.
/// Any thread may call.
class Segment {
public:
    static constexpr std::size_t first_region_bytes = 32 * MiB;
    static constexpr std::size_t region_count = 22;
    static constexpr std::size_t huge_page_bytes = 2 * MiB;

    [[nodiscard]] static constexpr std::uint64_t region_start(std::size_t region) noexcept {
        return first_region_bytes * ((std::uint64_t{1} << region) - 1);
    }
    [[nodiscard]] static std::size_t region_of(std::uint64_t offset) noexcept;

    /// A new, empty file.
    Segment();
    /// A peer's file. A forked child does not inherit the mappings, which would pin its memory.
    explicit Segment(Descriptor file);
    Segment(const Segment&) = delete;
    Segment& operator=(const Segment&) = delete;
    ~Segment();

    [[nodiscard]] int descriptor() const noexcept { return file_.get(); }

    /// The address of a range. Throws `mismatch` if the owner cannot have allocated it.
    [[nodiscard]] std::byte* at(std::uint64_t offset, std::size_t bytes);

    /// The offset of a range of addresses, if it lies in this segment.
    [[nodiscard]] std::optional<std::uint64_t> locate(const void* data,
                                                      std::size_t bytes) const noexcept;

    /// For a peer that has written a range: takes it out of this process's resident set, unless it
    /// lies in the first `kept` bytes. Its contents and addresses stay.
    void leave_resident_set(std::byte* data, std::size_t bytes, std::uint64_t kept) const noexcept;

    /// For the owner, before the first region: has the pages come from this NUMA node while it has
    /// room, whoever touches them first. A policy of the user's own, as from numactl, prevails.
    void prefer_node(int numa_node) noexcept;
    /// -1 if there is none, or the system refused.
    [[nodiscard]] int preferred_node() const noexcept { return numa_node_; }

    /// For the owner: makes the file long enough to hold `region`, and maps it.
    void add_region(std::size_t region);

    /// For the owner: makes a huge page at each multiple of `huge_page_bytes` in a range, which is
    /// resident at once. Where the system refuses, or small pages are cheaper at present, small
    /// pages come when they are touched.
    void make_huge_pages(std::uint64_t offset, std::size_t bytes) noexcept;

    /// For the owner: gives the whole pages in a range back to the system.
    void discard(std::uint64_t offset, std::size_t bytes) noexcept;

private:
    std::byte* map(std::size_t region);
    [[nodiscard]] std::byte* own_address(std::uint64_t offset) const noexcept;
    [[nodiscard]] std::uint64_t file_bytes() const;

    Descriptor file_;
    bool of_peer_ = false;
    ForkGuard fork_guard_;
    std::atomic<int> numa_node_ = -1;
    std::mutex mapping_;
    /// Release stores publish each mapping to the threads that read without the lock.
    std::array<std::atomic<std::byte*>, region_count> regions_{};
    std::atomic<std::size_t> region_limit_ = 0;

    std::mutex choosing_;
    /// Huge pages usually cost a quarter as much as small ones. They cost more if Linux must
    /// compact memory first, or if a hypervisor has taken the free huge pages back. Small pages
    /// must save a fifth, which is about what mapping them in peers and freeing them adds later.
    TimedChoice small_pages_{1.2F};
};

}  // namespace faro
