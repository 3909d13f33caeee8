// The ordered stream of messages and transfers between this rank and one peer.
#pragma once

#include "lib/transport/ucx/registrar.hpp"

#include <exception>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace faro::ucx {

/// Everything travels as an active message with this id. A tag receive cannot be stopped once it
/// is matched, and goes on writing its buffer after the endpoint was closed.
inline constexpr unsigned message_id = 0;

/// The header of an item, which is a message or one piece of a transfer.
struct Header {
    std::uint32_t job = 0;
    std::uint32_t sender = 0;
    /// The item's sequence number, from 1, since UCX does not guarantee order.
    std::uint64_t number = 0;
    Envelope envelope;
    /// The size of the whole transfer, or 0 for a message.
    std::uint64_t size = 0;
    /// For a piece, its offset. For a message, the number of the last piece that must precede it.
    std::uint64_t mark : 63 = 0;
    /// The piece goes from GPU memory to GPU memory, always by rendezvous.
    bool on_gpu : 1 = false;
};

/// A probe is a transfer that is long enough for a rendezvous, full packets and every port.
inline constexpr std::size_t probe_size = 128 * KiB;

class Endpoint;

/// The state that all endpoints of one rank share.
struct WorkerState {
    TransportHandler& handler;
    std::uint32_t job;
    std::uint32_t rank;
    ucp_worker_h worker = nullptr;
    /// Endpoints that await advance().
    std::vector<Endpoint*> scheduled{};
    /// These two exist only with RDMA ports. All probes share the memory, and nobody reads it.
    std::optional<Registrar> registrar{};
    Bytes probe_memory{};
};

/// The UCX connection with one peer. Callbacks only record events; advance() calls UCX for them.
class Endpoint {
public:
    /// `rdma` says that both ends have RDMA ports.
    Endpoint(WorkerState& state, int peer, std::string address, bool rdma)
        : state_(state),
          peer_(peer),
          known_as_(state.rank),
          address_(std::move(address)),
          rdma_(rdma) {}
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;

    /// Fails the remaining transfers. The worker must be destroyed first.
    ~Endpoint();

    /// Connects before the first use. UCX 1.13 fails an assertion if a peer connects to a rank that
    /// has no endpoint for it, and is lost before it receives the reply. False if it failed.
    bool connect_early();

    /// Gives an endpoint that had no address its peer, and connects early.
    void add_peer(int known_as, std::string address, bool rdma);

    /// As in Transport. A path without RDMA needs no proof.
    void probe();
    [[nodiscard]] bool proven() const noexcept {
        return !rdma_ || (probe_flushed_ && sends_.empty() && !closed_ && !ending_);
    }

    void send(Envelope envelope, ByteView message);
    void start(Transfer& transfer);
    void cancel(Transfer& transfer);

    /// The active-message callback for an item from this peer.
    ucs_status_t receive(const Header& header, void* data, std::size_t length,
                         bool rendezvous) noexcept;

    /// Throws if memory ran out, here or in a callback. Call give_up_order() then.
    void advance();

    /// Call this if an item may be lost, since later items would wait for it forever. Fails the
    /// transfers, declines later ones, and delivers messages in any order. The endpoint stays open,
    /// so that the peer can be told of the failure and gets replies to its heartbeats.
    void give_up_order() noexcept;

    /// Stops receiving, and flushes the sends. idle() becomes true when they have left.
    void flush();
    void cut();

