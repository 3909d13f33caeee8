// The format of records on disk.
//
// Each spill merges the oldest parcels in memory into one sorted run, which has its records in
// reading order: by partition, then by origin. A sorted run is a chain of pages, each a PageHeader
// and a body, and ends with a PageHeader that has no records. A body is either
//
//   - a parcel of about Geometry::page bytes, followed by the Origin of each of its slices, or
//   - a fragment: some or all of one record that is too large for that.
//
// So the index is on disk with the records, and a reader needs one page of each run at a time.
// Each body may be compressed, by itself.
#pragma once

#include "collectives/shuffle/format/codec.hpp"
#include "collectives/shuffle/format/parcel.hpp"
#include "lib/memory/checksum.hpp"
#include "lib/memory/spill_file.hpp"

namespace faro::shuffle {

/// A position and an origin, which give the order of reading.
using Key = std::uint64_t;
inline constexpr Key no_key = UINT64_MAX;

[[nodiscard]] constexpr Key key_of(Position position, Origin origin) noexcept {
    return Key{position} << 32 | origin;
}
[[nodiscard]] constexpr Position position_in(Key key) noexcept {
    return static_cast<Position>(key >> 32);
}

/// How spilling divides a shuffle's memory.
struct Geometry {
    [[nodiscard]] static Geometry plan(std::size_t limit) noexcept;

    /// The bytes of parcels in one run, of one write, and of one read.
    std::size_t run_bytes = 0;
    std::size_t write_buffer = 0;
    std::size_t page = 0;
    /// When there are more runs than this, `fan_in` of them are merged. That bounds the memory for
    /// reading and for fences, however much is spilled.
    std::size_t most_runs = 0;
    std::size_t fan_in = 0;
    std::size_t most_fences = 0;
};

struct MergePlan {
    /// The first of the neighbouring runs to merge, and the tier of the result.
    std::size_t first = 0;
    unsigned tier = 0;
    bool operator==(const MergePlan&) const = default;
};

/// Chooses the oldest `fan_in` runs of the lowest tier that has so many. A record is then written
/// once for each tier, and each tier's runs are `fan_in` times as long as those of the tier below.
/// `tiers` has one entry for each run, oldest first, and at least `fan_in`.
[[nodiscard]] MergePlan plan_merge(std::span<const unsigned> tiers, std::size_t fan_in) noexcept;

struct PageHeader {
    /// The checksum of the rest of the header, seeded with its offset in the file.
    std::uint64_t own_checksum = 0;
    /// The checksum of the body as it is stored.
    std::uint64_t body_checksum = 0;
    ParcelHeader parcel{};
    Encoding encoding{};
    Key first = no_key;
    /// Earlier pages have only positions below `floor`. This page has none above `last`.
    Position floor = 0;
    Position last = UINT32_MAX;

    [[nodiscard]] std::uint64_t checksum_at(std::uint64_t offset) const noexcept {
        return checksum(bytes_of(*this).subspan(sizeof own_checksum), offset);
    }
    [[nodiscard]] std::size_t body_bytes() const noexcept {
        return parcel.bytes() + (parcel.is_fragment() ? 0 : sizeof(Origin) * parcel.slices);
    }
    [[nodiscard]] std::size_t stored_bytes() const noexcept { return encoding.bytes(body_bytes()); }
};

struct SortedRun {
    struct Fence {
        Position floor;
        std::uint64_t offset;
    };

    SortedRun() = default;
    SortedRun(const SortedRun&) = delete;
    SortedRun& operator=(const SortedRun&) = delete;
    ~SortedRun() {
        if (superseded) file->discard(begin, end - begin);
    }

    /// Throws unless `header`, which was read at `offset`, is as it was written.
    void check(const PageHeader& header, std::uint64_t offset) const;
    [[nodiscard]] PageHeader header_at(std::uint64_t offset) const;

    /// Reads, checks and decompresses the body of the page at `offset`. Also reads the `next`
    /// header if that is given.
    void read_body(std::uint64_t offset, const PageHeader& header, std::byte* body,
                   PageHeader* next = nullptr) const;

    std::shared_ptr<SpillFile> file;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    /// A sparse index: the first page, and evenly spaced others.
    std::vector<Fence> fences;
    /// The run holds the parcels whose arrival numbers are in [first_parcel, end_parcel).
    std::uint64_t first_parcel = 0;
    std::uint64_t end_parcel = 0;
    /// 0 for a run that came from memory. An older run never has a lower tier than a newer one.
    unsigned tier = 0;
    /// Set when the run has been merged into another. Its last reader then frees its disk space.
    mutable std::atomic<bool> superseded = false;
};

/// Oldest first.
using SortedRuns = std::vector<std::shared_ptr<const SortedRun>>;

}  // namespace faro::shuffle
