#include "collectives/communicator/state.hpp"

#include "lib/runtime/request_work.hpp"

namespace faro {
namespace {

struct CallGuard {
    std::atomic<bool>& in_call;
    ~CallGuard() { in_call.store(false, std::memory_order_release); }
};

/// The ranks could not agree on the order of two concurrent calls, so the group fails.
[[noreturn]] [[gnu::cold]] void refuse_second_call(Channel& channel, Op op) {
    const Error error(ErrorCode::invalid_argument,
                      "two calls at once on one communicator; give each thread its own, from "
                      "split(), or take turns");
    channel.fail(error);
    throw in_context(name_of(op), channel.rank(), error);
}

}  // namespace

Error in_context(std::string_view call, int rank, const Error& cause,
                 std::uint64_t number) noexcept {
    try {
        const auto name = number == 0 ? std::string(call) : fmt::format("{} #{}", call, number);
        return {cause.code(), fmt::format("{} on rank {}: {}", name, rank, cause.what()),
                cause.peer()};
    } catch (const std::bad_alloc&) {
        return cause;
    }
}

class CommunicatorState::Started final : public RequestWork {
public:
    Started(std::shared_ptr<CommunicatorState> state, CallId id)
        : state_(std::move(state)),
          id_(id),
          until_(state_->queue_, id),
          waiter_(state_->channel(), until_) {}

    ~Started() override {
        if (state_->queue_.finished(id_.number)) return;
        auto& channel = state_->channel();
        channel.fail(make_error([&] {
            return Error(ErrorCode::aborted,
                         fmt::format("rank {} destroyed the request of {} before it finished",
                                     channel.rank(), until_.name()),
                         channel.rank());
        }));
        state_->queue_.abandon();
    }

    bool test() override {
        try {
            return waiter_.test();
        } catch (...) {
            state_->throw_failure(name_of(id_.op), id_.number);
        }
    }

    void wait() override {
        const Trace::Range range(state_->channel().runtime().trace(), "wait", "call", id_.number);
        try {
            until_.begin_blocking();
            waiter_.wait();
        } catch (...) {
            state_->throw_failure(name_of(id_.op), id_.number);
        }
    }

private:
    std::shared_ptr<CommunicatorState> state_;
    CallId id_;
    Queue::Until until_;
    Waiter waiter_;
};

CommunicatorState::CommunicatorState(PendingGroup pending, const std::vector<int>& peers,
                                     Members members, std::shared_ptr<Budget> budget)
    : group_(std::move(pending), peers, members.addresses),
      parent_ranks_(std::move(members.parent_ranks)),
      budget_(std::move(budget)) {}

template <class Body>
auto CommunicatorState::guarded(Op op, const Body& body) {
    const Trace::Range range(channel().runtime().trace(), name_of(op), "call", calls() + 1);
    // Acquire and release hand the state over from one calling thread to the next.
    if (in_call_.exchange(true, std::memory_order_acquire)) refuse_second_call(channel(), op);
    const CallGuard guard{in_call_};
    calls_ += 1;
    try {
        if (channel().failed()) throw Error(channel().failure());
        return body(CallId{op, calls()});
    } catch (...) {
        channel().leave();
        throw_failure(name_of(op), calls());
    }
}

inline void CommunicatorState::enter(CallId id) {
    if (!queue_.empty()) {
        Queue::Until drained(queue_, {id.op, queue_.last_pushed()});
        drained.begin_blocking();
        Waiter(channel(), drained).wait();
    }
    channel().enter(name_of(id.op), id.number);
}

std::shared_ptr<void> CommunicatorState::run(const detail::Arguments& arguments,
                                             std::vector<std::size_t>* counts) {
    return guarded(arguments.collective, [&](CallId id) {
        operation_.prepare(id, arguments, counts != nullptr);
        enter(id);
        operation_.wait();
        channel().leave();
        return counts != nullptr ? operation_.plan().take_result(*counts) : nullptr;
    });
}

bool CommunicatorState::run(const detail::Arguments& arguments,
                            const detail::Extensions& extensions) {
    return guarded(arguments.collective, [&](CallId id) {
        operation_.prepare(id, arguments, false, extensions);
        enter(id);
        operation_.wait();
        channel().leave();
        return !operation_.plan().declines();
    });
}

std::shared_ptr<void> CommunicatorState::run_on_gpu(const detail::Arguments& arguments,
                                                    Stream stream,
                                                    std::vector<std::size_t>* counts) {
    return guarded(arguments.collective, [&](CallId id) {
        enter(id);
        auto memory = gpu_.run(id, arguments, stream, counts);
        channel().leave();
        return memory;
    });
}

Request CommunicatorState::start(const detail::Arguments& arguments, std::shared_ptr<void>* memory,
                                 const detail::Extensions& extensions) {
    return guarded(arguments.collective, [&](CallId id) {
        auto operation = std::make_unique<Operation>(exchange_);
        operation->prepare(id, arguments, false, extensions);
        operation->plan().callers_memory = memory;
        queue_.push(std::move(operation));
        return Request(std::make_unique<Started>(shared_from_this(), id));
    });
}

std::vector<std::string> CommunicatorState::swap_blobs(const std::string& mine, Op op) {
    std::vector<std::size_t> sizes;
    const auto memory = run({.collective = op, .send = detail::side(mine)}, &sizes);
    std::vector<std::string> blobs;
    const auto* next = static_cast<const char*>(memory.get());
    for (const auto size : sizes) blobs.emplace_back(std::exchange(next, next + size), size);
    return blobs;
}

void CommunicatorState::throw_failure(std::string_view call, std::uint64_t number) {
    channel().fail(current_error());
    queue_.abandon();
    try {
        throw;
    } catch (const Error&) {
    } catch (const std::bad_alloc&) {
    }
    throw in_context(call, group_.rank(), channel().failure(), number);
}

std::shared_ptr<CommunicatorState> CommunicatorState::derive(PendingGroup pending,
                                                             Members members) {
    std::vector<int> peers;
    for (const int rank : members.parent_ranks) peers.push_back(channel().peers()[rank]);
    return std::make_shared<CommunicatorState>(std::move(pending), peers, std::move(members),
                                               budget_);
}

}  // namespace faro