    [[nodiscard]] bool connected() const noexcept { return used_ && !closed_ && ep_ != nullptr; }
    /// Whether connect_early() has finished, with or without success.
    [[nodiscard]] bool wired_up() const noexcept { return !wiring_up_ || closed_ || ending_; }
    [[nodiscard]] bool unanswered_on_rdma() const noexcept { return rdma_ && wiring_up_; }
    [[nodiscard]] bool idle() const noexcept {
        return (wiring_up_ && !connected()) || (sends_.empty() && receives_.empty());
    }

private:
    /// A transfer under way, in either direction.
    struct Flow {
        Transfer* transfer = nullptr;
        /// Bytes handed to UCX, or copied.
        std::size_t issued = 0;
        /// Pieces whose memory UCX may still touch.
        int in_flight = 0;
        bool failed = false;
        std::uint64_t last_number = 0;
        /// Empty until the first rendezvous on RDMA. Null if the pieces go through bounce buffers.
        std::optional<Registrar::Registration> registration{};

        [[nodiscard]] bool wants_more() const { return !failed && issued < transfer->data.size(); }
    };

    /// A request that UCX has yet to complete, with the memory that it needs until then.
    struct Operation {
        Endpoint* endpoint = nullptr;
        Header header;
        Flow* flow = nullptr;
        Bytes message;
        bool finished = false;
        /// The piece, for as long as UCX copies it through bounce buffers.
        std::span<std::byte> bounced{};
    };

    /// An item that arrived out of order, or whose rendezvous has not started.
    struct PendingItem {
        Header header;
        std::size_t length = 0;
        Bytes bytes;
        /// UCX's handle on a piece that is still with the sender.
        void* rendezvous = nullptr;
    };

    /// The memory of a request, as UCX takes it.
    struct Payload {
        void* buffer;
        std::size_t count;
        ucp_datatype_t datatype = ucp_dt_make_contig(1);
    };

    [[nodiscard]] std::size_t piece_length(const Header& header) const noexcept;
    [[nodiscard]] bool connect();
    void schedule();
    void end(CloseReason how, std::string reason);
    void on_error(ucs_status_t status) noexcept;
    void fail_transfers() noexcept;
    void stop_receiving();

    Operation& add_operation(std::list<Operation>& list, const Header& header, Flow* flow);
    void track(Operation& operation, ucs_status_ptr_t request);
    void finish(Operation& operation, ucs_status_t status);
    static void on_complete(void* request, ucs_status_t status, void* operation) noexcept;
    [[nodiscard]] bool must_bounce(Flow& flow);
    [[nodiscard]] Payload payload_of(Operation& operation, bool bounce);
    void post(Operation& operation, const Payload& payload, std::uint32_t protocol);
    void post_flush();
    void send_pieces();

    [[nodiscard]] bool is_next(const Header& header) const;
    [[nodiscard]] Transfer* claim(const Header& header);
    [[nodiscard]] Flow* flow_for(const Header& header);
    void take_eager(const Header& header, ByteView piece);
    void fetch(const PendingItem& item);
    void take_pending();
    void reap();
    void continue_probe();

    WorkerState& state_;
    int peer_;
    /// This rank's number at the peer.
    std::uint32_t known_as_;
    std::string address_;
    bool rdma_;
    ucp_ep_h ep_ = nullptr;
    /// True from connect_early() until the peer replies. The peer's own connection request may
    /// still be in flight, so the endpoint must not be closed, and so must not be given a transfer.
    bool wiring_up_ = false;
    bool used_ = false;
    bool scheduled_ = false;
    bool receive_stopped_ = false;
    bool unordered_ = false;
    bool closed_ = false;
    std::optional<std::pair<CloseReason, std::string>> ending_;
    /// An exception from a callback, which must not pass through UCX.
    std::exception_ptr exception_;

    Transfer probe_out_;
    Transfer probe_in_;
    bool probe_flushed_ = false;

    std::uint64_t last_sent_ = 0;
    /// The number of the last piece of any sent transfer that is done.
    std::uint64_t last_done_ = 0;
    std::size_t bytes_in_flight_ = 0;
    std::list<Flow> outbound_;
    std::list<Operation> sends_;

    std::uint64_t last_taken_ = 0;
    std::map<std::uint64_t, PendingItem> pending_;
    std::list<Flow> inbound_;
    std::list<Operation> receives_;
};

}  // namespace faro::ucx
