// Which of the job's ranks are still there.
#pragma once

#include "lib/base/log.hpp"
#include "lib/runtime/notice.hpp"
#include "lib/runtime/switchboard.hpp"

#include <set>

namespace faro {

/// Each rank pings the next one round the ring, and any that it waits for. Whoever finds a rank
/// dead or silent tells everyone. Not thread-safe: the runtime's lock covers it.
class Roster {
public:
    enum class Standing : std::uint8_t {
        present,
        /// It left, or cannot be reached. A failure only for those who wait for it.
        gone,
        /// A failure for every channel that it belongs to.
        lost,
    };

    Roster(Switchboard& switchboard, int rank, int size, Duration patience, Log log);

    [[nodiscard]] Standing standing(int peer) const noexcept { return peers_[peer].standing; }

    /// Why a peer is not present. Completes "rank 2 ...".
    [[nodiscard]] const std::string& reason(int peer) const noexcept { return peers_[peer].reason; }

    void handle(const event::Arrival& arrival);
    void handle(const event::Departure& departure);

    /// Pings a peer, which is lost unless something comes from it within `patience`.
    void ask(int peer, Instant now, Duration patience);

    /// To be called at least each tick_interval(), after polling.
    void tick(Instant now);
    [[nodiscard]] Duration tick_interval() const noexcept;

    /// The peers lost since the last call. It may name this rank, if the others gave up on it.
    [[nodiscard]] std::vector<int> take_losses() noexcept { return std::exchange(losses_, {}); }
    [[nodiscard]] bool has_losses() const noexcept { return !losses_.empty(); }

    /// Tells connected peers that this rank leaves in good order.
    void say_goodbye();

    /// Whether they all know, so that closing the connections loses nothing and alarms nobody.
    [[nodiscard]] bool goodbye_heard() const;

private:
    struct Peer {
        Standing standing = Standing::present;
        bool said_goodbye = false;
        std::string reason;
    };
    struct Question {
        Instant asked;
        Duration patience;
    };

    void lose(int peer, const std::string& reason);
    void notify(int peer, Notice notice);

    Switchboard& switchboard_;
    int rank_;
    Duration patience_;
    Log log_;
    std::vector<Peer> peers_;
    std::map<int, Question> unanswered_;
    std::vector<int> losses_;
    bool leaving_ = false;
    std::set<int> told_goodbye_;
    int watched_;
    Instant last_tick_ = Clock::now();
    Instant next_ping_;
};

}  // namespace faro
