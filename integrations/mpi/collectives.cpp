// The MPI collectives that faro takes over.
#include "integrations/mpi/group.hpp"

#include <fmt/format.h>

namespace faro::dropin {
namespace {

using Listed = ListedBlocks<int, int>;
using LargeListed = ListedBlocks<MPI_Count, MPI_Aint>;

/// A call that never waits never runs the wait hook, yet a program may repeat it until a message
/// has arrived. At this rate, even a probe of a microsecond adds only a nanosecond to each call.
constexpr std::uint64_t calls_per_nudge = 1024;

[[noreturn, gnu::cold]] void refuse_sizes(std::size_t sent, std::size_t received, int blocks) {
    throw MpiError(MPI_ERR_TRUNCATE,
                   fmt::format("the send count and type make blocks of {} bytes, but the receive "
                               "count and type expect {}",
                               sent / blocks, received / blocks));
}

/// faro accepts a receive buffer with room to spare, and would then misplace MPI's blocks.
void expect_same_size(std::size_t sent, std::size_t received, int blocks) {
    if (sent != received) refuse_sizes(sent, received, blocks);
}

/// In place, a rank's contribution is its own block of the receive buffer.
template <class Blocks>
std::span<const std::byte> contribution(Group& group, const EvenBlocks& send, const Blocks& recv) {
    if (send.buffer != MPI_IN_PLACE) return group.send.outgoing(send);
    return group.send.outgoing(EvenBlocks{recv.buffer, recv.type, 1, recv.count(group.rank),
                                          recv.displacement(group.rank)});
}

void allgather(Group& group, const EvenBlocks& send, const EvenBlocks& recv) {
    const auto incoming = group.recv.incoming(recv);
    const auto outgoing = contribution(group, send, recv);
    expect_same_size(outgoing.size() * group.size, incoming.size(), group.size);
    group.comm.allgather(outgoing, incoming);
    group.recv.deliver(recv);
}

template <class Blocks>
void allgatherv(Group& group, const EvenBlocks& send, const Blocks& recv) {
    const auto incoming = group.recv.incoming(recv);
    group.comm.allgatherv(contribution(group, send, recv), incoming, group.recv.layout());
    group.recv.deliver(recv);
}

template <class Blocks>
std::span<const std::byte> blocks_to_send(Group& group, const Blocks& send, const Blocks& recv) {
    if (send.buffer == MPI_IN_PLACE) [[unlikely]]
        return group.send.outgoing_copy(recv);
    return group.send.outgoing(send);
}

void alltoall(Group& group, const EvenBlocks& send, const EvenBlocks& recv) {
    const auto incoming = group.recv.incoming(recv);
    const auto outgoing = blocks_to_send(group, send, recv);
    expect_same_size(outgoing.size(), incoming.size(), group.size);
    group.comm.alltoall(outgoing, incoming);
    group.recv.deliver(recv);
}

template <class Blocks>
void alltoallv(Group& group, const Blocks& send, const Blocks& recv) {
    const auto incoming = group.recv.incoming(recv);
    const auto outgoing = blocks_to_send(group, send, recv);
    group.comm.alltoallv(outgoing, group.send.layout(), incoming, group.recv.layout());
    group.recv.deliver(recv);
}

/// Passes the exception being handled to the other ranks, who would otherwise wait for this one.
[[gnu::cold]] int fail(const char* call, Group* group, const std::exception& error) noexcept {
    const int code = current_error_code();
    const auto text = fmt::format("{}: {}", call, error.what());
    // Before the others hear of it, since their handlers may end the job.
    report(Level::error, text);
    if (group != nullptr) {
        try {
            group->comm.abort(text);
        } catch (const Error&) {
            // A forked child cannot reach the others, who do not wait for it.
        }
        group->send.trim();
        group->recv.trim();
    }
    return code;
}

template <class OnFaro, class OnMpi>
int serve(const char* call, MPI_Comm comm, const OnFaro& on_faro, const OnMpi& on_mpi) {
    Group* group = nullptr;
    int code = MPI_SUCCESS;
    try {
        group = Group::of(comm);
        if (group != nullptr) [[likely]] {
            if (++group->calls % calls_per_nudge == 0) [[unlikely]]
                Job::running()->nudge_mpi();
            on_faro(*group);
            group->send.trim();
            group->recv.trim();
            return MPI_SUCCESS;
        }
    } catch (const std::exception& error) {
        code = fail(call, group, error);
    }
    // Outside the try block: a program's error handler may throw, or jump away.
    if (code != MPI_SUCCESS) {
        PMPI_Comm_call_errhandler(comm, code);
        return code;
    }
    Job::calls_left_to_mpi.fetch_add(1, std::memory_order_relaxed);
    return on_mpi();
}

}  // namespace

extern "C" {

FARO_API int MPI_Allgather(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                           int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Allgather", comm,
        [&](Group& group) {
            allgather(group, {sendbuf, sendtype, 1, sendcount},
                      {recvbuf, recvtype, group.size, recvcount});
        },
        [&] {
            return PMPI_Allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
        });
}

FARO_API int MPI_Allgatherv(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                            void* recvbuf, const int recvcounts[], const int displs[],
                            MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Allgatherv", comm,
        [&](Group& group) {
            allgatherv<Listed>(group, {sendbuf, sendtype, 1, sendcount},
                               {recvbuf, recvtype, group.size, recvcounts, displs});
        },
        [&] {
            return PMPI_Allgatherv(sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs,
                                   recvtype, comm);
        });
}

