// Unix sockets between two processes of one user, which can pass a descriptor. No call blocks.
#pragma once

#include "lib/base/descriptor.hpp"
#include "lib/net/secret.hpp"

#include <sys/types.h>

#include <optional>

namespace faro {

/// Listens at, or connects to, a name that leaves no file behind and that only this network
/// namespace sees. Empty, with errno set, if that fails. Throws if descriptors have run out.
/// EAGAIN means that the listener's queue, which net.core.somaxconn bounds, is full for now.
[[nodiscard]] Descriptor try_listen_ipc(const Secret& name);
[[nodiscard]] Descriptor try_connect_ipc(const Secret& name);

/// The process at the other end, unless it belongs to another user. 0 if our PID namespace does not
/// show it.
[[nodiscard]] std::optional<pid_t> process_of_same_user(const Descriptor& socket);

/// The longest message that can go with a descriptor.
inline constexpr std::size_t longest_descriptor_message = 32;

/// False, with errno set, if the descriptor was not sent. With no `text`, one byte goes with it.
[[nodiscard]] bool try_send_descriptor(const Descriptor& socket, int descriptor,
                                       ByteView text = {});

/// Empty, with errno set, if none is there: ECONNRESET, or EMFILE if we had no room for it.
/// On success, it also takes the `message_bytes` that came with the descriptor.
[[nodiscard]] Descriptor try_receive_descriptor(const Descriptor& socket,
                                                std::size_t message_bytes = 1);

}  // namespace faro
