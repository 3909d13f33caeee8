// A group of ranks, and the collectives they call together.
#pragma once

#include <faro/export.h>
#include <faro/arguments.hpp>
#include <faro/buffer.hpp>
#include <faro/erasure.hpp>
#include <faro/options.hpp>
#include <faro/request.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace faro {

/// A kind of memory, for Communicator::spill().
enum class Memory : std::uint8_t {
    host,   ///< Host memory.
    device  ///< GPU memory.
};

/// One rank's handle on a group. Every rank calls the same collectives in the same order. Buffers
/// are contiguous ranges of a trivially copyable type, or single numbers. A receive buffer may be
/// longer than its blocks need. Counts and offsets are in elements, and are written as one of:
///
///     counts               any contiguous range of integers, or a braced list such as {2, 0, 1}
///     {counts, offsets}    two such ranges, or a Layout
///     Inferred{counts}     for receive counts that this rank does not know
///
/// In a small reduce, gather or scatter, a rank that has its result may return before the others
/// have called. If the ranks' calls then differ, the error comes a bounded number of calls later.
///
/// Any thread may call, but two collectives at once on one communicator are an error. A failed
/// collective throws faro::Error, and from then on so does every collective on every rank, with
/// the first cause. shrink() gives the survivors a new communicator.
class Communicator {
    using Collective = detail::Collective;
    using Division = detail::Division;

public:
    /// Gives this rank's blob to all ranks and returns every rank's, in rank order. Blobs are
    /// binary and differ in length.
    using Allgather = std::function<std::vector<std::string>(const std::string& mine)>;

    /// Joins the job that a launcher or FARO_STORE describes. Without either, there is one rank.
    FARO_API static Communicator from_environment(const Options& options = {});

    /// Joins through the store at `address` ("host:port"), which rank 0 serves.
    FARO_API static Communicator from_store(std::string_view address, int rank, int size,
                                            const Options& options = {});

    /// Joins through an engine's own allgather, which is called a few times before this returns.
    FARO_API static Communicator from_allgather(int rank, int size, const Allgather& allgather,
                                                const Options& options = {});

    /// `size` ranks in this process, one for each thread that will call.
    FARO_API static std::vector<Communicator> for_threads(int size, const Options& options = {});

    /// Takes over the rank of `other`.
    FARO_API Communicator(Communicator&& other) noexcept;
    FARO_API Communicator& operator=(Communicator&& other) noexcept;

    /// Leaves the group. Other ranks get an error only if they still wait for this one.
    FARO_API ~Communicator();

    /// This rank's number, from 0.
    [[nodiscard]] FARO_API int rank() const;
    /// The number of ranks.
    [[nodiscard]] FARO_API int size() const;

    /// Sends `values` to one rank. Messages from one rank with one tag arrive in order. A send of
    /// up to 1 KiB does not wait for its receive, unless many are unreceived. Only the two ranks
    /// take part; any threads may call at once, also beside a collective.
    template <class S>
    void send(S&& values, int to, int tag = 0) {
        run(detail::sending<S>(values, to, tag));
    }
    /// Starts send().
    template <class S>
    Request start_send(S&& values, int to, int tag = 0) {
        return start(detail::sending<S, detail::later>(values, to, tag));
    }

    /// Receives a message from one rank, or from any_source. `values` may be longer than it.
    template <class R>
    Status recv(R&& values, int from, int tag = 0) {
        Status status;
        run(detail::receiving<R>(values, from, tag, &status));
        return status;
    }
    /// Starts recv(). `status`, if given, must last until the request has finished, and is filled
    /// by then.
    template <class R>
    Request start_recv(R&& values, int from, int tag = 0, Status* status = nullptr) {
        return start(detail::receiving<R>(values, from, tag, status));
    }

    /// Returns once every rank has called it.
    void barrier() { run(detail::Arguments()); }
    /// Starts barrier().
    Request start_barrier() { return start(detail::Arguments()); }

    /// Overwrites `values` with those of rank `root`.
    template <class R>
    void broadcast(R&& values, int root) {
        run(detail::broadcasting<R>(values, root));
    }
    /// Starts broadcast().
    template <class R>
    Request start_broadcast(R&& values, int root) {
        return start(detail::broadcasting<R>(values, root));
    }

