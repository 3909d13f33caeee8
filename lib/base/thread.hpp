// Threads that stay out of the host program's way.
#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace faro {

/// Blocks signals on this thread for a while, so that a new thread is born with them blocked.
class SignalsBlocked {
public:
    SignalsBlocked();
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked();

private:
    sigset_t before_{};
};

/// Starts a thread that takes none of the process's signals. `name` has at most 15 characters.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace faro
