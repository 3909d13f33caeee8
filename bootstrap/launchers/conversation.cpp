#include "bootstrap/launchers/conversation.hpp"

#include "lib/base/socket.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {

LauncherPatience::LauncherPatience(const Settings& settings, int rank)
    : sleeper_(settings.on_wait),
      log_(settings.log, rank),
      limit_(settings.init_timeout),
      deadline_(Clock::now() + limit_),
      warning_due_(Clock::now() + settings.late_warning) {}

void LauncherPatience::await(const Descriptor& socket, short events) {
    while (!poll_until(socket.get(), events, deadline_)) {
    }
}

void LauncherPatience::sleep(Duration pause) {
    const auto until = Clock::now() + pause;
    while (Clock::now() < until) static_cast<void>(poll_until(-1, 0, until));
}

bool LauncherPatience::poll_until(int descriptor, short events, Instant until) {
    const auto now = Clock::now();
    if (now >= deadline_) {
        throw Error(ErrorCode::timeout,
                    fmt::format("start-up timed out after {}, waiting for {}",
                                format_duration(limit_), what_),
                    peer_);
    }
    if (now >= warning_due_) {
        log_.warn("start-up is still waiting for {}", what_);
        warning_due_ = Instant::max();
    }
    return sleeper_.wait(descriptor, events, std::min({until, deadline_, warning_due_}));
}

void Conversation::send(std::string_view bytes) {
    while (!bytes.empty()) {
        patience_.await(socket_, POLLOUT);
        const auto count = send_some(socket_, as_bytes(bytes));
        if (count == 0 && errno != EINTR && errno != EAGAIN) throw Error(lost_);
        bytes.remove_prefix(count);
    }
}

std::string Conversation::receive(std::size_t count) {
    std::string bytes(count, '\0');
    for (auto room = std::as_writable_bytes(std::span(bytes)); !room.empty();) {
        patience_.await(socket_, POLLIN);
        const auto received = receive_some(socket_, room);
        if (!received) throw Error(lost_);
        room = room.subspan(*received);
    }
    return bytes;
}

std::string Conversation::receive_line() {
    constexpr std::size_t longest_line = 4096;
    std::string line;
    while (!line.ends_with('\n')) {
        if (line.size() == longest_line) {
            fail(ErrorCode::system, "the launcher sent a line of over {} bytes", longest_line);
        }
        line += receive(1);
    }
    line.pop_back();
    return line;
}

}  // namespace faro