    /// Combines `values` element by element, in place. Every rank gets the same bits.
    template <class R>
    requires(!detail::Scalar<R>) void allreduce(R&& values, Reduce reduce) {
        run(detail::reducing<R>(values, reduce));
    }
    /// Starts allreduce().
    template <class R>
    Request start_allreduce(R&& values, Reduce reduce) {
        return start(detail::reducing<R>(values, reduce));
    }
    /// The same into another buffer.
    template <class S, class R>
    void allreduce(S&& send, R&& recv, Reduce reduce) {
        run(detail::reducing<S, R>(Collective::allreduce, send, recv, reduce));
    }
    /// Starts allreduce() into another buffer.
    template <class S, class R>
    Request start_allreduce(S&& send, R&& recv, Reduce reduce) {
        return start(
            detail::reducing<S, R, detail::later>(Collective::allreduce, send, recv, reduce));
    }
    /// The same for one number.
    template <detail::Scalar T>
    [[nodiscard]] T allreduce(T value, Reduce reduce) {
        return reduce_one(Collective::allreduce, value, reduce);
    }

    /// allreduce for one rank. Only the root's `recv` is used, and it may be `send`.
    template <class S, class R>
    void reduce(S&& send, R&& recv, Reduce reduce, int root) {
        run(detail::reducing<S, R>(Collective::reduce, send, recv, reduce).with_root(root));
    }
    /// Starts reduce().
    template <class S, class R>
    Request start_reduce(S&& send, R&& recv, Reduce reduce, int root) {
        return start(detail::reducing<S, R, detail::later>(Collective::reduce, send, recv, reduce)
                         .with_root(root));
    }
    /// reduce for one number. The other ranks get their own `value` back.
    template <class T>
    [[nodiscard]] T reduce(T value, Reduce reduce, int root) {
        return reduce_one(Collective::reduce, value, reduce, root);
    }

    /// Combines `send`, and gives each rank one of size() equal blocks of the result.
    template <class S, class R>
    void reduce_scatter(S&& send, R&& recv, Reduce reduce) {
        run(detail::reducing<S, R>(Collective::reduce_scatter, send, recv, reduce));
    }
    /// Starts reduce_scatter().
    template <class S, class R>
    Request start_reduce_scatter(S&& send, R&& recv, Reduce reduce) {
        return start(
            detail::reducing<S, R, detail::later>(Collective::reduce_scatter, send, recv, reduce));
    }
    /// The same for blocks of different sizes. All ranks give the same `counts`.
    template <class S, class R>
    void reduce_scatterv(S&& send, const Division& counts, R&& recv, Reduce reduce) {
        run(detail::reducing<S, R>(Collective::reduce_scatterv, send, recv, reduce)
                .with_send(counts));
    }
    /// Starts reduce_scatterv().
    template <class S, class R>
    Request start_reduce_scatterv(S&& send, const Division& counts, R&& recv, Reduce reduce) {
        return start(
            detail::reducing<S, R, detail::later>(Collective::reduce_scatterv, send, recv, reduce)
                .with_send(counts));
    }

    /// Combines the `send` of this rank and of the ranks before it. `recv` may be `send`.
    template <class S, class R>
    void scan(S&& send, R&& recv, Reduce reduce) {
        run(detail::reducing<S, R>(Collective::scan, send, recv, reduce));
    }
    /// Starts scan().
    template <class S, class R>
    Request start_scan(S&& send, R&& recv, Reduce reduce) {
        return start(detail::reducing<S, R, detail::later>(Collective::scan, send, recv, reduce));
    }
    /// scan for one number.
    template <class T>
    [[nodiscard]] T scan(T value, Reduce reduce) {
        return reduce_one(Collective::scan, value, reduce);
    }

    /// scan without this rank's own values. Rank 0 gets the identity, such as 0 for a sum.
    template <class S, class R>
    void exscan(S&& send, R&& recv, Reduce reduce) {
        run(detail::reducing<S, R>(Collective::exscan, send, recv, reduce));
    }
    /// Starts exscan().
    template <class S, class R>
    Request start_exscan(S&& send, R&& recv, Reduce reduce) {
        return start(detail::reducing<S, R, detail::later>(Collective::exscan, send, recv, reduce));
    }
    /// exscan for one number.
    template <class T>
    [[nodiscard]] T exscan(T value, Reduce reduce) {
        return reduce_one(Collective::exscan, value, reduce);
    }

