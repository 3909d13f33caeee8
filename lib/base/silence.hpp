// Timing a peer's silence, so that a pause of this process is not held against it.
#pragma once

#include "lib/base/clock.hpp"

#include <algorithm>
#include <utility>

namespace faro {

/// Only time during which the owner keeps looking counts: of a longer gap between two looks, when
/// this process was suspended or starved, little does.
class Silence {
public:
    explicit Silence(Duration patience) noexcept : patience_(patience) {}

    /// The peer has been heard.
    void restart() noexcept { *this = Silence(patience_); }

    /// Looks, and says whether the patience is spent.
    [[nodiscard]] bool too_long() noexcept {
        const auto now = Clock::now();
        length_ += std::min(now - std::exchange(last_look_, now), 2 * interval());
        return length_ >= patience_;
    }

    [[nodiscard]] Instant next_look() const noexcept {
        return last_look_ + std::min(interval(), patience_ - length_);
    }

private:
    [[nodiscard]] Duration interval() const noexcept {
        return std::clamp<Duration>(patience_ / 8, 1ms, 1s);
    }

    Duration patience_;
    Duration length_{};
    Instant last_look_ = Clock::now();
};

}  // namespace faro
