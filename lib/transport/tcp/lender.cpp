#include "lib/transport/tcp/lender.hpp"

#include <faro/arguments.hpp>

#include "lib/base/socket.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace faro::tcp {
namespace {

/// Between veth hosts, a loan breaks even with a copy at about this size.
constexpr std::size_t smallest_loan = 128 * KiB;

/// On a longer path, a loan must be this large for each microsecond of the round trip. Then the
/// extra trip adds under a tenth to the time on a 10 Gbit/s link, where the copy is not the limit.
constexpr std::size_t loan_per_microsecond = 16 * KiB;

/// All of a user's pipes share 64 MiB by default, and a host may have hundreds of ranks.
constexpr int pipe_size = 256 * KiB;

/// Stands in for MSG_NOSIGNAL, which splice() lacks.
class QuietPipe {
public:
    QuietPipe() {
        sigemptyset(&pipe_);
        sigaddset(&pipe_, SIGPIPE);
        pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
        sigset_t pending{};
        if (sigismember(&before_, SIGPIPE) == 1) sigpending(&pending);
        was_pending_ = sigismember(&pending, SIGPIPE) == 1;
    }
    QuietPipe(const QuietPipe&) = delete;
    QuietPipe& operator=(const QuietPipe&) = delete;
    ~QuietPipe() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

    void swallow() const {
        const timespec no_wait{};
        if (!was_pending_) sigtimedwait(&pipe_, nullptr, &no_wait);
    }

private:
    sigset_t pipe_{};
    sigset_t before_{};
    bool was_pending_ = false;
};

}  // namespace

bool Lender::pays(const Descriptor& socket, std::size_t bytes) {
    if (bytes < smallest_loan || refused_) return false;
    tcp_info info{};
    socklen_t length = sizeof info;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
    if (bytes / loan_per_microsecond < info.tcpi_min_rtt) return false;
    refused_ = !pipe_in_ && !open();
    return !refused_;
}

bool Lender::open() {
    std::array<int, 2> ends{};
    auto null = Descriptor::try_open([] { return ::open("/dev/null", O_WRONLY | O_CLOEXEC); });
    auto out = Descriptor::try_open(
        [&] { return pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? ends[0] : -1; });
    if (!out) return false;
    auto in = Descriptor::try_open([&] { return ends[1]; });
    if (!null || fcntl(in.get(), F_SETPIPE_SZ, pipe_size) < 0) return false;

    // Sandboxes forbid one call or the other.
    const auto probe = to_iovec(bytes_of(pipe_size));
    if (vmsplice(in.get(), &probe, 1, SPLICE_F_NONBLOCK) != sizeof pipe_size ||
        splice(out.get(), nullptr, null.get(), nullptr, sizeof pipe_size, 0) != sizeof pipe_size) {
        return false;
    }
    pipe_out_ = std::move(out);
    pipe_in_ = std::move(in);
    null_ = std::move(null);
    return true;
}

std::size_t Lender::send(const Descriptor& socket, ByteView bytes) {
    const QuietPipe quiet;
    std::size_t sent = 0;
    while (sent < bytes.size()) {
        const auto rest = to_iovec(bytes.subspan(sent));
        const auto lent = refused_ ? -1 : vmsplice(pipe_in_.get(), &rest, 1, SPLICE_F_NONBLOCK);
        if (lent <= 0) return sent + send_some(socket, bytes.subspan(sent));
        const unsigned more = static_cast<std::size_t>(lent) < rest.iov_len ? SPLICE_F_MORE : 0;
        const auto taken = std::max<ssize_t>(
            splice(pipe_out_.get(), nullptr, socket.get(), nullptr, lent, SPLICE_F_NONBLOCK | more),
            0);
        sent += taken;
        if (taken < lent) {
            quiet.swallow();
            discard(lent - taken);
            break;
        }
    }
    return sent;
}

void Lender::discard(std::size_t count) {
    const auto gone =
        splice(pipe_out_.get(), nullptr, null_.get(), nullptr, count, SPLICE_F_NONBLOCK);
    // What stayed in the pipe would go to the next peer, so the pipe is never used again.
    if (gone != static_cast<ssize_t>(count)) refused_ = true;
}

}  // namespace faro::tcp
