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

    /// This rank's own parcels queue with the others.
    void ask_own(const ParcelHeader& header, ShuffleMessage::Step ask);
    /// Nothing until the answer. Then the place to fill, or null if GPU memory was declined.
    [[nodiscard]] std::optional<std::shared_ptr<std::byte>> own_room(std::uint32_t slot);
    void accept_own(std::uint32_t slot, ByteView host_part = {});

    /// Whether every other rank has ended.
    [[nodiscard]] bool complete() const;
    [[nodiscard]] std::set<int> unended() const;

    /// After the channel has failed: frees the open grants, once no peer can write to them.
    void abandon() noexcept;

private:
    using SlotId = std::pair<int, std::uint32_t>;
    using Step = ShuffleMessage::Step;
    struct Grant {
        Step ask = Step::ask;
        ParcelHeader header;
        Encoding encoding;
        bool answered = false;
        /// Whether the parcel still waits for an answer from the GPU's budget.
        bool wants_gpu = false;
        Block on_gpu;
        /// All of the parcel, or its host part if it comes directly.
        Block block;
        Transfer transfer;

        [[nodiscard]] bool is_direct() const noexcept {
            return ask == Step::ask_direct || ask == Step::ask_probe;
        }
        /// Where the sender writes.
        [[nodiscard]] const Block& target() const noexcept { return is_direct() ? on_gpu : block; }
    };
    using Grants = std::map<SlotId, Grant>;

    void enqueue(int rank, const ShuffleMessage& ask);
    [[nodiscard]] bool grant_next();
    [[nodiscard]] Block reserve(Account& account, std::size_t bytes, Pinning pinning);
    [[nodiscard]] bool reserve_on_gpu(int rank, Grant& grant);
    void answer(int rank, Grant& grant);
    void answer_direct(int rank, Grant& grant);
    [[nodiscard]] Grants::iterator find_granted(int rank, std::uint32_t slot);
    void accept(int rank, std::uint32_t slot, ByteView host_part);
    void accept_direct(int rank, Grant& grant, ByteView host_part);
    void end(int rank);
    [[noreturn]] void refuse(int rank, std::string_view action) const;

    Channel& channel_;
    Account& account_;
    RecordStore& store_;
    Positions owned_;

    mutable std::mutex mutex_;
    /// By source and writer slot.
    Grants grants_;
    /// The requests that wait for room, and the reservation for the first of them.
    std::deque<SlotId> queue_;
    std::optional<Reservation> reservation_;
    std::set<int> unended_;
    bool abandoned_ = false;
};

}  // namespace faro::shuffle
