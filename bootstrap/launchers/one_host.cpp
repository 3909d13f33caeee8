// Start-up of a job that is all on one host, which needs nothing of its launcher but a name.
//
// Rank 0 hands its invitation to processes of the same user, at an abstract Unix socket. That
// leaves the launcher's connection untouched for MPI, and nothing behind when a rank is killed.
#include "bootstrap/launchers/conversation.hpp"
#include "bootstrap/launchers/launcher.hpp"
#include "lib/base/secret.hpp"
#include "lib/base/socket.hpp"

#include <sys/un.h>
#include <unistd.h>

namespace faro {
namespace {

class MeetingPoint {
public:
    explicit MeetingPoint(std::string_view job) {
        const auto name = fmt::format("faro-{}-{}", geteuid(), to_hex(sign({}, as_bytes(job))));
        address_.sun_family = AF_UNIX;
        // The leading zero byte makes the name abstract.
        name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
    }

    [[nodiscard]] Descriptor open() const {
        auto socket = new_socket();
        if (bind(socket.get(), address(), sizeof address_) == 0 &&
            listen(socket.get(), INT32_MAX) == 0) {
            return socket;
        }
        if (errno != EADDRINUSE) fail_system("listen for this host's ranks");
        blame(0, ErrorCode::mismatch,
              "another process is starting up as rank 0 of this job; one process of each rank may "
              "call from_environment at a time");
    }

    /// Empty until rank 0 is there.
    [[nodiscard]] Descriptor try_reach() const {
        auto socket = new_socket();
        return connect(socket.get(), address(), sizeof address_) == 0 ? std::move(socket)
                                                                      : Descriptor{};
    }

private:
    static Descriptor new_socket() {
        return Descriptor::open("open a Unix socket", [] {
            return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        });
    }
    [[nodiscard]] const sockaddr* address() const {
        return reinterpret_cast<const sockaddr*>(&address_);
    }

    sockaddr_un address_{};
};

bool same_user(const Descriptor& socket) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

std::string fetch_invitation(const MeetingPoint& point, LauncherPatience& patience) {
    patience.expect("rank 0 to call from_environment", 0);
    for (Duration pause = 1ms;; pause = std::min<Duration>(pause + 1ms, 50ms)) {
        if (const auto socket = point.try_reach(); socket && same_user(socket)) {
            const Error lost(ErrorCode::peer_lost, "rank 0 died or gave up during start-up", 0);
            return Conversation(socket, lost, patience).receive_line();
        }
        patience.sleep(pause);
    }
}

}  // namespace

std::unique_ptr<Bootstrap> join_on_this_host(Seat seat, std::string_view job, Settings& settings) {
    seat.one_host = true;
    const MeetingPoint point(job);
    if (seat.rank != 0) {
        LauncherPatience patience(settings, seat.rank);
        const auto fetch = [&](const std::string&) { return fetch_invitation(point, patience); };
        return join_by_invitation(seat, {fetch}, settings);
    }
    const auto listener = point.open();
    std::string line;
    const auto keep = [&](const std::string& invitation) { return line = invitation + '\n'; };
    const auto hand_out = [&] {
        // Bounded, so that a flood of callers cannot keep rank 0 from its deadline.
        for (int served = 0; served < seat.size; ++served) {
            const auto caller = try_accept(listener);
            if (!caller) return;
            if (same_user(caller)) send_some(caller, as_bytes(line));
        }
    };
    return join_by_invitation(seat, {.broadcast = keep, .repeat = hand_out}, settings);
}

}  // namespace faro
