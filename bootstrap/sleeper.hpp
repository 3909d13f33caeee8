// Waiting during start-up, when there is no runtime yet to run the caller's hook.
#pragma once

#include "lib/base/poller.hpp"

#include <poll.h>

#include <algorithm>
#include <functional>

namespace faro {

class Sleeper {
public:
    explicit Sleeper(std::function<void()> hook) : hook_(std::move(hook)) {}

    /// Says whether the descriptor is ready, which a negative one never is. May return early.
    bool wait(int descriptor, short events, Instant deadline) {
        if (hook_ && Clock::now() >= hook_due_) {
            hook_due_ = Clock::now() + 1ms;
            hook_();
        }
        pollfd entry{descriptor, events, 0};
        return poll(&entry, 1,
                    milliseconds_until(hook_ ? std::min(deadline, hook_due_) : deadline)) > 0;
    }

    void sleep_until(Instant deadline) {
        while (Clock::now() < deadline) wait(-1, 0, deadline);
    }

private:
    std::function<void()> hook_;
    Instant hook_due_ = Clock::now() + 1ms;
};

}  // namespace faro
