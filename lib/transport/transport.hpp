// The interface of the network transports. A peer is named by its rank in the job.
#pragma once

#include <faro/arguments.hpp>
#include <faro/error.hpp>

#include "lib/base/clock.hpp"
#include "lib/base/wire.hpp"
#include "lib/net/secret.hpp"
#include "lib/topology/routes.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace faro {

/// The label of a message or transfer. Transports carry it and never interpret it.
struct Envelope {
    std::uint64_t channel = 0;
    std::uint64_t tag = 0;

    auto operator<=>(const Envelope&) const = default;
};

/// A longer message is a protocol error. Bulk data goes by Transfer, which has no limit.
inline constexpr std::size_t longest_message = 256 * MiB;

/// A bulk send from, or receive into, the owner's memory. The receiver posts its Transfer before
/// the sender starts, so bulk data is never buffered. Data with no posted Transfer is discarded.
struct Transfer {
    enum class State : std::uint8_t { idle, active, done, failed };

    int peer = 0;
    Envelope envelope;
    /// Never empty. Only read, when sending.
    std::span<std::byte> data;
    /// Leaves `active` by a release store. The transport then no longer uses this or `data`.
    std::atomic<State> state = State::idle;
    /// Optional: memory around `data` that other transfers use too, such as its heap block. RDMA
    /// registers that once, rather than each transfer's part of it.
    std::span<std::byte> enclosing{};
    /// `data` is GPU memory, on both sides. Only for a transport that takes_gpu_memory().
    bool on_gpu = false;

    [[nodiscard]] bool is(State wanted) const noexcept {
        return state.load(std::memory_order_acquire) == wanted;
    }
    void end(State outcome) noexcept { state.store(outcome, std::memory_order_release); }
};

enum class CloseReason {
    /// The peer closed gracefully or was unreachable. This is a failure only if a call needs it.
    gone,
    /// An open connection broke without a graceful close, or the peer violated the protocol.
    died,
};

/// The callbacks through which a transport reports. They may run inside any call on the transport,
/// and must not throw or call the transport.
class TransportHandler {
public:
    virtual void deliver(int peer, Envelope envelope, Bytes message) = 0;

    /// A transfer begins to arrive. Returns the posted, active Transfer of exactly this size,
    /// which the transport now fills and ends, or null if the bytes are to be thrown away.
    virtual Transfer* claim(int peer, Envelope envelope, std::size_t bytes) = 0;

    /// Part of a transfer has arrived. Like a message, this shows that the peer is alive.
    virtual void heard(int peer) = 0;

    /// The last callback for a peer. Its transfers have failed, or will soon. `reason` completes
    /// "rank 2 ...", as in "died" or "refused a connection at [::1]:80".
    virtual void on_close(int peer, CloseReason how, std::string reason) = 0;

    /// This rank cannot go on, for example because it has run out of memory or descriptors.
    /// Messages that arrive later may have gaps, or be out of order.
    virtual void on_error(const Error& error) = 0;

protected:
    ~TransportHandler() = default;
};

/// The input for opening a transport.
struct NetworkSetup {
    int rank = 0;
    int size = 0;
    /// Known only to the job's ranks.
    Secret key{};
    /// True if all ranks share one network stack. Then nothing may listen beyond loopback.
    bool loopback_only = false;
    /// FARO_INTERFACE. If it is empty, the transport chooses.
    std::vector<std::string> interfaces;
    /// FARO_PEER_TIMEOUT: how long a connection may take to open.
    Duration peer_timeout = 60s;
    /// This rank and its peers, whose routes decide whether a transport is needed.
    Reach self{};
    std::vector<Reach> peers{};
    /// The RDMA ports that placement gave this rank. A function, since finding them is slow and
    /// needs hwloc.
    std::function<std::vector<std::string>()> placed_ports{};
    /// Gets the cause, with its remedy, if a transport cannot start and tcp replaces it.
    std::function<void(const Error&)> on_fallback{};
};

/// A way to move messages and transfers over a network. Each rank opens one, and all ranks exchange
/// addresses before anything is sent. A connection opens on first use.
///
/// One thread at a time may call. No call blocks, throws for a peer's fault, or takes much over a
/// millisecond. After on_close() for a peer, messages to it are dropped and transfers fail.
class Transport {
public:
    Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;

    /// Closes the connections gracefully, within a bounded time, without calling the handler.
    virtual ~Transport() = default;

    /// The data that peers need to reach this rank.
    [[nodiscard]] virtual std::string address() const = 0;

    /// Takes every rank's address; a rank without this transport has an empty one. Throws if an
    /// address shows that its rank cannot work with this one.
    virtual void set_peer_addresses(std::vector<std::string> addresses) = 0;

    /// For a path that may look usable and not be: sends test data, and the peer sends some back.
    /// Either side may start. proven() becomes true when both have arrived. A failure shows as
    /// on_close(), or as silence. For TCP, the handshake of any connection is that proof.
    virtual void probe(int /*peer*/) {}
    [[nodiscard]] virtual bool proven(int /*peer*/) const { return true; }

    /// Messages to one peer arrive in order, and may overtake transfers. Bytes that cannot be sent
    /// at once are copied.
    virtual void send(int peer, Envelope envelope, ByteView message) = 0;

    /// Starts an active transfer. It is done once its memory may be reused, and a message sent
    /// after that is not delivered before the receiver's Transfer has ended.
    virtual void start(Transfer& transfer) = 0;

    [[nodiscard]] virtual bool takes_gpu_memory() const { return false; }

    /// Ends a started or claimed transfer that is still active, as soon as its memory is safe to
    /// reuse. The connection stays usable. The peer's side may stay active until it cancels too.
    virtual void cancel(Transfer& transfer) = 0;

    /// Makes progress, and returns whether there was any. `expected` is the one peer that the
    /// caller spins for, or -1. Other peers may then be skipped for a few calls.
    virtual bool poll(int expected) = 0;

    /// Prepares to sleep until descriptor() is readable. False if poll() has work already.
    [[nodiscard]] virtual bool arm() = 0;
    [[nodiscard]] virtual int descriptor() const = 0;

    /// Drops a lost peer permanently and fails its transfers, with no more callbacks for it.
    virtual void cut(int peer) = 0;

    /// Whether a connection with the peer is open, or being opened.
    [[nodiscard]] virtual bool connected(int peer) const = 0;

    /// One line for Communicator::describe(), such as "eth0 10.0.0.1:4000".
    [[nodiscard]] virtual std::string describe() const = 0;
};

}  // namespace faro