FARO_API int MPI_Alltoall(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                          int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Alltoall", comm,
        [&](Group& group) {
            alltoall(group, {sendbuf, sendtype, group.size, sendcount},
                     {recvbuf, recvtype, group.size, recvcount});
        },
        [&] {
            return PMPI_Alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
        });
}

FARO_API int MPI_Alltoallv(const void* sendbuf, const int sendcounts[], const int sdispls[],
                           MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                           const int rdispls[], MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Alltoallv", comm,
        [&](Group& group) {
            alltoallv<Listed>(group, {sendbuf, sendtype, group.size, sendcounts, sdispls},
                              {recvbuf, recvtype, group.size, recvcounts, rdispls});
        },
        [&] {
            return PMPI_Alltoallv(sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts,
                                  rdispls, recvtype, comm);
        });
}

// One rank may call these where another calls the forms above.
#if MPI_VERSION >= 4

FARO_API int MPI_Allgather_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                             void* recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                             MPI_Comm comm) {
    return serve(
        "MPI_Allgather_c", comm,
        [&](Group& group) {
            allgather(group, {sendbuf, sendtype, 1, sendcount},
                      {recvbuf, recvtype, group.size, recvcount});
        },
        [&] {
            return PMPI_Allgather_c(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                    comm);
        });
}

FARO_API int MPI_Allgatherv_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                              void* recvbuf, const MPI_Count recvcounts[], const MPI_Aint displs[],
                              MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Allgatherv_c", comm,
        [&](Group& group) {
            allgatherv<LargeListed>(group, {sendbuf, sendtype, 1, sendcount},
                                    {recvbuf, recvtype, group.size, recvcounts, displs});
        },
        [&] {
            return PMPI_Allgatherv_c(sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs,
                                     recvtype, comm);
        });
}

FARO_API int MPI_Alltoall_c(const void* sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                            void* recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                            MPI_Comm comm) {
    return serve(
        "MPI_Alltoall_c", comm,
        [&](Group& group) {
            alltoall(group, {sendbuf, sendtype, group.size, sendcount},
                     {recvbuf, recvtype, group.size, recvcount});
        },
        [&] {
            return PMPI_Alltoall_c(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                   comm);
        });
}

FARO_API int MPI_Alltoallv_c(const void* sendbuf, const MPI_Count sendcounts[],
                             const MPI_Aint sdispls[], MPI_Datatype sendtype, void* recvbuf,
                             const MPI_Count recvcounts[], const MPI_Aint rdispls[],
                             MPI_Datatype recvtype, MPI_Comm comm) {
    return serve(
        "MPI_Alltoallv_c", comm,
        [&](Group& group) {
            alltoallv<LargeListed>(group, {sendbuf, sendtype, group.size, sendcounts, sdispls},
                                   {recvbuf, recvtype, group.size, recvcounts, rdispls});
        },
        [&] {
            return PMPI_Alltoallv_c(sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts,
                                    rdispls, recvtype, comm);
        });
}

#endif
}

}  // namespace faro::dropin
