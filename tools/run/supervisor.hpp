// Runs a job so that none of its processes outlives `faro run`, even after SIGKILL.
//
// That takes two processes. The front, which the user started, only passes signals down a pipe.
// Its child, the supervisor, is the ranks' parent. Whichever dies, the other kills what is left.
#pragma once

#include <csignal>
#include <functional>
#include <optional>

namespace faro {

struct Signal {
    int number;
    /// Typed at the terminal, which has already sent it to the ranks.
    bool typed;
};

/// The front, as the supervisor sees it.
struct Front {
    /// Call when `signals` is readable. Empty if the front is dead.
    [[nodiscard]] std::optional<Signal> next_signal() const;

    int signals;
    /// The signal mask that `faro run` was started with.
    sigset_t mask;
};

/// Calls `job` in the supervisor, with SIGCHLD and SIGPIPE blocked, and returns its status in the
/// front.
[[nodiscard]] int supervise(const std::function<int(const Front&)>& job);

/// A wait status as a shell shows it: 128 + N for signal N.
[[nodiscard]] int shell_status(int wait_status);

}  // namespace faro
