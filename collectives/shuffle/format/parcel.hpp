// The parcel: the unit in which records are sent, and kept in memory.
#pragma once

#include "collectives/shuffle/format/partition_map.hpp"
#include "lib/base/wire.hpp"
#include "lib/device/device.hpp"
#include "lib/memory/budget.hpp"

namespace faro::shuffle {

/// The rank and writer slot that records came from. A partition is read in this order.
using Origin = std::uint32_t;
inline constexpr std::uint32_t most_slots = 32;

[[nodiscard]] constexpr int source_of(Origin origin) noexcept {
    return static_cast<int>(origin / most_slots);
}

/// The end of a slice, which is one partition's records in one parcel. `end` counts records.
struct IndexEntry {
    Position position;
    std::uint32_t end;
};

/// A record that has a header is its data and then its header, and always travels in fragments.
struct FragmentTag {
    std::uint64_t header_bytes = 0;
    bool operator==(const FragmentTag&) const = default;
};

/// Describes a parcel, whose bytes have three parts:
///
///     data      the records, back to back, by partition
///     offsets   where each record starts, and the last one ends; only if their sizes vary
///     index     an IndexEntry for each partition that has records here, ascending
///
/// So the records of any range of partitions are one range of each part. A fragment, which holds
/// some or all of one large record, is data alone.
///
/// A parcel of GPU records has the same bytes, but its data may be in GPU memory. The rest, its
/// *host part*, is always in host memory.
struct ParcelHeader {
    static constexpr std::uint32_t varied = UINT32_MAX;

    /// For a fragment, the length of its record. Otherwise 0.
    std::uint64_t whole_bytes = 0;
    /// For a fragment, its partition.
    Position position = 0;
    std::uint32_t slot = 0;
    std::uint32_t data_bytes = 0;
    std::uint32_t records = 0;
    /// The size of every record, or `varied`.
    std::uint32_t record_bytes = 0;
    std::uint32_t slices = 0;
    FragmentTag tag{};

    [[nodiscard]] static ParcelHeader fragment(std::uint64_t whole, Position position,
                                               std::uint32_t slot, std::uint32_t bytes,
                                               FragmentTag tag) noexcept {
        return {whole, position, slot, bytes, /*records=*/1, bytes, /*slices=*/1, tag};
    }

    [[nodiscard]] bool is_fragment() const noexcept { return whole_bytes != 0; }
    [[nodiscard]] std::size_t offsets_at() const noexcept {
        return (std::size_t{data_bytes} + 3) / 4 * 4;
    }
    [[nodiscard]] std::size_t index_at() const noexcept {
        return offsets_at() + (record_bytes == varied ? 4 * (std::size_t{records} + 1) : 0);
    }
    [[nodiscard]] std::size_t bytes() const noexcept {
        return is_fragment() ? data_bytes : index_at() + sizeof(IndexEntry) * slices;
    }

    /// For a parcel that is on a GPU. A fragment has a header only if it is a whole record.
    [[nodiscard]] std::size_t gpu_bytes() const noexcept {
        return data_bytes - (whole_bytes == data_bytes ? tag.header_bytes : 0);
    }
    [[nodiscard]] std::size_t host_part_at() const noexcept {
        return is_fragment() ? gpu_bytes() : offsets_at();
    }

    /// Whether the fields are consistent with each other.
    [[nodiscard]] bool plausible() const noexcept;
};

/// Parcels that a FillFn writes for remote ranks each start on a cache line.
inline constexpr std::size_t packing_alignment = 64;

/// The most bytes that `records` records in `parcels` parcels need beside their data: an offset and
/// an index entry for each record, and padding, a last offset and alignment for each parcel.

[[nodiscard]] constexpr std::size_t parcel_overhead(std::size_t records, std::size_t parcels) {
    constexpr auto offset = sizeof(std::uint32_t);
    return records * (offset + sizeof(IndexEntry)) + parcels * (2 * offset + packing_alignment);
}

/// A parcel's records from number `first` up to, but not including, `end`.
struct RecordRange {
    std::uint32_t first;
    std::uint32_t end;
};

/// Records that lie back to back in memory.
struct RecordSpan {
    const std::byte* data = nullptr;
    std::size_t records = 0;
    std::size_t first_bytes = 0;
    /// One more than there are records, or null if every record has `first_bytes`.
    const std::uint32_t* offsets = nullptr;

