// Blocking exchanges with a launcher, bounded by FARO_INIT_TIMEOUT.
#pragma once

#include "bootstrap/sleeper.hpp"
#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/settings.hpp"

namespace faro {

/// The time that one start-up may spend on its launcher. Its waits run the caller's hook, and throw
/// `timeout` once that time is spent.
class LauncherPatience {
public:
    LauncherPatience(const Settings& settings, int rank);

    /// What is awaited, for the warning and the error: "waiting for <what>".
    void expect(std::string what, std::optional<int> peer = std::nullopt) {
        what_ = std::move(what);
        peer_ = peer;
    }

    void await(const Descriptor& socket, short events);
    void sleep(Duration pause);

private:
    [[nodiscard]] bool poll_until(int descriptor, short events, Instant until);

    Sleeper sleeper_;
    Log log_;
    Duration limit_;
    Instant deadline_;
    Instant warning_due_;
    std::string what_ = "the launcher";
    std::optional<int> peer_;
};

/// Never reads past what was asked for, because MPI may use the socket next.
class Conversation {
public:
    /// `lost` is thrown if the other end hangs up.
    Conversation(const Descriptor& socket, Error lost, LauncherPatience& patience)
        : socket_(socket), lost_(std::move(lost)), patience_(patience) {}

    void send(std::string_view bytes);
    [[nodiscard]] std::string receive(std::size_t count);

    /// Without its newline.
    [[nodiscard]] std::string receive_line();

private:
    const Descriptor& socket_;
    Error lost_;
    LauncherPatience& patience_;
};

}  // namespace faro
