// The CPU's part in a call on GPU memory.
#pragma once

#include "collectives/operation.hpp"
#include "lib/device/device.hpp"

#include <future>

namespace faro {

/// Gives the name of a GPU call, for warnings and errors.
using CallName = std::function<std::string()>;

/// The exchanges of host memory that serve a GPU call. Warnings about them name the GPU call.
class HostSide {
public:
    explicit HostSide(Exchange& exchange)
        : channel_(exchange.group().channel),
          operation_(exchange),
          sent_(channel_.size()),
          received_(sent_.size()),
          sizes_(sent_.size()) {}

    /// The metadata exchange, which NCCL lacks. Throws unless every rank is in the same call on GPU
    /// memory. Returns the size of each rank's block for this rank.
    std::span<const std::size_t> exchange_metadata(const Plan& plan, CallId id);

    /// These may be called after the metadata exchange.
    void run(const detail::Arguments& arguments, bool infer = false);
    void run(const Plan& plan);
    [[nodiscard]] std::vector<std::string> allgather(const std::string& mine);

    [[nodiscard]] CallName name() const {
        return [this] { return id_.name(); };
    }
    [[nodiscard]] Channel& channel() const noexcept { return channel_; }

private:
    struct CallHeader {
        shm::CallSignature call;
        std::size_t bytes;
    };

    Channel& channel_;
    Operation operation_;
    CallId id_;
    std::vector<CallHeader> sent_;
    std::vector<CallHeader> received_;
    std::vector<std::size_t> sizes_;
};

/// The pause between two polls of CUDA or NCCL.
void back_off(Duration waited);

/// Waits for CUDA or NCCL, which cannot ring the rank's doorbell. Like any wait it runs the hook,
/// and throws when the channel fails or FARO_TIMEOUT runs out.
void poll_until(Channel& channel, const CallName& name, const std::function<bool()>& done);

/// For clean-up, where an error means that the GPU has failed or that CUDA has shut down.
void ignoring_errors(const std::function<void()>& step) noexcept;

/// True if `done` returned true, or threw, within `timeout`.
bool poll_for(Duration timeout, const std::function<bool()>& done) noexcept;

/// How long a failing call, or a destructor, waits for CUDA and NCCL to stop.
[[nodiscard]] Duration teardown_timeout(const Channel& channel) noexcept;

/// After a failure: waits, for teardown_timeout() at most, until nothing on `stream` can write.
void drain(Channel& channel, Device& device, Stream stream) noexcept;

/// Runs and destroys `body` on a detached thread, because it may block for ever.
[[nodiscard]] std::shared_future<void> in_background(std::function<void()> body);

}  // namespace faro
