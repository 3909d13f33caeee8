#include "collectives/shuffle/store.hpp"

#include <algorithm>
#include <numeric>

namespace faro::shuffle {
namespace {

/// A band is wide enough for this many runs in an average parcel, which pays for searching it.
constexpr std::size_t runs_per_search = 32;
constexpr std::size_t widest_band = 4096;

}  // namespace

void Store::add(std::shared_ptr<const Parcel> parcel, Block block) {
    const auto shape = parcel->shape();
    const std::lock_guard lock(mutex_);
    kept_.push_back({std::move(parcel), std::move(block), shape.runs});
    unreleased_runs_ += shape.runs;
    received_bytes_ += shape.data_bytes;
}

void Store::seal() {
    const std::lock_guard lock(mutex_);
    // A lane's parcels arrive in the order in which they were sealed.
    std::stable_sort(kept_.begin(), kept_.end(), [](const Kept& one, const Kept& other) {
        return std::pair(one.parcel->source(), one.parcel->shape().lane) <
               std::pair(other.parcel->source(), other.parcel->shape().lane);
    });
    if (kept_.empty()) return;
    band_width_ =
        std::min(widest_band, runs_per_search * kept_.size() * owned_.size() / unreleased_runs_);
}

void Store::clear() noexcept {
    const std::lock_guard lock(mutex_);
    kept_.clear();
    charts_.clear();
}

std::optional<Records::Contents> Store::find(Position position) {
    const std::lock_guard lock(mutex_);
    if (released(position)) return std::nullopt;
    const auto places = places_of(position);
    Records::Contents contents;
    contents.parts.reserve(places.size());
    for (const auto place : places)
        contents.parts.push_back({kept_[place.parcel].parcel, place.stretch});
    return contents;
}

void Store::release(Position position) {
    const std::lock_guard lock(mutex_);
    if (released(position)) return;
    const auto places = places_of(position);
    const std::size_t slot = position - owned_.first;
    if (slot >= released_.size()) released_.resize(slot + 1);
    released_[slot] = true;
    for (const auto place : places) {
        auto& kept = kept_[place.parcel];
        if (--kept.unreleased_runs == 0) kept = {};
    }
    unreleased_runs_ -= places.size();
    if (unreleased_runs_ == 0 && !charts_.empty()) charts_.clear();
}

std::uint64_t Store::received_bytes() const {
    const std::lock_guard lock(mutex_);
    return received_bytes_;
}

bool Store::released(Position position) const noexcept {
    const std::size_t slot = position - owned_.first;
    return slot < released_.size() && released_[slot];
}

template <class Visit>
void Store::visit_runs(Positions positions, Visit visit) const {
    for (std::uint32_t number = 0; number < kept_.size(); ++number) {
        if (!kept_[number].parcel) continue;
        const auto index = kept_[number].parcel->index();
        auto run = std::partition_point(index.begin(), index.end(), [&](const Run& each) {
            return each.position < positions.first;
        });
        for (; run != index.end() && run->position < positions.end; ++run) {
            const auto first = run == index.begin() ? 0 : std::prev(run)->end;
            visit(run->position - positions.first, Place{number, {first, run->end}});
        }
    }
}

std::span<const Store::Place> Store::places_of(Position position) {
    if (unreleased_runs_ == 0) return {};
    const std::size_t slot = (position - owned_.first) % band_width_;
    const auto first = static_cast<Position>(position - slot);
    auto found = charts_.find(first);
    if (found == charts_.end()) {
        auto block = chart({first, static_cast<Position>(first + band_width_)});
        if (!block) {
            uncharted_.clear();
            visit_runs({position, position + 1},
                       [&](std::size_t, Place place) { uncharted_.push_back(place); });
            return uncharted_;
        }
        found = charts_.emplace(first, std::move(block)).first;
    }
    const auto* starts = reinterpret_cast<const std::size_t*>(found->second.data());
    const auto* places = reinterpret_cast<const Place*>(starts + band_width_ + 1);
    return {places + starts[slot], places + starts[slot + 1]};
}

Block Store::chart(Positions band) {
    const auto allowance = account_.limit() / 8;
    std::vector<std::size_t> next(band.size() + 1);
    visit_runs(band, [&](std::size_t slot, Place) { ++next[slot + 1]; });
    std::partial_sum(next.begin(), next.end(), next.begin());

    const auto bytes = sizeof(std::size_t) * next.size() + sizeof(Place) * next.back();
    if (bytes > allowance) return {};
    auto block = chart_bytes_ + bytes <= allowance ? account_.try_take(bytes) : Block();
    if (!block) {
        charts_.clear();
        chart_bytes_ = 0;
        block = account_.try_take(bytes);
        if (!block) return {};
    }
    chart_bytes_ += block.size();

    auto* starts = reinterpret_cast<std::size_t*>(block.data());
    auto* places = reinterpret_cast<Place*>(std::copy(next.begin(), next.end(), starts));
    visit_runs(band, [&](std::size_t slot, Place place) { places[next[slot]++] = place; });
    return block;
}

}  // namespace faro::shuffle
