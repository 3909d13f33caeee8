#include "lib/base/thread.hpp"

#include "lib/base/error.hpp"
#include "lib/base/limits.hpp"

#include <pthread.h>

#include <system_error>

namespace faro {
namespace {

thread_local bool own_thread = false;

}  // namespace

SignalsBlocked::SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGTRAP})
        sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() {
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

std::thread start_thread(const char* name, std::function<void()> body) {
    const SignalsBlocked blocked;
    try {
        return std::thread([name, body = std::move(body)] {
            pthread_setname_np(pthread_self(), name);
            own_thread = true;
            body();
        });
    } catch (const std::system_error&) {
        fail(ErrorCode::out_of_resources, "cannot start a thread: {}", explain_thread_limit());
    }
}

bool is_own_thread() noexcept {
    return own_thread;
}

}  // namespace faro
