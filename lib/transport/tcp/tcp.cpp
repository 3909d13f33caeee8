#include "lib/transport/tcp/tcp.hpp"

#include "lib/base/units.hpp"
#include "lib/net/connector.hpp"
#include "lib/net/idle_timer.hpp"
#include "lib/net/listener.hpp"
#include "lib/transport/tcp/connection.hpp"

#include <algorithm>
#include <thread>

namespace faro::tcp {
namespace {

/// A connection's token is its peer's rank.
constexpr std::uint64_t listener_token = UINT64_MAX;
constexpr std::uint64_t connector_token = UINT64_MAX - 1;

/// A message up to this size takes one recv. The same amount of a transfer is copied an extra time.
/// With 32 KiB, blocks of that size needed a second recv, and took 10% longer.
constexpr std::size_t scratch_size = 65 * KiB;

/// A caller that spins for one peer looks at the others once in this many polls.
constexpr unsigned polls_per_full_poll = 16;

/// How long the destructor waits for peers to receive the remaining data.
constexpr Duration close_timeout = 1s;

ListenSockets open_listeners(const NetworkSetup& setup) {
    ListenSockets listening;
    const auto local = local_interfaces();
    const auto offered = offered_interfaces(local, setup.interfaces);
    if (setup.loopback_only) {
        const auto found = std::ranges::find_if(local, &Address::loopback, &Interface::address);
        if (found == local.end()) fail(ErrorCode::system, "the loopback interface is down");
        listening.add(found->address);
    } else if (setup.interfaces.empty()) {
        listening.add(Address::any(false, 0));
    } else {
        for (const auto& one : offered) listening.add(one.address);
    }
    return listening;
}

Credentials credentials_for(const NetworkSetup& setup) {
    return {sign(setup.key, as_bytes("faro tcp")), {setup.rank, setup.size}};
}

class TcpTransport final : public Transport {
public:
    TcpTransport(const NetworkSetup& setup, TransportHandler& handler, ListenSockets listening)
        : self_{setup.rank, setup.size},
          timeout_(setup.peer_timeout),
          handler_(handler),
          local_(local_interfaces()),
          offered_(std::move(listening.interfaces)),
          listener_(std::move(listening.sockets), credentials_for(setup)),
          connector_(credentials_for(setup)),
          peers_(static_cast<std::size_t>(setup.size)) {
        poller_.add(listener_.descriptor(), listener_token);
        poller_.add(connector_.descriptor(), connector_token);
    }

    ~TcpTransport() override {
        if (fork_guard_.forked()) return;
        try {
            close_in_order();
        } catch (...) {
            // Peers then see this rank as dead, which cannot be avoided.
            return;
        }
    }

    [[nodiscard]] std::string address() const override {
        std::vector<Address> addresses;
        for (const auto& one : offered_) addresses.push_back(one.address);
        return Writer().put_list(addresses).blob();
    }

    void set_peer_addresses(std::vector<std::string> addresses) override {
        for (int rank = 0; rank < self_.size; ++rank) {
            Reader reader(addresses.at(rank));
            if (!reader.empty()) peers_[rank].addresses = reader.get_list<Address>();
        }
    }

    [[nodiscard]] std::string describe() const override {
        std::vector<std::string> texts;
        for (const auto& one : offered_) texts.push_back(one.name + " " + one.address.text());
        return join_texts(texts, ", ");
    }

    void send(int peer, Envelope envelope, ByteView message) override {
        if (message.size() > longest_message) {
            fail(ErrorCode::invalid_argument, "a message of {} bytes is too long", message.size());
        }
        guarded(peer, [&] {
            if (auto* connection = connection_to(peer)) connection->send(envelope, message);
        });
    }

    void start(Transfer& transfer) override {
        Connection* connection = nullptr;
        guarded(transfer.peer, [&] { connection = connection_to(transfer.peer); });
        if (connection == nullptr) return transfer.end(Transfer::State::failed);
        guarded(transfer.peer, [&] { connection->start(transfer); });
    }

    void cancel(Transfer& transfer) override {
        if (auto& connection = peers_[transfer.peer].connection) {
            guarded(transfer.peer, [&] { connection->forget(transfer); });
        }
        if (transfer.is(Transfer::State::active)) transfer.end(Transfer::State::failed);
    }

    bool poll(int expected) override {
        if (expected >= 0 && is_open(expected) && ++polls_ % polls_per_full_poll != 0) {
            return serve(expected, EPOLLIN | EPOLLOUT) > 0;
        }
        if (ready_.empty()) ready_ = poller_.wait(events_);
        std::size_t moved = 0;
        // Remaining events are served first in the next call, so that no peer starves.
        for (; !ready_.empty() && moved < longest_piece; ready_ = ready_.subspan(1)) {
            const auto event = ready_.front();
            moved += event.data.u64 >= connector_token
                         ? set_up_connections(event.data.u64)
                         : serve(static_cast<int>(event.data.u64), event.events);
        }
        return moved > 0;
    }

    /// Any work for poll() keeps the descriptor readable, so no wake-up can be lost.
    [[nodiscard]] bool arm() override { return ready_.empty(); }
    [[nodiscard]] int descriptor() const override { return poller_.descriptor(); }

    void cut(int peer) override {
        connector_.hang_up(peer);
        peers_[peer] = {.closed = true};
    }

    [[nodiscard]] bool proven(int peer) const override { return is_open(peer); }

    [[nodiscard]] bool connected(int peer) const override {
        return peers_[peer].connection != nullptr;
    }

private:
    struct Peer {
        std::vector<Address> addresses{};
        /// Exists, but is not open, while this rank is connecting.
        std::unique_ptr<Connection> connection{};
        /// When two ranks connect to each other at once, the lower rank's connection wins. That
        /// rank keeps the other connection here, in case its own fails.
        std::unique_ptr<AcceptedConnection> incoming{};
        bool closed = false;
    };

