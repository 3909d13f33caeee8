// Where inserted records wait until they are sealed into parcels.
#pragma once

#include "collectives/shuffle/format/codec.hpp"
#include "collectives/shuffle/format/fill.hpp"
#include "collectives/shuffle/format/parcel.hpp"
#include "lib/memory/copy.hpp"

namespace faro::shuffle {

/// The plan of a parcel, so that its bytes can be written once, in their final place.
struct PendingParcel {
    int rank = 0;
    ParcelHeader header;
    /// The staging buffer's memory, or a fragment's bytes. Null if a FillFn writes the records.
    const std::byte* source = nullptr;
    std::span<const RecordEntry> entries;
    /// The records were in GPU memory, and should go there again.
    bool from_gpu = false;

    /// The rest is for a remote rank. The parcel's place on this rank, unless it is a fragment that
    /// goes from `source`, and the memory around that place.
    std::byte* packed = nullptr;
    std::span<std::byte> enclosing{};
    /// Whether `packed` has been written, so that `source` and `entries` are no longer needed.
    bool is_packed = false;
    Encoding encoding{};

    /// The bytes that cross the network.
    [[nodiscard]] ByteView contents() const noexcept {
        return {packed != nullptr ? packed : source, encoding.bytes(header.bytes())};
    }

    /// Writes header.bytes() bytes at `target`, which is aligned for an IndexEntry. Not for
    /// fragments. With no `source`, leaves out the records.
    void pack(std::byte* target) const noexcept;

    /// Takes the first `count` records, but not all, into a parcel that must be sent before this
    /// one is packed. Not for fragments.
    [[nodiscard]] PendingParcel split_off(std::size_t count);

    /// The packing memory that this parcel takes if its rank is remote.
    [[nodiscard]] std::size_t packing_bytes() const noexcept {
        const auto unit = source != nullptr ? 1 : packing_alignment;
        return (header.bytes() + unit - 1) / unit * unit;
    }
};

/// The header of a parcel of `entries`, which ascend by position.
[[nodiscard]] ParcelHeader measure(std::span<const RecordEntry> entries, std::uint32_t slot);

/// Writes that parcel's bytes from ParcelHeader::offsets_at() on.
void write_offsets_and_index(const ParcelHeader& header, std::span<const RecordEntry> entries,
                             std::byte* target) noexcept;

/// A parcel for each rank that has some of `entries`, which ascend by position.
[[nodiscard]] std::vector<PendingParcel> make_parcels(std::span<const RecordEntry> entries,
                                                      const std::byte* source,
                                                      const PartitionMap& map, std::uint32_t slot);

/// A log of records for all destinations, so that an insert is one append. Entries grow from the
/// front of the memory and records from the back. The gap stays wide enough to sort the entries.
class StagingBuffer {
public:
    StagingBuffer() = default;
    explicit StagingBuffer(std::span<std::byte> memory) noexcept : memory_(memory) { clear(); }

    [[nodiscard]] std::size_t capacity() const noexcept { return memory_.size(); }

    /// False if there is no room.
    [[nodiscard]] bool append(Position position, ByteView record) noexcept {
        const auto count = count_;
        if (2 * sizeof(RecordEntry) * (count + 1) + record.size() > records_at_) return false;
        const auto offset = records_at_ - record.size();
        records_at_ = offset;
        count_ = count + 1;
        entries()[count] = {position, static_cast<std::uint32_t>(offset),
                            static_cast<std::uint32_t>(record.size())};
        copy_short(memory_.data() + offset, record.data(), record.size());
        return true;
    }

    /// A parcel for each rank that has records here, ascending. They are valid until clear(), which
    /// must come before the next append(), and together need no more bytes than capacity().
    [[nodiscard]] std::vector<PendingParcel> seal(const PartitionMap& map, std::uint32_t slot);

    /// Makes append() find no room.
    void freeze() noexcept { records_at_ = 0; }

    void clear() noexcept {
        count_ = 0;
        records_at_ = memory_.size();
    }

private:
    [[nodiscard]] RecordEntry* entries() const noexcept {
        return reinterpret_cast<RecordEntry*>(memory_.data());
    }

    std::span<std::byte> memory_;
    std::size_t count_ = 0;
    std::size_t records_at_ = 0;
};

}  // namespace faro::shuffle
