#include "collectives/shuffle/send/staging_buffer.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace faro::shuffle {
namespace {

/// The counters of one pass fill 16 KiB, half of a small first-level cache.
constexpr unsigned widest_digit = 12;

/// A stable radix sort by position. Returns whichever of the two spans holds the result.
std::span<RecordEntry> sort(std::span<RecordEntry> entries, std::span<RecordEntry> spare,
                            std::size_t positions) {
    const auto bits = static_cast<unsigned>(std::bit_width(positions - 1));
    const auto passes = (bits + widest_digit - 1) / widest_digit;
    for (unsigned pass = 0; pass < passes; ++pass) {
        const auto width = (bits + passes - 1) / passes;
        const auto digit = [shift = pass * width, mask = (1U << width) - 1](
                               const RecordEntry& entry) { return entry.position >> shift & mask; };
        std::array<std::uint32_t, 1U << widest_digit> next{};
        for (const auto& entry : entries) ++next[digit(entry)];
        std::exclusive_scan(next.begin(), next.begin() + (1U << width), next.begin(), 0U);
        for (const auto& entry : entries) spare[next[digit(entry)]++] = entry;
        std::swap(entries, spare);
    }
    return entries;
}

}  // namespace

ParcelHeader measure(std::span<const RecordEntry> entries, std::uint32_t slot) {
    const auto first_size = entries.front().size;
    auto position = entries.front().position;
    std::uint32_t bytes = 0;
    std::uint32_t slices = 1;
    std::uint32_t size_differences = 0;
    for (const auto& entry : entries) {
        bytes += entry.size;
        slices += entry.position != position ? 1 : 0;
        size_differences |= entry.size ^ first_size;
        position = entry.position;
    }
    return {.slot = slot,
            .data_bytes = bytes,
            .records = static_cast<std::uint32_t>(entries.size()),
            .record_bytes = size_differences == 0 ? first_size : ParcelHeader::varied,
            .slices = slices};
}

void write_offsets_and_index(const ParcelHeader& header, std::span<const RecordEntry> entries,
                             std::byte* target) noexcept {
    if (header.record_bytes == ParcelHeader::varied) {
        auto* offset = reinterpret_cast<std::uint32_t*>(target);
        std::uint32_t bytes = 0;
        for (const auto entry : entries) *offset++ = std::exchange(bytes, bytes + entry.size);
        *offset = bytes;
    }
    auto* index = reinterpret_cast<IndexEntry*>(target + (header.index_at() - header.offsets_at()));
    auto position = entries.front().position;
    std::uint32_t records = 0;
    for (const auto& entry : entries) {
        if (entry.position != position)
            *index++ = {std::exchange(position, entry.position), records};
        ++records;
    }
    *index = {position, records};
}

std::vector<PendingParcel> StagingBuffer::seal(const PartitionMap& map, std::uint32_t slot) {
    return make_parcels(sort({entries(), count_}, {entries() + count_, count_}, map.partitions()),
                        memory_.data(), map, slot);
}

std::vector<PendingParcel> make_parcels(std::span<const RecordEntry> entries,
                                        const std::byte* source, const PartitionMap& map,
                                        std::uint32_t slot) {
    std::vector<PendingParcel> parcels;
    for (auto rest = entries; !rest.empty();) {
        const auto rank = map.owner_at(rest.front().position);
        const auto limit = map.positions_of(rank).end;
        const auto end = std::ranges::lower_bound(rest, limit, {}, &RecordEntry::position);
        const std::span<const RecordEntry> theirs(rest.begin(), end);
        parcels.push_back({rank, measure(theirs, slot), source, theirs});
        rest = rest.subspan(theirs.size());
    }
    return parcels;
}

PendingParcel PendingParcel::split_off(std::size_t count) {
    auto head = *this;
    head.entries = entries.first(count);
    head.header = measure(head.entries, header.slot);
    entries = entries.subspan(count);
    header = measure(entries, header.slot);
    return head;
}

void PendingParcel::pack(std::byte* target) const noexcept {
    const auto* const from = source;
    const std::size_t common_size = header.record_bytes;
    std::memset(target + header.data_bytes, 0, header.offsets_at() - header.data_bytes);
    if (from != nullptr && common_size == ParcelHeader::varied) {
        auto* next = target;
        for (const auto entry : entries) {
            copy_short(next, from + entry.offset, entry.size);
            next += entry.size;
        }
    } else if (from != nullptr) {
        auto* next = target;
        for (const auto& entry : entries) {
            copy_short(next, from + entry.offset, common_size);
            next += common_size;
        }
    }
    write_offsets_and_index(header, entries, target + header.offsets_at());
}

}  // namespace faro::shuffle
