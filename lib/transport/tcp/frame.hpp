// The unit of a TCP connection's stream.
#pragma once

#include "lib/transport/transport.hpp"

namespace faro::tcp {

/// A transfer travels in pieces of at most this size. It bounds how long a message waits to
/// overtake, what cancel() copies, and the work of one system call.
inline constexpr std::size_t longest_piece = 1 * MiB;

/// Comes before `length` bytes of body.
struct FrameHeader {
    enum class Kind : std::uint32_t {
        /// A whole message, of at most longest_message bytes.
        message,
        /// Begins a transfer of `total` bytes. One that is still unfinished was cancelled.
        first_piece,
        next_piece,
        /// As first_piece, for a transfer sent from lent pages (lender.hpp). Its bytes are right
        /// only if its owner left them alone until they arrived. So the receiver answers the last
        /// piece with a receipt, and the sender answers that with a seal, or a recall if the
        /// transfer was cancelled meanwhile. These three have no body, and go in order of the
        /// loans.
        first_lent_piece,
        receipt,
        seal,
        recall,
        /// The sender closes in good order.
        farewell,
    };

    Kind kind = Kind::message;
    std::uint32_t length = 0;
    std::uint64_t total = 0;
    Tag tag{};
};
static_assert(sizeof(FrameHeader) == 32);

}  // namespace faro::tcp