    /// Fills `recv` with every rank's `send`, in rank order. `send` may be this rank's own block
    /// of `recv`.
    template <class S, class R>
    void allgather(S&& send, R&& recv) {
        run(detail::moving<S, R>(Collective::allgather, send, recv));
    }
    /// Starts allgather().
    template <class S, class R>
    Request start_allgather(S&& send, R&& recv) {
        return start(detail::moving<S, R, detail::later>(Collective::allgather, send, recv));
    }

    /// allgather for blocks of different sizes.
    template <class S, class R>
    void allgatherv(S&& send, R&& recv, const Division& recv_counts) {
        run(detail::moving<S, R>(Collective::allgatherv, send, recv).with_recv(recv_counts));
    }
    /// Starts allgatherv().
    template <class S, class R>
    Request start_allgatherv(S&& send, R&& recv, const Division& recv_counts) {
        return start(detail::moving<S, R, detail::later>(Collective::allgatherv, send, recv)
                         .with_recv(recv_counts));
    }
    /// For a receiver that does not know the sizes.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> allgatherv(S&& send) {
        return receive<detail::Element<S>>(detail::offering<S>(Collective::allgatherv, send));
    }
    /// The same into `recv`, back to back. Returns the sizes.
    template <class S, class R>
    std::vector<std::size_t> allgatherv(S&& send, R&& recv) {
        return infer(detail::moving<S, R>(Collective::allgatherv, send, recv));
    }

    /// allgather for one rank. Only the root's `recv` and `recv_counts` are used.
    template <class S, class R>
    void gather(S&& send, R&& recv, int root) {
        run(detail::moving<S, R>(Collective::gather, send, recv).with_root(root));
    }
    /// Starts gather().
    template <class S, class R>
    Request start_gather(S&& send, R&& recv, int root) {
        return start(
            detail::moving<S, R, detail::later>(Collective::gather, send, recv).with_root(root));
    }
    /// gather for blocks of different sizes. Only the root's `recv` and `recv_counts` are used.
    template <class S, class R>
    void gatherv(S&& send, R&& recv, const Division& recv_counts, int root) {
        run(detail::moving<S, R>(Collective::gatherv, send, recv)
                .with_recv(recv_counts)
                .with_root(root));
    }
    /// Starts gatherv().
    template <class S, class R>
    Request start_gatherv(S&& send, R&& recv, const Division& recv_counts, int root) {
        return start(detail::moving<S, R, detail::later>(Collective::gatherv, send, recv)
                         .with_recv(recv_counts)
                         .with_root(root));
    }
    /// For a root that does not know the sizes. The other ranks get no values, and counts of 0.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> gatherv(S&& send, int root) {
        return receive<detail::Element<S>>(
            detail::offering<S>(Collective::gatherv, send).with_root(root));
    }
    /// The same into `recv`, back to back. Returns the sizes.
    template <class S, class R>
    std::vector<std::size_t> gatherv(S&& send, R&& recv, int root) {
        return infer(detail::moving<S, R>(Collective::gatherv, send, recv).with_root(root));
    }

    /// Fills each rank's `recv` with its block of the root's `send`, in rank order. Only the root's
    /// `send` and `send_counts` are used. The size of `recv` is the size of the block.
    template <class S, class R>
    void scatter(S&& send, R&& recv, int root) {
        run(detail::moving<S, R>(Collective::scatter, send, recv).with_root(root));
    }
    /// Starts scatter().
    template <class S, class R>
    Request start_scatter(S&& send, R&& recv, int root) {
        return start(
            detail::moving<S, R, detail::later>(Collective::scatter, send, recv).with_root(root));
    }
    /// scatter for blocks of different sizes. Only the root's `send` and `send_counts` are used.
    template <class S, class R>
    void scatterv(S&& send, const Division& send_counts, R&& recv, int root) {
        run(detail::moving<S, R>(Collective::scatterv, send, recv)
                .with_send(send_counts)
                .with_root(root));
    }
    /// Starts scatterv().
    template <class S, class R>
    Request start_scatterv(S&& send, const Division& send_counts, R&& recv, int root) {
        return start(detail::moving<S, R, detail::later>(Collective::scatterv, send, recv)
                         .with_send(send_counts)
                         .with_root(root));
    }
    /// For ranks that do not know the size of their block.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> scatterv(S&& send, const Division& send_counts,
                                                        int root) {
        return receive<detail::Element<S>>(
            detail::offering<S>(Collective::scatterv, send).with_send(send_counts).with_root(root));
    }

    /// Cuts `send` into size() equal blocks, one for each rank, and fills `recv` with theirs.
    template <class S, class R>
    void alltoall(S&& send, R&& recv) {
        run(detail::moving<S, R>(Collective::alltoall, send, recv));
    }
    /// Starts alltoall().
    template <class S, class R>
    Request start_alltoall(S&& send, R&& recv) {
        return start(detail::moving<S, R, detail::later>(Collective::alltoall, send, recv));
    }
    /// The same in place.
    template <class R>
    void alltoall(R&& values) {
        alltoall(values, std::forward<R>(values));
    }
    /// Starts alltoall() in place.
    template <class R>
    Request start_alltoall(R&& values) {
        return start_alltoall(values, std::forward<R>(values));
    }

    /// alltoall for blocks of different sizes.
    template <class S, class R>
    void alltoallv(S&& send, const Division& send_counts, R&& recv, const Division& recv_counts) {
        run(detail::moving<S, R>(Collective::alltoallv, send, recv)
                .with_send(send_counts)
                .with_recv(recv_counts));
    }
    /// Starts alltoallv().
    template <class S, class R>
    Request start_alltoallv(S&& send, const Division& send_counts, R&& recv,
                            const Division& recv_counts) {
        return start(detail::moving<S, R, detail::later>(Collective::alltoallv, send, recv)
                         .with_send(send_counts)
                         .with_recv(recv_counts));
    }
    /// For a receiver that does not know the sizes.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> alltoallv(S&& send, const Division& send_counts) {
        return receive<detail::Element<S>>(
            detail::offering<S>(Collective::alltoallv, send).with_send(send_counts));
    }
    /// The same into `recv`, back to back. Returns the sizes.
    template <class S, class R>
    std::vector<std::size_t> alltoallv(S&& send, const Division& send_counts, R&& recv) {
        return infer(
            detail::moving<S, R>(Collective::alltoallv, send, recv).with_send(send_counts));
    }

    /// The same calls on GPU memory; counts and offsets stay in host memory. A call waits until the
    /// ranks have compared their arguments. Its work is then ordered on `stream` like a kernel, so
    /// the buffers must last until the stream has passed it.
    template <class S>
    void send(S&& values, int to, int tag, Stream stream) {
        run(detail::sending<S, detail::later>(values, to, tag), stream);
    }
    /// recv on GPU memory.
    template <class R>
    Status recv(R&& values, int from, int tag, Stream stream) {
        Status status;
        run(detail::receiving<R>(values, from, tag, &status), stream);
        return status;
    }
    /// broadcast on GPU memory.
    template <class R>
    void broadcast(R&& values, int root, Stream stream) {
        run(detail::broadcasting<R>(values, root), stream);
    }
    /// allreduce on GPU memory, in place.
    template <class R>
    void allreduce(R&& values, Reduce reduce, Stream stream) {
        run(detail::reducing<R>(values, reduce), stream);
    }
    /// allreduce on GPU memory.
    template <class S, class R>
    void allreduce(S&& send, R&& recv, Reduce reduce, Stream stream) {
        run(detail::reducing<S, R, detail::later>(Collective::allreduce, send, recv, reduce),
            stream);
    }
    /// reduce on GPU memory.
    template <class S, class R>
    void reduce(S&& send, R&& recv, Reduce reduce, int root, Stream stream) {
        run(detail::reducing<S, R, detail::later>(Collective::reduce, send, recv, reduce)
                .with_root(root),
            stream);
    }
    /// reduce_scatter on GPU memory.
    template <class S, class R>
    void reduce_scatter(S&& send, R&& recv, Reduce reduce, Stream stream) {
        run(detail::reducing<S, R, detail::later>(Collective::reduce_scatter, send, recv, reduce),
            stream);
    }
    /// allgather on GPU memory.
    template <class S, class R>
    void allgather(S&& send, R&& recv, Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::allgather, send, recv), stream);
    }
    /// allgatherv on GPU memory.
    template <class S, class R>
    void allgatherv(S&& send, R&& recv, const Division& recv_counts, Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::allgatherv, send, recv)
                .with_recv(recv_counts),
            stream);
    }
    /// gather on GPU memory.
    template <class S, class R>
    void gather(S&& send, R&& recv, int root, Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::gather, send, recv).with_root(root),
            stream);
    }
    /// scatter on GPU memory.
    template <class S, class R>
    void scatter(S&& send, R&& recv, int root, Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::scatter, send, recv).with_root(root),
            stream);
    }
    /// alltoall on GPU memory.
    template <class S, class R>
    void alltoall(S&& send, R&& recv, Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::alltoall, send, recv), stream);
    }
    /// alltoall on GPU memory, in place.
    template <class R>
    void alltoall(R&& values, Stream stream) {
        alltoall(values, std::forward<R>(values), stream);
    }
    /// alltoallv on GPU memory.
    template <class S, class R>
    void alltoallv(S&& send, const Division& send_counts, R&& recv, const Division& recv_counts,
                   Stream stream) {
        run(detail::moving<S, R, detail::later>(Collective::alltoallv, send, recv)
                .with_send(send_counts)
                .with_recv(recv_counts),
            stream);
    }

    /// These return their values in GPU memory, aligned to 256 bytes. The counts are valid at once.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> allgatherv(S&& send, Stream stream) {
        return receive<detail::Element<S>>(
            detail::offering<S, detail::later>(Collective::allgatherv, send), stream);
    }
    /// alltoallv on GPU memory, for a receiver that does not know the sizes.
    template <class S>
    [[nodiscard]] Received<detail::Element<S>> alltoallv(S&& send, const Division& send_counts,
                                                         Stream stream) {
        return receive<detail::Element<S>>(
            detail::offering<S, detail::later>(Collective::alltoallv, send).with_send(send_counts),
            stream);
    }

    /// Waits for the work on `stream`, and throws if this communicator failed before its part was
    /// done. Only this call shows that a result is valid, since a failure does not stop the stream.
    /// Not collective; any thread.
    FARO_API void synchronize(Stream stream);

    /// `count` elements of unspecified value, aligned to 64 bytes. Sending from them is faster
    /// within a host, also on parent and child communicators. Not collective; any thread.
    template <class T>
    [[nodiscard]] Buffer<T> allocate(std::size_t count) {
        static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 64);
        return {allocate_bytes(count, sizeof(T)), count};
    }

    /// Collective. Ranks of one `color` form a communicator, ordered by `key` and then by rank.
    [[nodiscard]] FARO_API Communicator split(int color, int key = 0);

    /// A communicator of `ranks`, in that order. Only they call, with the same list and tag. It is
    /// not a collective of this communicator, so threads may form several at once with different
    /// tags. An error in it still fails this communicator, since other members would wait.
    [[nodiscard]] FARO_API Communicator subgroup(std::span<const int> ranks, int tag = 0);
    /// The same for a braced list, such as {0, 2}.
    [[nodiscard]] Communicator subgroup(std::initializer_list<int> ranks, int tag = 0) {
        return subgroup(std::span(ranks.begin(), ranks.size()), tag);
    }

    /// After an error, every surviving rank calls this and gets a communicator of the survivors.
    [[nodiscard]] FARO_API Communicator shrink();

    /// For each rank, its number in the communicator that this one was made from.
    [[nodiscard]] FARO_API std::vector<int> parent_ranks() const;

    /// Makes every rank's current or next call throw `aborted`, with this reason. Any thread.
    FARO_API void abort(std::string_view reason);

    /// Asks this rank's shuffles to give `bytes` of memory back, by spilling if they must. Returns
    /// the bytes that they freed, which may be more or less. Not collective; any thread.
    FARO_API std::size_t spill(Memory memory, std::size_t bytes);

    /// The path to each rank, and why it was chosen. Any thread.
    [[nodiscard]] FARO_API std::string describe() const;

    /// Calls made, and bytes that this rank sent by each path. Any thread.
    [[nodiscard]] FARO_API std::map<std::string, std::uint64_t> statistics() const;

