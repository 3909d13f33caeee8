// Preloaded into a rank: flips one bit in bulk data that comes from a socket.
#include <faro/export.h>

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" FARO_API ssize_t recvmsg(int fd, msghdr* message, int flags) {
    const auto count = syscall(SYS_recvmsg, fd, message, flags);
    // Only a transfer's own memory is this large. Headers go to a smaller buffer.
    const iovec first = message->msg_iov[0];
    if (count > 0 && first.iov_len > 200'000) *static_cast<char*>(first.iov_base) ^= 1;
    return count;
}
