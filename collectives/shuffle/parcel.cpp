#include "collectives/shuffle/parcel.hpp"

#include "collectives/shuffle/terms.hpp"

#include <algorithm>

namespace faro::shuffle {

bool Shape::plausible() const noexcept {
    if (lane >= Sizes::most_lanes || runs == 0 || runs > records) return false;
    if (is_fragment()) {
        return records == 1 && record_bytes == data_bytes && record_bytes != varied &&
               data_bytes > 0 && data_bytes <= whole_bytes;
    }
    return record_bytes == varied || std::uint64_t{records} * record_bytes == data_bytes;
}

std::span<const Run> Parcel::index() const noexcept {
    if (shape_.is_fragment()) return {&fragment_, 1};
    return {reinterpret_cast<const Run*>(memory_.get() + shape_.index_at()), shape_.runs};
}

const std::uint32_t* Parcel::offsets() const noexcept {
    return reinterpret_cast<const std::uint32_t*>(memory_.get() + shape_.offsets_at());
}

void Parcel::read_ahead(Stretch stretch) const noexcept {
    const std::size_t first = stretch.first;
    __builtin_prefetch(memory_.get() + (shape_.record_bytes == Shape::varied
                                            ? shape_.offsets_at() + sizeof(std::uint32_t) * first
                                            : first * shape_.record_bytes));
}

Piece Parcel::piece(Stretch stretch) const noexcept {
    const std::size_t first = stretch.first;
    const auto records = stretch.end - first;
    if (shape_.record_bytes != Shape::varied) {
        return {memory_, memory_.get() + first * shape_.record_bytes, records, shape_.record_bytes,
                nullptr};
    }
    const auto* starts = offsets() + first;
    return {memory_, memory_.get() + starts[0], records, starts[1] - starts[0], starts};
}

bool Parcel::well_formed(Positions owned) const noexcept {
    std::uint32_t records = 0;
    for (const auto& run : index()) {
        if (!owned.has(run.position) || run.end <= records) return false;
        owned.first = run.position + 1;
        records = run.end;
    }
    if (records != shape_.records) return false;
    if (shape_.record_bytes != Shape::varied) return true;
    const std::span starts(offsets(), std::size_t{records} + 1);
    return std::is_sorted(starts.begin(), starts.end()) && starts.back() == shape_.data_bytes;
}

}  // namespace faro::shuffle
