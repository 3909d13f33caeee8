// A set of ranks that talk to each other and fail together.
#pragma once

#include "lib/runtime/progress.hpp"
#include "lib/runtime/runtime.hpp"

#include <memory>
#include <optional>

namespace faro {

/// One rank's end of a channel. Each communicator and each shuffle has one. Ranks here are numbered
/// within the channel.
///
/// Every member opens its end, the members exchange addresses by other means, and each connects. So
/// no message can arrive before its channel exists, and one for an unknown address is late.
///
/// The first failure reaches every member and stays. Losing a member is a failure, and so is
/// waiting for one that has left. Any thread may call; nothing here calls back into the caller.
class Channel {
public:
    /// `peers` holds each member's rank in the job. A channel with a `parent`, which must outlive
    /// it, also fails when the parent does.
    Channel(std::shared_ptr<Runtime> runtime, std::vector<int> peers, Channel* parent = nullptr);
    /// Opens at an address from ChannelTable::reserve(), which can be given out before the members
    /// are known.
    Channel(std::shared_ptr<Runtime> runtime, std::vector<int> peers, std::uint64_t reserved);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;

    /// Leaves the channel. No Transfer of this channel may be active.
    ~Channel();

    [[nodiscard]] std::uint64_t address() const noexcept { return state_.address; }
    void connect(std::vector<std::uint64_t> addresses);

    [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }
    [[nodiscard]] const std::shared_ptr<Runtime>& shared_runtime() const noexcept {
        return runtime_;
    }
    [[nodiscard]] int rank() const noexcept { return state_.rank; }
    [[nodiscard]] int size() const noexcept { return static_cast<int>(state_.peers.size()); }
    [[nodiscard]] const std::vector<int>& peers() const noexcept { return state_.peers; }

    /// The path to another member.
    [[nodiscard]] Path path(int rank) const { return runtime_->route(state_.peers[rank]).path; }

    /// "rank 2 (host2, pid 4411)".
    [[nodiscard]] std::string name(int rank) const;

    /// Never waits. Messages to one member arrive in order; this rank is no valid destination.
    void send(int rank, std::uint64_t tag, ByteView message = {});
    /// The same, to a remote member whose own message is due. If callers are polling the network,
    /// this polls it once, which is quicker than leaving that poll to the Waiter.
    void send_and_poll(int rank, std::uint64_t tag, ByteView message);

    /// Removes the oldest message that has this tag and source.
    [[nodiscard]] std::optional<Message> take(std::uint64_t tag, int rank = Waitable::anybody);

    /// Swaps all messages of the kind `point_to_point` into `messages`, which must be empty. take()
    /// never returns those. False, for the cost of a load, if there are none.
    [[nodiscard]] bool take_point_to_point(std::vector<Message>& messages) {
        if (!state_.has_point_to_point.load(std::memory_order_relaxed)) return false;
        const auto access = runtime_->access();
        messages.swap(state_.point_to_point_inbox);
        state_.has_point_to_point.store(false, std::memory_order_relaxed);
        return true;
    }

    /// Bulk data, for members whose path is not shm. The sender must know that the receiver has
    /// called expect(), with the same tag and size. An active Transfer must not be moved.
    void start(Transfer& transfer, int rank, std::uint64_t tag, ByteView data);
    void expect(Transfer& transfer, int rank, std::uint64_t tag, std::span<std::byte> data);

    /// Whether a Transfer with this remote member may be `on_gpu`, as far as this side goes.
    [[nodiscard]] bool takes_gpu_memory(int rank) const;

    /// Returns once the transfer is not active, so that its memory is free. Takes a bounded time.
    void cancel(Transfer& transfer) noexcept;

    /// Keeps `memory` until every member on this host has left, since they may still read or write
    /// it. If one is lost instead, it is kept until that member's process ends.
    void retire(std::shared_ptr<void> memory) noexcept;

    /// Sets a message that every member gets if it waits for this rank from now on, even after this
    /// rank has left the channel.
    void set_final_reply(std::uint64_t tag, ByteView message);

    /// The reason why a member will never act on this channel again. Empty if it still may.
    [[nodiscard]] std::optional<Error> absence(int rank) const;

    /// Fails the channel on every member, unless it has failed already. The text is read on other
    /// ranks, so it names the ranks it speaks of.
    void fail(const Error& cause) noexcept;

    /// Cheap enough for every call.
    [[nodiscard]] bool failed() noexcept {
        runtime_->poll_local_messages();
        return state_.failed.load(std::memory_order_acquire);
    }
    /// The first cause. Only after failed(). Callers are about to throw it, so this also tells
    /// `faro run` which rank is at fault.
    [[nodiscard]] const Error& failure() const noexcept;

    /// Adds `task` to the progress thread. It runs after each message, after the failure, and after
    /// wake_task(). The caller removes it. Only once, and before other threads use the channel.
    void start_task(Task& task);
    /// Also wakes this rank's waiters. Takes no lock.
    void wake_task() noexcept {
        if (state_.task != nullptr) state_.task->wake();
        runtime_->wake();
    }

    /// Notes what this rank is doing, for the warnings of ranks that wait for it. `call` is a
    /// literal.
    void enter(const char* call, std::uint64_t number) noexcept {
        state_.call.store(call, std::memory_order_relaxed);
        state_.call_number.store(number, std::memory_order_relaxed);
        state_.inside_call.store(true, std::memory_order_relaxed);
    }
    void leave() noexcept { state_.inside_call.store(false, std::memory_order_relaxed); }
    /// The same for a long wait in send or recv, which may be beside a collective. Empty for none.
    void set_message_wait(std::string call) noexcept;

    /// These enclose every use of the local members' shared memory, by one thread at a time. An
    /// absent member's memory is unmapped only outside them. After that, the first one throws.
    void begin_using_peer_memory() {
        state_.uses_peer_memory.store(true, std::memory_order_relaxed);
        // The thread that unmaps runs the processor's fence for this one. See reclaim.cpp.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (state_.peer_memory_closed.load(std::memory_order_relaxed)) throw_local_absence();
    }
    void end_using_peer_memory() noexcept {
        state_.uses_peer_memory.store(false, std::memory_order_release);
    }
    /// For a use that lasts longer, or is by several threads. Null removes the user.
    void set_peer_memory_user(PeerMemoryUser* user) noexcept;

    /// Whether some member is reached over the network.
    [[nodiscard]] bool spans_hosts() const noexcept { return spans_hosts_; }

    [[nodiscard]] ChannelState& state() noexcept { return state_; }

private:
    void open(std::vector<int> peers, std::optional<std::uint64_t> reserved);
    [[noreturn]] [[gnu::cold]] void throw_local_absence() const;

    std::shared_ptr<Runtime> runtime_;
    ChannelState state_;
    bool spans_hosts_ = false;
};

}  // namespace faro
