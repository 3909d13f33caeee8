#include "collectives/shuffle/format/parcel.hpp"

#include <algorithm>

namespace faro::shuffle {

bool ParcelHeader::plausible() const noexcept {
    if (slot >= most_slots || slices == 0 || slices > records) return false;
    if (tag.header_bytes > whole_bytes) return false;
    if (is_fragment()) {
        return records == 1 && record_bytes == data_bytes && record_bytes != varied &&
               data_bytes > 0 && data_bytes <= whole_bytes;
    }
    return record_bytes == varied || std::uint64_t{records} * record_bytes == data_bytes;
}

bool Parcel::well_formed(Positions owned, bool repeats) const noexcept {
    std::uint32_t end = 0;
    for (const auto& slice : index()) {
        if (!owned.has(slice.position) || slice.end <= end) return false;
        owned.first = slice.position + (repeats ? 0 : 1);
        end = slice.end;
    }
    if (end != header_.records) return false;
    if (header_.record_bytes != ParcelHeader::varied) return true;
    const std::span starts(offsets(), std::size_t{end} + 1);
    return std::is_sorted(starts.begin(), starts.end()) && starts.back() == header_.data_bytes;
}

}  // namespace faro::shuffle
