// What waits to leave for one peer, and in which order.
#pragma once

#include "lib/transport/tcp/frame.hpp"

#include <sys/uio.h>

#include <array>
#include <deque>

namespace faro::tcp {

/// Transfers leave one after another, straight from their owner's memory. Queued frames leave
/// before the next piece of one.
class Outbox {
public:
    using Parts = std::array<iovec, 8>;

    [[nodiscard]] bool empty() const noexcept { return queued_.empty() && transfers_.empty(); }

    /// Copies a frame, but for its first `sent` bytes.
    void queue(const FrameHeader& header, ByteView body, std::size_t sent = 0);
    void add(Transfer& transfer, bool lend) { transfers_.push_back({&transfer, lend}); }

    /// The peer has received the oldest loan. False if there is none.
    [[nodiscard]] bool settle_loan();

    /// Lets go of `transfer`, if it is here.
    void forget(Transfer& transfer);
    void fail_transfers() noexcept;

    /// Fails the transfers, and queues the last frame.
    void say_farewell();

    /// The next bytes of the stream: those to copy, then those to lend.
    struct Next {
        std::span<const iovec> copied;
        ByteView lent{};
    };
    /// Tell advance() how many left, before any other call.
    [[nodiscard]] Next gather(Parts& parts);
    void advance(std::size_t count);

private:
    struct Outgoing {
        Transfer* transfer;
        bool lend;
    };

    [[nodiscard]] ByteView piece_body() const;
    [[nodiscard]] bool on_last_piece() const {
        return piece_offset_ + piece_.length == piece_.total;
    }

    std::deque<Bytes> queued_;
    /// Of the first of them.
    std::size_t queued_sent_ = 0;

    std::deque<Outgoing> transfers_;
    /// The first transfer's current piece: its header, where its body begins, and how much of the
    /// two has left.
    FrameHeader piece_;
    std::size_t piece_offset_ = 0;
    std::size_t piece_sent_ = 0;

    /// Loans that have left, and await their receipt. Null once cancelled.
    std::deque<Transfer*> loans_;
};

}  // namespace faro::tcp
