// Measuring how fast the network carries one writer slot's parcels.
#pragma once

#include "collectives/shuffle/format/codec_choice.hpp"

#include <mutex>

namespace faro::shuffle {

/// A meter of the time during which some parcel has been started and has no receipt. The end of a
/// Transfer would not do, since a socket takes megabytes at once. Any thread may call.
class LinkMeter {
public:
    /// The fewest bytes that give a measurement.
    static constexpr std::size_t window_bytes = MiB;

    [[nodiscard]] bool awaits_receipts() const {
        const std::lock_guard lock(mutex_);
        return parcels_ > 0;
    }

    void note_start(std::size_t bytes, Instant now) {
        const std::lock_guard lock(mutex_);
        if (parcels_++ == 0) since_ = now;
        bytes_ += bytes;
    }

    /// False if no parcel was waiting for one.
    [[nodiscard]] bool note_receipt(Instant now) {
        const std::lock_guard lock(mutex_);
        if (parcels_ == 0) return false;
        if (--parcels_ == 0) recent_.add(std::exchange(bytes_, 0), now - since_);
        return true;
    }

    /// Nanoseconds for each byte. Until the first receipt, the least that the cost can be.
    [[nodiscard]] std::optional<double> cost(Instant now) const {
        const std::lock_guard lock(mutex_);
        auto recent = recent_;
        if (!recent.get() && parcels_ > 0) recent.add(bytes_, now - since_);
        return recent.get();
    }

private:
    mutable std::mutex mutex_;
    std::size_t parcels_ = 0;
    std::size_t bytes_ = 0;
    Instant since_;
    RecentCost recent_{window_bytes};
};

}  // namespace faro::shuffle
