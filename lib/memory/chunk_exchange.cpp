#include "lib/memory/chunk_exchange.hpp"

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/thread.hpp"
#include "lib/net/ipc_socket.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

namespace faro {
namespace {

/// A peer that runs answers within milliseconds. One that is stopped must not hold this rank up.
constexpr Duration unmapping_timeout = 1s;

}  // namespace

ChunkExchange::~ChunkExchange() {
    if (!thread_.joinable()) return;
    {
        const std::lock_guard lock(mutex_);
        closing_ = true;
    }
    eventfd_write(wakeup_.get(), 1);
    thread_.join();
}

Secret ChunkExchange::publish(std::uint64_t chunk, const std::shared_ptr<DeviceMapping>& mapping) {
    const std::lock_guard lock(mutex_);
    start();
    published_.try_emplace(chunk, mapping);
    return name_;
}

void ChunkExchange::withdraw(std::uint64_t chunk, std::shared_ptr<DeviceMapping> mapping) {
    const std::lock_guard lock(mutex_);
    start();
    withdrawn_.push_back(std::move(mapping));
    eventfd_write(wakeup_.get(), 1);
    if (published_.erase(chunk) == 0) return;
    for (auto& connection : connections_) {
        if (connection.owner || connection.chunks.erase(chunk) == 0) continue;
        post(connection, {Message::Kind::withdrawn, chunk});
        ++connection.unconfirmed;
    }
}

void ChunkExchange::await_unmapping() {
    Lock lock(mutex_);
    confirmed_.wait_for(lock, unmapping_timeout, [&] {
        return withdrawn_.empty() && std::ranges::none_of(connections_, &Connection::unconfirmed);
    });
}

std::shared_ptr<std::byte> ChunkExchange::try_reach(const Address& address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    start();
    auto connection = std::ranges::find(connections_, address.socket, &Connection::owner);
    if (connection == connections_.end()) {
        auto socket = try_connect_ipc(address.socket);
        if (!socket && errno == EAGAIN) return nullptr;
        if (!socket) fail_system("connect to a peer's GPU heap");
        connection = connections_.insert(connection, {std::move(socket), address.socket});
    }
    if (!connection->chunks.contains(address.chunk))
        post(*connection, {Message::Kind::ask, address.chunk});
    const auto& [mapping, failure] = connection->chunks[address.chunk];
    if (!failure.empty()) fail(ErrorCode::system, "{}", failure);
    if (!mapping) return nullptr;
    const auto all = mapping->bytes();
    if (address.offset > all.size() || bytes > all.size() - address.offset)
        fail(ErrorCode::mismatch, "a peer named a place outside its GPU heap");
    return {mapping, all.data() + address.offset};
}

void ChunkExchange::start() {
    if (thread_.joinable()) return;
    wakeup_ = Descriptor::open("create an eventfd",
                               [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    if (!listener_) listener_ = try_listen_ipc(name_);
    if (!listener_) fail_system("listen on a Unix socket");
    thread_ = start_thread("faro gpu heap", [this] { run(); });
}

void ChunkExchange::post(Connection& connection, const Message& message) {
    connection.unsent.push_back(message);
    eventfd_write(wakeup_.get(), 1);
}

void ChunkExchange::run() {
    Lock lock(mutex_);
    while (!closing_) {
        try {
            serve(lock);
        } catch (const std::exception&) {
            // Out of memory or descriptors. Peers that cannot connect any more stage their data.
            if (!lock) lock.lock();
            listener_ = {};
            for (auto& connection : connections_) connection.ended = true;
        }
        std::list<Connection> ended;
        for (auto next = connections_.begin(); next != connections_.end();) {
            const auto connection = next++;
            if (connection->ended) ended.splice(ended.end(), connections_, connection);
        }
        lock.unlock();
        ended.clear();
        lock.lock();
        for (; !withdrawn_.empty(); withdrawn_.pop_front()) {
            auto mapping = std::move(withdrawn_.front());
            lock.unlock();
            mapping.reset();
            lock.lock();
        }
        confirmed_.notify_all();
    }
}

void ChunkExchange::serve(Lock& lock) {
    std::vector<pollfd> watched{{wakeup_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const auto& connection : connections_) {
        const short events = connection.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
        watched.push_back({connection.socket.get(), events, 0});
    }
    lock.unlock();
    poll(watched.data(), watched.size(), -1);
    eventfd_t ignored = 0;
    eventfd_read(wakeup_.get(), &ignored);
    lock.lock();
    if (watched[1].revents != 0) accept_all();
    for (auto& connection : connections_) {
        receive(connection, lock);
        flush(connection);
    }
}

void ChunkExchange::accept_all() {
    while (auto socket = Descriptor::try_open([&] {
               return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
           })) {
        if (process_of_same_user(socket)) connections_.push_back({std::move(socket)});
    }
    if (errno != EAGAIN && errno != ECONNABORTED) fail_system("accept a connection");
}

void ChunkExchange::receive(Connection& connection, Lock& lock) {
    using enum Message::Kind;
    while (!connection.ended) {
        Message message{};
        // A Unix socket does not split so short a message.
        const auto got = recv(connection.socket.get(), &message, sizeof message, MSG_PEEK);
        if (got != sizeof message) {
            connection.ended = got >= 0 || errno != EAGAIN;
            return;
        }
        if (message.kind == chunk && connection.owner) {
            import_chunk(connection, message, lock);
            continue;
        }
        recv(connection.socket.get(), &message, sizeof message, 0);
        if (message.kind == ask && !connection.owner) {
            connection.unsent.push_back({chunk, message.chunk});
        } else if (message.kind == unmapped && connection.unconfirmed > 0) {
            --connection.unconfirmed;
        } else if (message.kind == refusal && connection.owner) {
            connection.chunks[message.chunk].failure = "a peer cannot export its GPU memory";
        } else if (message.kind == withdrawn && connection.owner) {
            auto unused = connection.chunks.extract(message.chunk);
            lock.unlock();
            unused = {};
            lock.lock();
            connection.unsent.push_back({unmapped, message.chunk});
        } else {
            connection.ended = true;
        }
    }
}

void ChunkExchange::import_chunk(Connection& connection, Message message, Lock& lock) {
    Import import;
    lock.unlock();
    try {
        const auto file = try_receive_descriptor(connection.socket, sizeof message);
        if (!file) {
            const int number = errno;
            recv(connection.socket.get(), &message, sizeof message, 0);
            fail_system("receive a peer's GPU memory", number);
        }
        import.mapping = device_.import_mapping(file.get(), message.bytes);
    } catch (const Error& error) {
        import.failure = error.what();
    }
    lock.lock();
    connection.chunks[message.chunk] = std::move(import);
}

void ChunkExchange::flush(Connection& connection) {
    for (; !connection.ended && !connection.unsent.empty(); connection.unsent.pop_front()) {
        auto message = connection.unsent.front();
        const auto file =
            message.kind == Message::Kind::chunk ? export_chunk(message) : Descriptor();
        const bool sent =
            file ? try_send_descriptor(connection.socket, file.get(), bytes_of(message))
                 : send(connection.socket.get(), &message, sizeof message, MSG_NOSIGNAL) > 0;
        if (!sent && errno == EAGAIN) return;
        // A peer would connect and ask again for ever.
        if (!sent && errno != EPIPE && errno != ECONNRESET) fail_system("send GPU memory");
        connection.ended = !sent;
        if (file) connection.chunks.try_emplace(message.chunk);
    }
}

/// Completes `message`, or makes it a refusal.
Descriptor ChunkExchange::export_chunk(Message& message) {
    const auto found = published_.find(message.chunk);
    try {
        if (const auto mapping = found != published_.end() ? found->second.lock() : nullptr) {
            message.bytes = mapping->bytes().size();
            return Descriptor::open("export GPU memory",
                                    [&] { return mapping->export_descriptor(); });
        }
    } catch (const Error&) {
        // The peer then warns, and stages its data.
    }
    message.kind = Message::Kind::refusal;
    return {};
}

}  // namespace faro