private:
    friend class Shuffle;
    friend struct detail::Untyped;

    explicit Communicator(std::shared_ptr<detail::CommunicatorState> state) noexcept;
    [[nodiscard]] detail::CommunicatorState& state() const;

    FARO_API void run(const detail::Arguments& arguments);
    FARO_API Request start(const detail::Arguments& arguments);
    FARO_API std::shared_ptr<void> receive_bytes(const detail::Arguments& arguments,
                                                 std::vector<std::size_t>& counts);
    FARO_API Request start(const detail::Arguments& arguments, std::shared_ptr<void>& memory);
    FARO_API void run(const detail::Arguments& arguments, Stream stream);
    FARO_API std::shared_ptr<void> receive_bytes(const detail::Arguments& arguments,
                                                 std::vector<std::size_t>& counts, Stream stream);
    FARO_API void run(const detail::MessageArguments& arguments);
    FARO_API Request start(const detail::MessageArguments& arguments);
    FARO_API void run(const detail::MessageArguments& arguments, Stream stream);
    FARO_API std::shared_ptr<void> allocate_bytes(std::size_t count, std::size_t element_size);

    template <class T>
    T reduce_one(Collective collective, T value, Reduce reduce, int root = 0) {
        static_assert(detail::holds<detail::Scalar<T>>,
                      "faro: this form takes one number; for a range, pass send and recv");
        if constexpr (detail::Scalar<T>) {
            T result = value;
            run(detail::reducing<T&, T&>(collective, value, result, reduce).with_root(root));
            return result;
        } else {
            return value;
        }
    }

    std::vector<std::size_t> infer(detail::Builder arguments) {
        std::vector<std::size_t> counts(static_cast<std::size_t>(size()));
        run(arguments.with_recv(Inferred{counts}));
        return counts;
    }

    template <class T, class... OnStream>
    Received<T> receive(const detail::Arguments& arguments, OnStream... stream) {
        static_assert(alignof(T) <= 64);
        Received<T> result;
        auto memory = receive_bytes(arguments, result.counts_, stream...);
        std::size_t total = 0;
        result.offsets_.reserve(result.counts_.size());
        for (const auto count : result.counts_) {
            result.offsets_.push_back(total);
            total += count;
        }
        result.values_ = Buffer<T>(std::move(memory), total);
        return result;
    }

    std::shared_ptr<detail::CommunicatorState> state_;
};

