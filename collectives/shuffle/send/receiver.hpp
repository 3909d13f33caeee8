// The receiving side of a shuffle.
#pragma once

#include "collectives/shuffle/format/protocol.hpp"
#include "collectives/shuffle/store/record_store.hpp"
#include "lib/runtime/channel.hpp"

#include <deque>
#include <set>

namespace faro::shuffle {

/// The receiver grants room to senders, first come, first served, and stores their parcels. The
/// progress thread serves it, and so does every caller that waits. Any thread may call.
class Receiver {
public:
    Receiver(Channel& channel, Account& account, RecordStore& store, Positions owned);

    /// Handles the messages that have arrived, and grants the requests that have room. Returns
    /// whether anything happened. If it throws, the channel has failed.
    bool serve();

    /// This rank's own parcels queue with the others. take_own() is empty until the grant.
    void ask_own(const ParcelHeader& header);
    [[nodiscard]] Block take_own(std::uint32_t slot);
    void accept_own(const ParcelHeader& header, Block block) {
        store_.add(channel_.rank(), header, std::move(block));
    }

    /// Whether every other rank has ended.
    [[nodiscard]] bool complete() const;
    [[nodiscard]] std::set<int> unended() const;

    /// After the channel has failed: frees the open grants, once no peer can write to them.
    void abandon() noexcept;

private:
    using SlotId = std::pair<int, std::uint32_t>;
    struct Grant {
        ParcelHeader header;
        Encoding encoding;
        /// Empty until the request is granted.
        Block block;
        Transfer transfer;
    };

    void enqueue(int rank, const ParcelHeader& header, Encoding encoding = {});
    [[nodiscard]] bool grant_next();
    void accept(int rank, std::uint32_t slot);
    void end(int rank);
    [[noreturn]] void refuse(int rank, std::string_view action) const;

    Channel& channel_;
    Account& account_;
    RecordStore& store_;
    Positions owned_;

    mutable std::mutex mutex_;
    /// By source and writer slot.
    std::map<SlotId, Grant> grants_;
    /// The requests that wait for room, and the reservation for the first of them.
    std::deque<SlotId> queue_;
    std::optional<Reservation> reservation_;
    std::set<int> unended_;
    bool abandoned_ = false;
};

}  // namespace faro::shuffle
