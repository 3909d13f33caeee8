#include "collectives/shuffle/spill/sorted_run.hpp"

#include <algorithm>
#include <array>

namespace faro::shuffle {

Geometry Geometry::plan(std::size_t limit) noexcept {
    // A merge takes two such buffers from the reserve, and leaves the rest for bookkeeping.
    const auto buffer = std::min(std::bit_floor(Budget::reserve(limit) / 4), 2 * MiB);
    const auto page =
        std::clamp(std::bit_floor(limit / 2048), std::min(4 * KiB, buffer / 4), 128 * KiB);
    // The parcels of two runs fit beside staging, so one fills while the other is written.
    return {.run_bytes = std::min(limit / 8 * 3, 256 * MiB),
            .write_buffer = buffer,
            .page = page,
            .most_runs = std::min<std::size_t>(limit / 3 / page, 1024),
            .fan_in = std::min<std::size_t>(buffer / page, 16),
            .most_fences = std::max<std::size_t>(page / 512, 4)};
}

MergePlan plan_merge(std::span<const unsigned> tiers, std::size_t fan_in) noexcept {
    for (auto end = tiers.size(); end >= fan_in;) {
        auto first = end - 1;
        while (first > 0 && tiers[first - 1] == tiers[first]) --first;
        if (end - first >= fan_in) return {first, tiers[first] + 1};
        end = first;
    }
    // No tier has enough runs, which takes terabytes at the lowest limit.
    const auto newest = tiers.size() - fan_in;
    return {newest, tiers[newest]};
}

void SortedRun::check(const PageHeader& header, std::uint64_t offset) const {
    if (header.own_checksum != header.checksum_at(offset)) {
        file->fail_damaged("a wrong checksum", offset);
    }
    if (header.first == no_key) return;
    if (!header.parcel.plausible() || !header.encoding.plausible(header.body_bytes()) ||
        header.stored_bytes() + 2 * sizeof header > end - offset) {
        file->fail_damaged("an impossible page", offset);
    }
}

PageHeader SortedRun::header_at(std::uint64_t offset) const {
    PageHeader header;
    iovec part{&header, sizeof header};
    file->read(offset, {&part, 1});
    check(header, offset);
    return header;
}

void SortedRun::read_body(std::uint64_t offset, const PageHeader& header, std::byte* body,
                          PageHeader* next) const {
    const auto bytes = header.stored_bytes();
    std::array<iovec, 2> parts{{{body, bytes}, {next, sizeof(PageHeader)}}};
    file->read(offset + sizeof header, std::span(parts).first(next != nullptr ? 2 : 1));
    if (checksum({body, bytes}) != header.body_checksum) {
        file->fail_damaged("a wrong checksum", offset);
    }
    if (!decompress_in_place(header.encoding, {body, header.body_bytes()})) {
        file->fail_damaged("a page that does not decompress", offset);
    }
    if (next != nullptr) check(*next, offset + sizeof header + bytes);
}

}  // namespace faro::shuffle