    /// The size of the first `count` records.
    [[nodiscard]] std::size_t bytes(std::size_t count) const noexcept {
        return offsets != nullptr ? offsets[count] - offsets[0] : count * first_bytes;
    }
};

/// The bytes of a parcel that are in GPU memory.
struct GpuPart {
    std::shared_ptr<const std::byte> memory;
    std::size_t bytes = 0;
    /// If not null, the bytes are there only once GpuMemory::stream() has reached this.
    std::shared_ptr<DeviceEvent> uploaded;
};

/// A parcel in memory.
class Parcel {
public:
    Parcel(int source, const ParcelHeader& header, std::shared_ptr<const std::byte> memory) noexcept
        : source_(source),
          header_(header),
          memory_(std::move(memory)),
          data_(memory_.get()),
          fragment_{header.position, 1} {}

    Parcel(int source, const ParcelHeader& header, GpuPart gpu,
           std::shared_ptr<const std::byte> host_part) noexcept
        : source_(source),
          header_(header),
          memory_(std::move(host_part)),
          memory_at_(header.host_part_at()),
          gpu_(std::move(gpu)),
          data_(gpu_.memory.get()),
          fragment_{header.position, 1} {}

    [[nodiscard]] Origin origin() const noexcept { return source_ * most_slots + header_.slot; }
    [[nodiscard]] const ParcelHeader& header() const noexcept { return header_; }
    [[nodiscard]] bool on_gpu() const noexcept { return gpu_.bytes > 0; }
    [[nodiscard]] const GpuPart& gpu() const noexcept { return gpu_; }
    [[nodiscard]] const std::shared_ptr<const std::byte>& host_memory() const noexcept {
        return memory_;
    }
    /// All of the parcel, or its host part if it is on a GPU.
    [[nodiscard]] ByteView host_bytes() const noexcept {
        return {memory_.get(), header_.bytes() - memory_at_};
    }

    [[nodiscard]] std::span<const IndexEntry> index() const noexcept {
        if (header_.is_fragment()) return {&fragment_, 1};
        return {
            reinterpret_cast<const IndexEntry*>(memory_.get() + (header_.index_at() - memory_at_)),
            header_.slices};
    }

    [[nodiscard]] RecordSpan records(RecordRange range) const noexcept {
        const std::size_t first = range.first;
        const auto count = range.end - first;
        if (header_.record_bytes != ParcelHeader::varied) {
            return {data_ + first * header_.record_bytes, count, header_.record_bytes};
        }
        const auto* starts = offsets() + first;
        return {data_ + starts[0], count, starts[1] - starts[0], starts};
    }

    /// The first byte that reading `range` will touch, for prefetching.
    [[nodiscard]] const void* first_needed(RecordRange range) const noexcept {
        if (header_.record_bytes == ParcelHeader::varied) return offsets() + range.first;
        return data_ + std::size_t{range.first} * header_.record_bytes;
    }

    /// Whether the index and offsets are in order, stay inside the parcel and name only `owned`.
    /// With `repeats`, a partition may have several slices.
    [[nodiscard]] bool well_formed(Positions owned, bool repeats = false) const noexcept;

private:
    [[nodiscard]] const std::uint32_t* offsets() const noexcept {
        return reinterpret_cast<const std::uint32_t*>(memory_.get() +
                                                      (header_.offsets_at() - memory_at_));
    }

    int source_;
    ParcelHeader header_;
    /// Not counted against the limit, since a Record may keep the parcel longer than the store.
    std::shared_ptr<const std::byte> memory_;
    /// Where `memory_` starts among the parcel's bytes.
    std::size_t memory_at_ = 0;
    GpuPart gpu_;
    const std::byte* data_;
    IndexEntry fragment_;
};

using Parcels = std::vector<std::shared_ptr<const Parcel>>;

}  // namespace faro::shuffle
