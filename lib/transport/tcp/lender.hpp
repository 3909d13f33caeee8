// Sending without a copy, by lending the kernel the pages that hold the bytes.
#pragma once

#include "lib/base/descriptor.hpp"
#include "lib/base/wire.hpp"

namespace faro::tcp {

/// Splices memory into sockets through one pipe, which is empty between calls. The kernel reads
/// lent pages at any time until the peer has received them, so the peer sees later writes too.
/// Unmapping them is safe.
class Lender {
public:
    /// Whether the copy that a loan saves outweighs the round trip that it costs, and loans work.
    [[nodiscard]] bool pays(const Descriptor& socket, std::size_t bytes);

    /// As send_some(), once pays() has been true. Copies memory that cannot be lent.
    [[nodiscard]] std::size_t send(const Descriptor& socket, ByteView bytes);

private:
    [[nodiscard]] bool open();
    void discard(std::size_t count);

    Descriptor pipe_out_;
    Descriptor pipe_in_;
    Descriptor null_;
    bool refused_ = false;
};

}  // namespace faro::tcp
