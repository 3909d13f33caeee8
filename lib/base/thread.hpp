// Starting threads that take none of the program's signals.
#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace faro {

/// A guard that blocks signals on this thread, so that new threads start with them blocked.
class SignalsBlocked {
public:
    SignalsBlocked();
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked();

private:
    sigset_t before_{};
};

/// `name` has at most 15 characters.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

/// Whether start_thread() made this thread, so that it must not run the program's code.
[[nodiscard]] bool is_own_thread() noexcept;

}  // namespace faro
