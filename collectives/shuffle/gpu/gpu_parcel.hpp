// Cutting records that are in GPU memory into parcels.
#pragma once

#include "collectives/shuffle/send/staging_buffer.hpp"

namespace faro::shuffle {

/// A record, or a part of one: bytes in GPU memory, and then some of its header in host memory.
struct GpuRecord {
    Position position = 0;
    ByteView gpu{};
    ByteView host{};
    /// The record's whole size, if it has a header or this is a part of it. Otherwise 0.
    std::uint64_t whole_bytes = 0;
    FragmentTag tag{};
    /// Records with different numbers may lie in different allocations, which no copy may span.
    std::size_t insert_number = 0;
};

/// The plan of a parcel for one rank.
struct GpuParcel {
    int rank = 0;
    ParcelHeader header;
    std::vector<GpuRecord> records;
    /// Their places in the parcel. Empty for a fragment.
    std::vector<RecordEntry> entries;

    [[nodiscard]] bool has_gpu_bytes() const noexcept {
        return header.is_fragment() ? !records[0].gpu.empty() : header.data_bytes > 0;
    }
    /// The ranges of GPU memory that lie back to back in the parcel, as few as can be.
    [[nodiscard]] std::vector<ByteView> sources() const;
    /// The parcel's bytes from ParcelHeader::host_part_at() on.
    [[nodiscard]] Bytes host_part() const;
};

/// Parcels of at most `most` bytes, in the order of `records`, which ascend by position.
[[nodiscard]] std::vector<GpuParcel> cut_into_parcels(std::span<const GpuRecord> records, int rank,
                                                      std::uint32_t slot, std::size_t most);

}  // namespace faro::shuffle