/// It must last until its send or receive has finished.
struct detail::MessageExtras {
    /// Up to 1 KiB that travel with the message, such as an array's type and shape. A send reads
    /// this, and a receive fills it.
    std::string description;
    /// For a receive with no buffer: the library allocates `memory`, aligned to 64 bytes.
    bool allocates = false;
    std::shared_ptr<void> memory;
};

/// For bindings, which learn the size of an element only at run time.
struct detail::Untyped {
    template <class... OnStream>
    static void run(Communicator& comm, const Arguments& arguments, OnStream... stream) {
        comm.run(arguments, stream...);
    }

    static Request start(Communicator& comm, const Arguments& arguments) {
        return comm.start(arguments);
    }

    template <class... OnStream>
    static void run(Communicator& comm, const MessageArguments& arguments, OnStream... stream) {
        comm.run(arguments, stream...);
    }
    static Request start(Communicator& comm, const MessageArguments& arguments) {
        return comm.start(arguments);
    }

    /// Infers the counts. Fills `arguments.recv` if that is not null, else the memory it returns.
    template <class... OnStream>
    static std::shared_ptr<void> receive(Communicator& comm, const Arguments& arguments,
                                         std::vector<std::size_t>& counts, OnStream... stream) {
        return comm.receive_bytes(arguments, counts, stream...);
    }