    [[nodiscard]] bool is_open(int peer) const {
        return peers_[peer].connection && peers_[peer].connection->is_open();
    }

    /// Runs `action`. An exception cuts the peer, since its stream may have stopped within a frame.
    template <class Action>
    void guarded(int peer, const Action& action) {
        try {
            action();
        } catch (...) {
            if (peer >= 0) cut(peer);
            // The listener repeats its failure while a connection waits, so report that only once.
            if (peer >= 0 || !std::exchange(listener_failed_, true))
                handler_.on_error(current_error());
        }
    }

    /// Starts to connect if necessary. Null if the peer is closed.
    Connection* connection_to(int rank) {
        auto& peer = peers_[rank];
        if (!peer.connection && !peer.closed) {
            peer.connection = std::make_unique<Connection>(rank, handler_);
            connector_.call(rank, connect_order(peer.addresses, local_), timeout_);
        }
        return peer.connection.get();
    }

    /// Returns the bytes moved. The end of the stream counts as one.
    std::size_t serve(int peer, std::uint32_t events) {
        if (!is_open(peer)) return 0;
        std::size_t moved = 0;
        guarded(peer, [&] {
            auto& connection = *peers_[peer].connection;
            if ((events & EPOLLOUT) != 0) moved += connection.write();
            if (events != EPOLLOUT) moved += connection.read(scratch_);
            if (const auto end = connection.end()) {
                close_peer(peer, end->how, std::string(end->reason));
                ++moved;
            }
        });
        return moved;
    }

    std::size_t set_up_connections(std::uint64_t token) {
        guarded(-1, [&] {
            if (token == connector_token) return step_connector();
            if (auto accepted = listener_.step()) on_accepted(std::move(*accepted));
        });
        return 1;
    }

    void step_connector() {
        try {
            if (auto result = connector_.step()) on_connected(std::move(*result));
        } catch (...) {
            // Any attempt's result may be lost, and its peer must not wait for that connection.
            for (int peer = 0; peer < self_.size; ++peer) {
                if (connected(peer) && !is_open(peer)) cut(peer);
            }
            throw;
        }
    }

    void on_accepted(AcceptedConnection accepted) {
        const int rank = accepted.peer().rank;
        if (!accepted.trusted() || disagreement(self_, accepted.peer())) return;
        if (rank < 0 || rank >= self_.size || peers_[rank].closed || is_open(rank)) return;
        if (connected(rank) && self_.rank < rank) {
            peers_[rank].incoming = std::make_unique<AcceptedConnection>(std::move(accepted));
        } else {
            open(rank, std::move(accepted).welcome(), false);
        }
    }

    void on_connected(ConnectResult result) {
        const int rank = result.peer;
        if (result.socket) {
            open(rank, std::move(result.socket), true);
        } else if (const auto incoming = std::move(peers_[rank].incoming)) {
            open(rank, std::move(*incoming).welcome(), false);
        } else {
            // A rank that has left does not listen, so one that accepts and is silent is stopped.
            const bool stopped = result.refusal == ConnectResult::Refusal::silent;
            close_peer(rank, stopped ? CloseReason::died : CloseReason::gone,
                       "has left, or cannot be reached at " + result.failures);
        }
    }

    void open(int rank, Descriptor socket, bool confirmed) {
        auto& peer = peers_[rank];
        connector_.hang_up(rank);
        peer.incoming.reset();
        if (!peer.connection) peer.connection = std::make_unique<Connection>(rank, handler_);
        guarded(rank, [&] {
            peer.connection->open(PolledSocket(poller_, std::move(socket), rank), confirmed);
        });
    }

    void close_peer(int peer, CloseReason how, std::string reason) {
        cut(peer);
        handler_.on_close(peer, how, std::move(reason));
    }

    void close_in_order() {
        std::vector<std::unique_ptr<Connection>> closing;
        for (auto& peer : peers_) {
            if (!peer.connection || !peer.connection->is_open()) continue;
            closing.push_back(std::move(peer.connection));
            closing.back()->begin_close();
        }
        for (IdleTimer timer(close_timeout);;) {
            std::erase_if(closing, [&](const auto& one) { return one->flush(scratch_); });
            if (closing.empty() || timer.expired()) return;
            // No event says that a socket has drained.
            std::this_thread::sleep_for(100us);
        }
    }

    Identity self_;
    Duration timeout_;
    TransportHandler& handler_;
    ForkGuard fork_guard_;
    std::vector<Interface> local_;
    std::vector<Interface> offered_;
    Poller poller_;
    Listener listener_;
    Connector connector_;
    std::vector<Peer> peers_;
    std::array<epoll_event, 64> events_{};
    std::span<epoll_event> ready_;
    unsigned polls_ = 0;
    bool listener_failed_ = false;
    std::array<std::byte, scratch_size> scratch_{};
};

}  // namespace

void ListenSockets::add(Address address, int spare_ports) {
    Descriptor socket;
    for (; !(socket = try_listen(address)); ++address.port) {
        const int number = errno;
        if (number != EADDRINUSE || spare_ports-- <= 0 || address.port % UINT16_MAX == 0) {
            fail_system("listen at " + address.text(), number);
        }
    }
    std::ranges::copy(reachable_at(socket, {}), std::back_inserter(interfaces));
    sockets.push_back(std::move(socket));
}

std::unique_ptr<Transport> open_transport(const NetworkSetup& setup, TransportHandler& handler) {
    return std::make_unique<TcpTransport>(setup, handler, open_listeners(setup));
}

}  // namespace faro::tcp
