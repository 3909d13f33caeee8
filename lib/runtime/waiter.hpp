// Waiting for other ranks, so that every wait ends in a result or an error.
#pragma once

#include "lib/runtime/channel.hpp"

namespace faro {

/// One wait, on a caller's thread, which holds no lock.
class Waiter {
public:
    Waiter(Channel& channel, Waitable& work) noexcept : channel_(channel), work_(work) {}

    /// Spins, yields, then sleeps, until the work is done. Runs the wait hook, warns of late ranks
    /// and enforces FARO_TIMEOUT. Whatever it throws, the channel has failed: an Error is the
    /// channel's failure(), and anything else came from the hook.
    ///
    /// Messages, transfers and failures wake it. A thread that changes what advance() would find
    /// by other means calls Runtime::wake().
    void wait();

    /// One step of wait(). Keep the Waiter between steps, since it holds the wait's clocks.
    [[nodiscard]] bool test();

private:
    Channel& channel_;
    Waitable& work_;
};

}  // namespace faro
