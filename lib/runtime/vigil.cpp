#include "lib/runtime/vigil.hpp"

#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {
namespace {

/// Also gives the news of a failure a head start over the departures that follow from it.
constexpr Duration first_check = 100ms;
constexpr Duration longest_interval = 250ms;
constexpr std::size_t most_ranks_explained = 8;

Duration first_report(const Settings& settings) {
    return std::min(settings.timeout, settings.late_warning);
}

}  // namespace

Vigil::Vigil(Channel& channel, Instant now)
    : channel_(channel),
      started_(now),
      interval_(std::clamp<Duration>(first_report(channel.runtime().settings()) / 8, 1ms,
                                     longest_interval)),
      next_check_(now + std::min(interval_, first_check)),
      next_warning_(channel.runtime().settings().late_warning) {}

Vigil::~Vigil() {
    if (!has_checked_) return;
    const auto access = channel_.runtime().access();
    channel_.line().awaited.clear();
    channel_.line().statuses.clear();
}

std::optional<Error> Vigil::check(Waitable& work, Instant now) {
    auto& runtime = channel_.runtime();
    const auto& settings = runtime.settings();
    auto& line = channel_.line();
    const auto waited = now - started_;
    next_check_ = std::min(now + interval_, started_ + settings.timeout);
    auto awaited = work.awaited();
    std::erase(awaited, channel_.rank());

    std::optional<Error> absence;
    std::string report;
    std::optional<int> culprit;
    {
        const auto access = runtime.access();
        if (!std::exchange(has_checked_, true)) line.statuses.clear();
        line.awaited = awaited;
        for (const int rank : awaited) {
            if (!absence) absence = access->directory.absence(line, rank);
        }
        // Following the trail opens connections, so it starts only when a report is in sight.
        const auto trail = follow(awaited);
        for (const int rank : trail.all) {
            const bool direct = std::ranges::find(awaited, rank) != awaited.end();
            if (direct) access->roster.ask(line.peers[rank], now, settings.peer_timeout);
            if (direct || waited >= first_report(settings) / 4) {
                access->directory.inquire(line, rank);
            }
        }
        if (waited >= std::min(settings.timeout, next_warning_)) {
            report = explain(access, trail.late);
            if (!trail.late.empty()) culprit = trail.late.front();
        }
    }
    if (waited >= settings.timeout && !absence) {
        throw Error(ErrorCode::timeout,
                    fmt::format("timed out after {} (FARO_TIMEOUT) waiting for {}",
                                format_duration(settings.timeout), report),
                    culprit);
    }
    if (waited >= next_warning_) {
        runtime.log().warn("{} has waited {} for {}", work.name(), format_duration(waited), report);
        next_warning_ = 2 * waited;
    }
    return absence;
}

Vigil::Trail Vigil::follow(const std::vector<int>& awaited) const {
    const auto& statuses = channel_.line().statuses;
    Trail trail;
    for (auto pending = awaited; !pending.empty();) {
        const int rank = pending.back();
        pending.pop_back();
        if (rank == channel_.rank() || !trail.all.insert(rank).second) continue;
        const auto status = statuses.find(rank);
        if (status == statuses.end() || status->second.awaited.empty()) {
            trail.late.push_back(rank);
        } else {
            pending.insert(pending.end(), status->second.awaited.begin(),
                           status->second.awaited.end());
        }
    }
    if (trail.late.empty()) trail.late.assign(trail.all.begin(), trail.all.end());
    std::ranges::sort(trail.late);
    return trail;
}

std::string Vigil::explain(const Runtime::Access& access, const std::vector<int>& late) const {
    if (late.empty()) return "this rank's own part";
    const auto& line = channel_.line();
    auto text = name_ranks(late) + ":";
    for (const int rank : std::span(late).first(std::min(late.size(), most_ranks_explained))) {
        const auto status = line.statuses.find(rank);
        text += fmt::format(
            "{} {} {}", rank == late.front() ? "" : ";", access->directory.name(line, rank),
            status != line.statuses.end() ? status->second.text : "does not answer");
    }
    return text;
}

}  // namespace faro
