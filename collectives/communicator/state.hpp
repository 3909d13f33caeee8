// The implementation of Communicator.
#pragma once

#include <faro/communicator.hpp>

#include "collectives/communicator/queue.hpp"
#include "collectives/gpu/calls.hpp"
#include "collectives/messages/messenger.hpp"

namespace faro {

class Budget;
using detail::CommunicatorState;

/// "alltoallv #17 on rank 0: <cause>", where 17 is the call's `number`, if it has one. Returns
/// `cause` unchanged if there is no memory for that text.
[[nodiscard]] Error in_context(std::string_view call, int rank, const Error& cause,
                               std::uint64_t number = 0) noexcept;

/// Why the path to `peer`, a rank of the job, was chosen. Completes "because ...".
[[nodiscard]] std::string why_path(Runtime& runtime, int peer);

/// A communicator's state. Its requests and shuffles share it, and keep the rank in the group.
class detail::CommunicatorState : public std::enable_shared_from_this<CommunicatorState> {
public:
    /// The members of a new communicator, in its order.
    struct Members {
        std::vector<int> parent_ranks;
        std::vector<MemberAddress> addresses;
    };

    /// `peers` has each member's rank in the job.
    CommunicatorState(PendingGroup pending, const std::vector<int>& peers, Members members,
                      std::shared_ptr<Budget> budget);

    [[nodiscard]] Channel& channel() noexcept { return group_.channel; }
    [[nodiscard]] const Group& group() const noexcept { return group_; }
    [[nodiscard]] const Exchange& exchange() const noexcept { return exchange_; }
    [[nodiscard]] messages::Messenger& messenger() noexcept { return messenger_; }
    [[nodiscard]] GpuCalls& gpu() noexcept { return gpu_; }
    [[nodiscard]] const std::vector<int>& parent_ranks() const noexcept { return parent_ranks_; }
    [[nodiscard]] std::uint64_t calls() const noexcept { return calls_.value(); }
    [[nodiscard]] bool forked() const noexcept { return fork_guard_.forked(); }

    /// The memory for shuffles, shared by all communicators made from the same first one.
    [[nodiscard]] const std::shared_ptr<Budget>& budget() const noexcept { return budget_; }

    /// With `counts`, these infer the receive blocks, store their element counts there, and return
    /// any memory that they allocated for the blocks.
    std::shared_ptr<void> run(const detail::Arguments& arguments,
                              std::vector<std::size_t>* counts = nullptr);
    std::shared_ptr<void> run_on_gpu(const detail::Arguments& arguments, Stream stream,
                                     std::vector<std::size_t>* counts = nullptr);

    /// False if a rank declined the call.
    bool run(const detail::Arguments& arguments, const detail::Extensions& extensions);

    [[nodiscard]] Request start(const detail::Arguments& arguments,
                                std::shared_ptr<void>* memory = nullptr,
                                const detail::Extensions& extensions = {});

    /// A send or receive. Any threads may call these at once, also during a collective.
    void run(const detail::MessageArguments& arguments);
    void run_on_gpu(const detail::MessageArguments& arguments, Stream stream);
    [[nodiscard]] Request start(const detail::MessageArguments& arguments);

    /// An allgatherv for setting up a shuffle, or for its report.
    [[nodiscard]] std::vector<std::string> swap_blobs(const std::string& mine, Op op = shuffle_op);

    /// Makes a communicator of some of this one's ranks.
    [[nodiscard]] std::shared_ptr<CommunicatorState> derive(PendingGroup pending, Members members);
    [[nodiscard]] std::shared_ptr<CommunicatorState> shrink();

    /// For a catch block: fails the group, and throws its first cause in context. An exception
    /// from the wait hook is passed on instead.
    [[noreturn]] void throw_failure(std::string_view call, std::uint64_t number = 0);

private:
    class Started;

    /// Returns `body(id)`, which is one collective call. Any error in it fails the group.
    template <class Body>
    auto guarded(Op op, const Body& body);

    /// Waits for the started calls, which come first and own the Exchange. Then enters call `id`.
    void enter(CallId id);

    ForkGuard fork_guard_;
    Group group_;
    Exchange exchange_{group_};
    /// Serves every blocking call, so that those allocate nothing.
    Operation operation_{exchange_};
    Queue queue_{exchange_};
    messages::Messenger messenger_{group_};
    std::atomic<bool> in_call_ = false;
    std::atomic<bool> shrunk_ = false;
    Counter calls_;
    std::vector<int> parent_ranks_;
    std::shared_ptr<Budget> budget_;
    GpuCalls gpu_{exchange_};
};

}  // namespace faro
