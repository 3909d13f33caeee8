#include "lib/runtime/roster.hpp"

#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {

Roster::Roster(Switchboard& switchboard, int rank, int size, Duration patience, Log log)
    : switchboard_(switchboard),
      rank_(rank),
      patience_(patience),
      log_(log),
      peers_(static_cast<std::size_t>(size)),
      watched_(rank) {}

Duration Roster::tick_interval() const noexcept {
    return std::clamp<Duration>(patience_ / 8, 1ms, 100ms);
}

void Roster::notify(int peer, Notice notice) {
    switchboard_.send(peer, {roster_address, subject(notice)});
}

void Roster::handle(const event::Arrival& arrival) {
    const auto number = number_of(arrival.tag.subject);
    switch (static_cast<Notice>(kind_of(arrival.tag.subject))) {
        case Notice::ping: return notify(arrival.peer, Notice::pong);
        case Notice::lost:
            if (number < peers_.size()) {
                lose(static_cast<int>(number), std::string(as_text(arrival.bytes)));
            }
            return;
        case Notice::goodbye:
            peers_[arrival.peer] = {Standing::gone, true, "has left the job"};
            return notify(arrival.peer, Notice::goodbye_heard);
        case Notice::goodbye_heard: told_goodbye_.erase(arrival.peer); return;
        default: return;
    }
}

void Roster::handle(const event::Departure& departure) {
    auto& peer = peers_[departure.peer];
    // A peer that has heard our goodbye sends none of its own, so its going is no death.
    if (departure.how == Parting::died && !leaving_) {
        lose(departure.peer, departure.reason);
    } else if (peer.standing == Standing::present) {
        peer = {Standing::gone, false, departure.reason};
    }
}

void Roster::lose(int peer, const std::string& reason) {
    if (peers_[peer].standing == Standing::lost || peers_[peer].said_goodbye) return;
    peers_[peer] = {Standing::lost, false, reason};
    losses_.push_back(peer);
    log_.info("rank {} {}", peer, reason);
    const Tag tag{roster_address, subject(Notice::lost, static_cast<std::uint64_t>(peer))};
    const int size = static_cast<int>(peers_.size());
    for (int other = 0; other < size; ++other) {
        // The lost rank is told too, if that is cheap: it may be only stopped, and wake up.
        const bool present = other != rank_ && standing(other) == Standing::present;
        if ((present && is_gossip(rank_, other, size)) ||
            ((present || (other == peer && peer != rank_)) && switchboard_.connected(other))) {
            switchboard_.send(other, tag, as_bytes(reason));
        }
    }
    if (peer != rank_) switchboard_.cut(peer);
}

void Roster::ask(int peer, Instant now, Duration patience) {
    if (standing(peer) != Standing::present) return;
    if (switchboard_.take_sign_of_life(peer)) unanswered_.erase(peer);
    const auto [entry, fresh] = unanswered_.try_emplace(peer, Question{now, patience});
    entry->second.patience = std::min(entry->second.patience, patience);
    if (fresh) notify(peer, Notice::ping);
}

void Roster::tick(Instant now) {
    // Time that this process spent stopped or starved does not count against the others.
    const auto absence = now - std::exchange(last_tick_, now) - 2 * tick_interval();
    for (auto entry = unanswered_.begin(); entry != unanswered_.end();) {
        auto& [peer, question] = *entry;
        if (absence > 0s) question.asked = std::min(now, question.asked + absence);
        const bool settled =
            switchboard_.take_sign_of_life(peer) || standing(peer) != Standing::present;
        if (!settled && now - question.asked > question.patience) {
            lose(peer, fmt::format("was silent to rank {} for {}: it is stopped, or the link is "
                                   "down (see FARO_PEER_TIMEOUT)",
                                   rank_, format_duration(question.patience)));
        }
        entry = settled ? unanswered_.erase(entry) : std::next(entry);
    }

    const int size = static_cast<int>(peers_.size());
    int next = (rank_ + 1) % size;
    while (next != rank_ && standing(next) != Standing::present) next = (next + 1) % size;
    if (next == rank_ || (next == watched_ && now < next_ping_)) return;
    watched_ = next;
    next_ping_ = now + std::min<Duration>(patience_ / 8, 1s);
    switchboard_.tether(next);
    ask(next, now, patience_);
}

void Roster::say_goodbye() {
    leaving_ = true;
    for (int peer = 0; peer < static_cast<int>(peers_.size()); ++peer) {
        if (peer == rank_ || standing(peer) != Standing::present) continue;
        if (!switchboard_.connected(peer)) continue;
        notify(peer, Notice::goodbye);
        told_goodbye_.insert(peer);
    }
}

bool Roster::goodbye_heard() const {
    return std::ranges::all_of(told_goodbye_, [this](int peer) {
        // What is in a local peer's inbox outlives this process, so that needs no answer.
        return standing(peer) != Standing::present ||
               (switchboard_.route(peer).path == Path::shm && switchboard_.flushed_locally(peer));
    });
}

}  // namespace faro
