#include "collectives/gpu/host_side.hpp"

#include "lib/base/thread.hpp"

#include <sched.h>

namespace faro {
namespace {

/// A wait only yields for this long. The shortest sleep, about 60 us, then adds about 1% to it.
constexpr Duration yielding_time = 5ms;
constexpr Duration longest_sleep = 200us;

class Polled final : public Waitable {
public:
    Polled(Channel& channel, const CallName& name, const std::function<bool()>& done)
        : channel_(channel), name_(name), done_(done) {}

    /// Never reports `idle` while polling, since the Waiter would then sleep on the doorbell.
    Progress advance() override {
        if (channel_.failed()) return Progress::idle;
        if (done_()) return Progress::done;
        back_off(Clock::now() - started_);
        return Progress::moved;
    }
    std::vector<int> awaited() override { return {}; }
    std::string name() override { return name_(); }

private:
    Channel& channel_;
    const CallName& name_;
    const std::function<bool()>& done_;
    Instant started_ = Clock::now();
};

}  // namespace

std::span<const std::size_t> HostSide::exchange_metadata(const Plan& plan, CallId id) {
    id_ = id;
    for (int peer = 0; peer < plan.size(); ++peer) {
        sent_[peer] = {plan.call.packed(), plan.block_for(peer).size()};
    }
    run(detail::moving<decltype(sent_)&, decltype(received_)&>(gpu_op, sent_, received_));
    for (int peer = 0; peer < plan.size(); ++peer) {
        plan.check_call(peer, received_[peer].call);
        sizes_[peer] = received_[peer].bytes;
    }
    return sizes_;
}

std::vector<std::string> HostSide::allgather(const std::string& mine) {
    run({.collective = Op::allgatherv, .send = detail::side(mine)}, true);
    std::vector<std::string> blobs;
    for (const auto block : operation_.plan().recv) blobs.emplace_back(as_text(block));
    return blobs;
}

void HostSide::run(const detail::Arguments& arguments, bool infer) {
    operation_.prepare(id_, arguments, infer);
    operation_.wait();
}

void HostSide::run(const Plan& plan) {
    operation_.prepare(id_, plan);
    operation_.wait();
}

void back_off(Duration waited) {
    if (waited < yielding_time) {
        sched_yield();
    } else {
        std::this_thread::sleep_for(std::min(waited / 100, longest_sleep));
    }
}

void poll_until(Channel& channel, const CallName& name, const std::function<bool()>& done) {
    if (done()) return;
    if (channel.spans_hosts()) channel.runtime().hand_network_back();
    Polled polled(channel, name, done);
    Waiter(channel, polled).wait();
}

void ignoring_errors(const std::function<void()>& step) noexcept {
    try {
        step();
    } catch (const std::exception&) {
    }
}

bool poll_for(Duration timeout, const std::function<bool()>& done) noexcept {
    bool in_time = true;
    ignoring_errors([&] {
        IdleTimer timer(timeout, IdleTimer::short_interval(timeout));
        while (in_time && !done()) {
            const auto waited = timer.elapsed();
            in_time = waited < timeout;
            back_off(waited);
        }
    });
    return in_time;
}

Duration teardown_timeout(const Channel& channel) noexcept {
    return std::min<Duration>(5s, channel.runtime().settings().peer_timeout);
}

void drain(Channel& channel, Device& device, Stream stream) noexcept {
    ignoring_errors([&] {
        const auto end = device.create_event();
        end->record(stream);
        poll_for(teardown_timeout(channel), [&] { return end->reached(); });
    });
}

std::shared_future<void> in_background(std::function<void()> body) {
    const auto task = std::make_shared<std::packaged_task<void()>>(
        [body = std::move(body)]() mutable { std::exchange(body, nullptr)(); });
    const auto run = [task] { (*task)(); };
    auto future = task->get_future().share();
    try {
        start_thread("faro gpu end", run).detach();
    } catch (const Error&) {
        run();
    }
    return future;
}

}  // namespace faro
