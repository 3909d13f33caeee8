// The receiving side of a shuffle.
#pragma once

#include "collectives/shuffle/protocol.hpp"
#include "collectives/shuffle/store.hpp"
#include "lib/runtime/channel.hpp"

namespace faro::shuffle {

/// Grants room to senders, first come, first served, and puts what they send in the store. The
/// worker thread serves it, and so does every caller that waits. Any thread may call.
class Inbox {
public:
    Inbox(Channel& channel, Account& account, Store& store, Positions owned);

    /// Answers the notes that have arrived, and says whether there were any. If it throws, the
    /// channel has failed.
    bool serve();

    /// Room for a parcel. Every sender's comes from here, this rank's own included.
    [[nodiscard]] Block make_room(const Shape& shape);
    void accept_own(const Shape& shape, Block block);

    /// Whether every other rank has ended.
    [[nodiscard]] bool complete() const;
    [[nodiscard]] std::vector<int> unended() const;

    /// After the channel has failed: lets go of open grants, once nothing can write to them.
    void abandon() noexcept;

private:
    struct Grant {
        Shape shape;
        Block block;
        Transfer transfer;
    };

    void grant(int rank, const Shape& shape);
    void accept(int rank, std::uint32_t lane);
    void end(int rank);
    [[noreturn]] void refuse(int rank, std::string_view deed) const;

    Channel& channel_;
    Account& account_;
    Store& store_;
    Positions owned_;

    mutable std::mutex mutex_;
    /// By source and lane.
    std::map<std::pair<int, std::uint32_t>, Grant> grants_;
    std::vector<bool> ended_;
    int open_senders_;
    bool abandoned_ = false;
};

}  // namespace faro::shuffle
