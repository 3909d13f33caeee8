#include "lib/net/ipc_socket.hpp"

#include "lib/base/limits.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace faro {
namespace {

/// Calls bind or connect with a name in the abstract namespace, which leaves no file behind.
template <class Call>
bool with_address(Call call, const Descriptor& socket, const Secret& name) {
    const auto text = "faro-" + to_hex(std::span(name).first(16));
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    text.copy(address.sun_path + 1, text.size());
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

Descriptor open_socket() {
    return Descriptor::open("open a Unix socket", [] {
        return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    });
}

/// A few bytes, with room for a descriptor.
struct DescriptorMessage {
    std::array<std::byte, longest_descriptor_message> bytes{};
    iovec data{bytes.data(), 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

}  // namespace

Descriptor try_listen_ipc(const Secret& name) {
    auto socket = open_socket();
    if (!with_address(bind, socket, name) || listen(socket.get(), INT32_MAX) != 0) return {};
    return socket;
}

Descriptor try_connect_ipc(const Secret& name) {
    auto socket = open_socket();
    return with_address(connect, socket, name) ? std::move(socket) : Descriptor();
}

std::optional<pid_t> process_of_same_user(const Descriptor& socket) {
    ucred owner{};
    socklen_t length = sizeof owner;
    const bool known = getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &owner, &length) == 0;
    return known && owner.uid == geteuid() ? std::optional(owner.pid) : std::nullopt;
}

bool try_send_descriptor(const Descriptor& socket, int descriptor, ByteView text) {
    DescriptorMessage message;
    std::ranges::copy(text, message.bytes.begin());
    message.data.iov_len = std::max<std::size_t>(text.size(), 1);
    auto* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    while (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) <= 0) {
        if (errno != ETOOMANYREFS) return false;
        // The descriptors that all of this user's processes have in flight count against our limit.
        errno = EMFILE;
        if (!raise_descriptor_limit()) return false;
    }
    return true;
}

Descriptor try_receive_descriptor(const Descriptor& socket, std::size_t message_bytes) {
    return Descriptor::try_open([&] {
        DescriptorMessage message;
        int received = -1;
        // Peeking leaves the descriptor in the socket, in case this must be repeated.
        if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC | MSG_PEEK) != 1) {
            errno = ECONNRESET;
        } else if (const auto* rights = CMSG_FIRSTHDR(&message.header)) {
            std::memcpy(&received, CMSG_DATA(rights), sizeof received);
            recv(socket.get(), message.bytes.data(), message_bytes, 0);
        } else {
            errno = EMFILE;  // The kernel drops a descriptor that it has no number for.
        }
        return received;
    });
}

}  // namespace faro