    /// Starts receive(). `counts` and `memory` must last until the request has finished.
    static Request start_receive(Communicator& comm, Arguments arguments,
                                 std::vector<std::size_t>& counts, std::shared_ptr<void>& memory) {
        counts.resize(static_cast<std::size_t>(comm.size()));
        Division(Inferred{counts}).apply_to(arguments.recv);
        return comm.start(arguments, memory);
    }

    /// For the MPI drop-in of the same version. The first is false if a rank declined the call.
    FARO_API static bool run(Communicator& comm, const Arguments& arguments,
                             const Extensions& extensions);
    FARO_API static Request start(Communicator& comm, const Arguments& arguments,
                                  const Extensions& extensions);
    /// This rank's blocked calls then never sleep. Call it before any other thread uses the rank.
    FARO_API static void poll_while_waiting(Communicator& comm, const ForeignProgress& foreign);

    /// For PyTorch's timeouts. The first limits each wait of this rank in `comm`. The second
    /// instead ends them all this long from now, also those that have begun; zero lifts it. Any
    /// thread.
    FARO_API static void set_timeout(Communicator& comm, std::uint64_t milliseconds);
    FARO_API static void set_deadline(Communicator& comm, std::uint64_t milliseconds);

    /// Only for programs that have the library linked in statically, as the `faro` command has.
    static CommunicatorState& state(const Communicator& comm) { return comm.state(); }
};

}  // namespace faro
