#include "collectives/shuffle/store/memory_store.hpp"

#include <algorithm>
#include <numeric>

namespace faro::shuffle {
namespace {

/// A band has about this many slices in each parcel, which pays for searching the parcel.
constexpr std::size_t slices_per_search = 32;
constexpr std::size_t widest_band = 4096;

/// Bookkeeping is counted for this many parcels at once, since a Reservation takes memory too.
constexpr std::size_t parcels_per_reservation = 8;

}  // namespace

void MemoryStore::add(std::shared_ptr<const Parcel> parcel, Block block, Block on_gpu) {
    const auto slices = parcel->header().slices;
    const auto origin = parcel->origin();
    parcels_.push_back(
        {std::move(block), std::move(on_gpu), std::move(parcel), origin, arrivals_++, slices});
    live_slices_ += slices;
    count(parcels_.back());
    if (++live_parcels_ / parcels_per_reservation > bookkeeping_.size()) {
        // If there is no room, it waits ahead of later parcels, and makes the spiller act.
        bookkeeping_.emplace_back(account_, parcels_per_reservation * bookkeeping_bytes,
                                  Use::records, rank_, [] {});
    }
}

void MemoryStore::seal() {
    // A writer slot's parcels arrive in the order in which they were sealed.
    std::ranges::stable_sort(parcels_, {}, &Stored::origin);
    sealed_ = true;
    if (parcels_.empty()) return;
    band_width_ =
        std::min(widest_band, slices_per_search * parcels_.size() * owned_.size() / live_slices_);
}

std::vector<ParcelSlice> MemoryStore::find(Position position) {
    const auto places = places_of(position);
    std::vector<ParcelSlice> slices;
    slices.reserve(places.size());
    for (const auto [index, range] : places) {
        const auto& stored = parcels_[index];
        slices.push_back({stored.parcel, range, stored.origin, stored.number,
                          stored.parcel->first_needed(range)});
    }
    return slices;
}

void MemoryStore::drop(Position position) {
    for (const auto place : places_of(position)) {
        auto& stored = parcels_[place.parcel];
        --live_slices_;
        if (--stored.live_slices == 0) free_parcel(stored);
    }
    if (live_slices_ == 0) drop_lookups();
}

void MemoryStore::keep_only(std::span<const Position> positions) {
    std::vector<std::size_t> slices(parcels_.size());
    for (const auto position : positions) {
        for (const auto place : places_of(position)) ++slices[place.parcel];
    }
    for (std::size_t index = 0; index < parcels_.size(); ++index) {
        auto& stored = parcels_[index];
        live_slices_ -= std::exchange(stored.live_slices, slices[index]) - slices[index];
        if (stored.live_slices == 0) free_parcel(stored);
    }
    drop_lookups();
}

MemoryStore::Oldest MemoryStore::oldest(std::size_t bytes) const {
    Oldest oldest;
    for (const auto* stored : by_age(false)) {
        oldest.parcels.push_back(stored->parcel);
        oldest.end = stored->number + 1;
        oldest.data_bytes += stored->parcel->header().data_bytes;
        oldest.host_bytes += stored->block.size() + bookkeeping_bytes;
        oldest.gpu_bytes += stored->parcel->gpu().bytes;
        if (oldest.host_bytes + oldest.gpu_bytes >= bytes) break;
    }
    return oldest;
}

void MemoryStore::drop_oldest(std::uint64_t end) noexcept {
    drop_lookups();
    for (auto& stored : parcels_) {
        if (stored.number < end) free_parcel(stored);
    }
    std::erase_if(parcels_, [](const Stored& stored) { return !stored.parcel; });
}

std::vector<std::pair<std::uint64_t, std::shared_ptr<const Parcel>>> MemoryStore::oldest_on_gpu(
    std::size_t bytes) const {
    std::vector<std::pair<std::uint64_t, std::shared_ptr<const Parcel>>> oldest;
    for (std::size_t taken = 0; const auto* stored : by_age(true)) {
        oldest.emplace_back(stored->number, stored->parcel);
        taken += stored->on_gpu.size();
        if (taken >= bytes) break;
    }
    return oldest;
}

bool MemoryStore::replace(std::uint64_t number, std::shared_ptr<const Parcel> parcel, Block block) {
    auto* const stored = find_stored(parcel->origin(), number);
    if (stored == nullptr || !stored->parcel) return false;
    empty(*stored);
    stored->parcel = std::move(parcel);
    stored->block = std::move(block);
    count(*stored);
    return true;
}

std::shared_ptr<const Parcel> MemoryStore::parcel_of(const ParcelSlice& slice) {
    const auto* stored = find_stored(slice.origin, slice.number);
    return stored != nullptr ? stored->parcel : nullptr;
}

void MemoryStore::drop_lookups() noexcept {
    if (!lookups_.empty()) lookups_.clear();
    lookup_bytes_ = 0;
}

MemoryStore::Stored* MemoryStore::find_stored(Origin origin, std::uint64_t number) noexcept {
    const auto key = [&](Origin its, std::uint64_t nth) {
        return std::pair(sealed_ ? its : 0, nth);
    };
    const auto found =
        std::ranges::lower_bound(parcels_, key(origin, number), {},
                                 [&](const Stored& each) { return key(each.origin, each.number); });
    return found != parcels_.end() && found->number == number ? &*found : nullptr;
}

std::vector<const MemoryStore::Stored*> MemoryStore::by_age(bool only_on_gpu) const {
    std::vector<const Stored*> sorted;
    for (const auto& stored : parcels_) {
        if (stored.parcel && (!only_on_gpu || stored.on_gpu)) sorted.push_back(&stored);
    }
    std::ranges::sort(sorted, {}, &Stored::number);
    return sorted;
}

void MemoryStore::count(const Stored& stored) noexcept {
    (stored.on_gpu ? host_part_bytes_ : parcel_bytes_) += stored.block.size() + bookkeeping_bytes;
    gpu_bytes_ += stored.on_gpu.size();
}

void MemoryStore::empty(Stored& stored) noexcept {
    (stored.on_gpu ? host_part_bytes_ : parcel_bytes_) -= stored.block.size() + bookkeeping_bytes;
    gpu_bytes_ -= stored.on_gpu.size();
    stored.parcel.reset();
    stored.block = {};
    stored.on_gpu = {};
}

void MemoryStore::free_parcel(Stored& stored) noexcept {
    if (!stored.parcel) return;
    live_slices_ -= std::exchange(stored.live_slices, 0);
    if (--live_parcels_ / parcels_per_reservation < bookkeeping_.size()) bookkeeping_.pop_back();
    empty(stored);
}

template <class Visit>
void MemoryStore::visit_slices(Positions positions, Visit visit) const {
    for (std::uint32_t number = 0; number < parcels_.size(); ++number) {
        if (!parcels_[number].parcel) continue;
        const auto index = parcels_[number].parcel->index();
        auto slice = std::ranges::lower_bound(index, positions.first, {}, &IndexEntry::position);
        for (; slice != index.end() && slice->position < positions.end; ++slice) {
            const auto first = slice == index.begin() ? 0 : std::prev(slice)->end;
            visit(slice->position - positions.first, Place{number, {first, slice->end}});
        }
    }
}

std::span<const MemoryStore::Place> MemoryStore::places_of(Position position) {
    if (live_slices_ == 0) return {};
    const std::size_t nth = (position - owned_.first) % band_width_;
    const auto first = static_cast<Position>(position - nth);
    auto found = lookups_.find(first);
    if (found == lookups_.end()) {
        auto block = build_lookup({first, static_cast<Position>(first + band_width_)});
        if (!block) {
            uncached_.clear();
            visit_slices({position, position + 1},
                         [&](std::size_t, Place place) { uncached_.push_back(place); });
            return uncached_;
        }
        found = lookups_.emplace(first, std::move(block)).first;
    }
    const auto* starts = reinterpret_cast<const std::size_t*>(found->second.data());
    const auto* places = reinterpret_cast<const Place*>(starts + band_width_ + 1);
    return {places + starts[nth], places + starts[nth + 1]};
}

Block MemoryStore::build_lookup(Positions band) {
    const auto allowance = account_.limit() / 8;
    std::vector<std::size_t> next(band.size() + 1);
    visit_slices(band, [&](std::size_t nth, Place) { ++next[nth + 1]; });
    std::partial_sum(next.begin(), next.end(), next.begin());

    const auto bytes = sizeof(std::size_t) * next.size() + sizeof(Place) * next.back();
    if (bytes > allowance) return {};
    auto block = lookup_bytes_ + bytes <= allowance ? account_.try_take(bytes) : Block();
    if (!block) {
        drop_lookups();
        block = account_.try_take(bytes);
        if (!block) return {};
    }
    lookup_bytes_ += block.size();

    auto* starts = reinterpret_cast<std::size_t*>(block.data());
    auto* places = reinterpret_cast<Place*>(std::copy(next.begin(), next.end(), starts));
    visit_slices(band, [&](std::size_t nth, Place place) { places[next[nth]++] = place; });
    return block;
}

}  // namespace faro::shuffle
