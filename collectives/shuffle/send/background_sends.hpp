// Sends that go on after their caller has returned.
#pragma once

#include "collectives/shuffle/send/send_op.hpp"

#include <list>

namespace faro::shuffle {

/// A queue of sends that own their memory. Those of one writer slot run one after another. The
/// progress thread advances them, and so does a caller that waits for one. Any thread may call.
class BackgroundSends {
public:
    struct Send {
        /// The staging buffer, and the compressed parcels. Either may be empty.
        Block staging;
        Block compressed;
        std::vector<PendingParcel> parcels;
        LinkMeter* meter = nullptr;
    };

    BackgroundSends(Channel& channel, Receiver& receiver) noexcept
        : channel_(channel), receiver_(receiver) {}

    void add(Send send);
    /// Done if no send is left.
    [[nodiscard]] Progress advance();
    /// Returns once the writer slot has no more than `most` sends here.
    void wait(std::uint32_t slot, std::size_t most);

    void add_awaited(std::set<int>& ranks);
    /// Whether a parcel has been granted room, and has not been sent completely.
    [[nodiscard]] bool has_transfers() const noexcept;
    void clear() noexcept;

private:
    struct Entry {
        Send send;
        /// Empty until the writer slot's earlier sends are done.
        std::optional<SendOp> op;

        [[nodiscard]] std::uint32_t slot() const noexcept { return send.parcels[0].header.slot; }
    };

    [[nodiscard]] std::size_t count(std::uint32_t slot) const;

    Channel& channel_;
    Receiver& receiver_;
    mutable std::mutex mutex_;
    std::list<Entry> entries_;
};

}  // namespace faro::shuffle
