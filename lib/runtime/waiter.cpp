#include "lib/runtime/waiter.hpp"

#include "lib/base/extensions.hpp"
#include "lib/base/thread.hpp"

#include <sched.h>

#include <algorithm>
#include <climits>

namespace faro {
namespace {

constexpr Duration hook_interval = 1ms;

/// Reading the clock costs as much as ten steps on shared memory.
constexpr int steps_per_clock_read = 64;

/// The wait after which a ForeignProgress is polled although it gave no hint. Polling in every wait
/// made small calls a third slower on shared cores and between hosts.
constexpr Duration poll_delay = 100us;
constexpr Duration shared_core_poll_delay = 1ms;

/// On a core of its own. With a yield after each poll, one-sided access to a rank that waits in the
/// MPI drop-in took 1.8 times as long as under plain MPI.
constexpr int polls_per_yield = 64;

}  // namespace

void Waiter::wait() {
    try {
        wait_until_done();
    } catch (...) {
        fail_and_rethrow();
    }
    if (waited_ > 0s) count_waiting();
    if (channel_.spans_hosts() && channel_.runtime().progress_thread().has_tasks()) {
        channel_.runtime().hand_network_back();
    }
}

bool Waiter::test() {
    try {
        if (step() == Progress::done) return true;
        const auto now = Clock::now();
        if (!stall_monitor_) stall_monitor_.emplace(channel_, now, timeout());
        if (check_stall(now) == Progress::done) return true;
        if (channel_.spans_hosts()) channel_.runtime().hand_network_back();
        return false;
    } catch (...) {
        fail_and_rethrow();
    }
}

void Waiter::wait_until_done() {
    const auto* foreign = channel_.runtime().foreign_progress();
    bool polls = foreign != nullptr && foreign->may_have_work();
    auto progress = polls ? spin_polling(*foreign) : spin();
    if (progress == Progress::done) return;
    auto& wait_policy = channel_.runtime().wait_policy();
    const auto& hook = channel_.runtime().settings().on_wait;
    auto now = Clock::now();
    auto idle_since = now;
    int yields = 0;
    auto next_hook = now + (hook && !is_own_thread() ? hook_interval : forever);
    if (!stall_monitor_) stall_monitor_.emplace(channel_, now, timeout());
    stall_monitor_->begin_blocking(now);
    for (;;) {
        const auto idle = now - idle_since;
        const bool spinning = progress == Progress::moved || idle < wait_policy.spin_time();
        const auto before = now;
        if (!spinning && foreign == nullptr && yields >= wait_policy.yields()) {
            yields = INT_MAX;
            progress = sleep(std::min(next_hook, stall_monitor_->next_check()));
        } else {
            if (!spinning) {
                sched_yield();
                yields += foreign == nullptr ? 1 : 0;
                const auto back = Clock::now();
                wait_policy.note_yield(back - now);
                waited_ += back - now;
            }
            const auto delay = wait_policy.oversubscribed() ? shared_core_poll_delay : poll_delay;
            polls |= foreign != nullptr && idle >= delay;
            progress = polls ? spin_polling(*foreign) : spin();
        }
        if (progress == Progress::done) return;
        now = Clock::now();
        if (spinning && progress == Progress::idle) waited_ += now - before;
        if (progress == Progress::moved) {
            idle_since = now;
            yields = 0;
        }
        if (now >= next_hook) {
            hook();
            next_hook = now + hook_interval;
        }
        if (check_stall(now) == Progress::done) return;
    }
}

Duration Waiter::timeout() const {
    const auto& settings = channel_.runtime().settings();
    if (mode_ == Mode::normal) return settings.timeout;
    // Recovery must outlast the few peer timeouts that it takes to find the silent ranks.
    return std::min(forever, settings.timeout + 4 * std::min(settings.peer_timeout, forever / 4));
}

Progress Waiter::step() {
    // Read first, so that the data which a peer sent before a failure is still used.
    const bool failed = channel_failed();
    const auto progress = work_.advance();
    if (progress != Progress::idle) return progress;
    if (failed) throw Error(channel_.failure());
    if (!channel_.spans_hosts()) return Progress::idle;
    const int expected = work_.expected();
    if (expected == Waitable::nobody) return Progress::idle;
    if (!channel_.runtime().poll_network(expected < 0 ? -1 : channel_.peers()[expected])) {
        return Progress::idle;
    }
    return work_.advance() == Progress::done ? Progress::done : Progress::moved;
}

/// Steps until the work is done or it is time to read the clock. One idle step ends it, unless
/// spinning on shared memory is allowed.
Progress Waiter::spin() {
    const bool repeat_when_idle =
        !channel_.spans_hosts() && channel_.runtime().wait_policy().spin_time() > 0s;
    constexpr int most_moves = 4;
    int moves = 0;
    for (int steps = 0; steps < steps_per_clock_read && moves < most_moves; ++steps) {
        const auto progress = step();
        if (progress == Progress::done) return progress;
        if (progress == Progress::moved) {
            ++moves;
        } else if (!repeat_when_idle) {
            break;
        }
    }
    return moves > 0 ? Progress::moved : Progress::idle;
}

/// Polls and steps in turn, until something moves or it is time to yield.
Progress Waiter::spin_polling(const detail::ForeignProgress& foreign) {
    const int turns = channel_.runtime().wait_policy().spin_time() > 0s ? polls_per_yield : 1;
    auto progress = step();
    for (int turn = 0; turn < turns && progress == Progress::idle; ++turn) {
        foreign.poll();
        progress = step();
    }
    return progress;
}

Progress Waiter::check_stall(Instant now) {
    if (now < stall_monitor_->next_check()) return Progress::idle;
    if (channel_failed()) throw Error(channel_.failure());
    count_waiting();
    // A job that hangs is usually killed, and its trace should show where.
    channel_.runtime().trace().flush();
    const auto absence = stall_monitor_->check(work_, now);
    if (!absence || mode_ == Mode::despite_failure) return Progress::idle;
    const auto progress = work_.advance();
    if (progress == Progress::done) return progress;
    const auto awaited = work_.awaited();
    if (progress == Progress::idle && std::ranges::count(awaited, absence->peer()) > 0) {
        throw Error(*absence);
    }
    return progress;
}

Progress Waiter::sleep(Instant until) {
    auto& runtime = channel_.runtime();
    const auto sequence = runtime.doorbell().listen(shm::Doorbell::slots | shm::Doorbell::news);
    // failed() runs in either mode: it also receives the messages that rang before listen().
    if (channel_.failed() && mode_ == Mode::normal) return step();
    if (const auto progress = work_.advance(); progress != Progress::idle) return progress;
    runtime.hand_network_back();
    runtime.wait_policy().note_sleep();
    const auto now = Clock::now();
    runtime.doorbell().sleep(sequence, until - now);
    waited_ += Clock::now() - now;
    return work_.advance();
}

void Waiter::count_waiting() noexcept {
    channel_.state().waited_nanoseconds.fetch_add(std::exchange(waited_, 0s) / 1ns,
                                                  std::memory_order_relaxed);
}

void Waiter::fail_and_rethrow() {
    count_waiting();
    channel_.fail(current_error());
    channel_.runtime().hand_network_back();
    try {
        throw;
    } catch (const Error&) {
        if (mode_ == Mode::despite_failure) throw;
        throw Error(channel_.failure());
    }
}

}  // namespace faro
