// How the ranks of a host map the chunks of each other's GPU heaps.
//
//     peer                   owner
//     ask(chunk)        ->
//                       <-   chunk(descriptor), or refusal
//                       <-   withdrawn(chunk), once the owner has freed it
//     unmapped          ->
//
// The driver frees a chunk only when no process maps it. So a peer unmaps a chunk that is
// withdrawn, and all chunks of an owner whose connection ends.
#pragma once

#include "lib/base/descriptor.hpp"
#include "lib/device/device.hpp"
#include "lib/net/secret.hpp"

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <thread>

namespace faro {

/// Both sides of the exchange, over Unix sockets. A thread of its own, which starts when first
/// needed, serves them. Any thread may call, and no call but await_unmapping() waits for a peer.
class ChunkExchange {
public:
    /// A place in a rank's GPU heap.
    struct Address {
        Secret socket{};
        std::uint64_t chunk = 0;
        std::uint64_t offset = 0;
    };

    explicit ChunkExchange(Device& device) : device_(device) {}
    ChunkExchange(const ChunkExchange&) = delete;
    ChunkExchange& operator=(const ChunkExchange&) = delete;
    ~ChunkExchange();

    /// Lets peers map a chunk until it is withdrawn. Returns the name of the socket.
    [[nodiscard]] Secret publish(std::uint64_t chunk,
                                 const std::shared_ptr<DeviceMapping>& mapping);
    /// Leaves the unmapping to the thread, since the driver may wait for the GPU in it.
    void withdraw(std::uint64_t chunk, std::shared_ptr<DeviceMapping> mapping);
    /// Waits a short while, until this rank and its peers have unmapped the withdrawn chunks.
    void await_unmapping();

    /// `bytes` of a peer's heap, which the result keeps mapped. Null while they are being mapped.
    /// Throws if they cannot be.
    [[nodiscard]] std::shared_ptr<std::byte> try_reach(const Address& address, std::size_t bytes);

private:
    struct Message {
        enum class Kind : std::uint64_t { ask, chunk, refusal, withdrawn, unmapped };
        Kind kind;
        std::uint64_t chunk;
        std::uint64_t bytes = 0;
    };
    /// A peer's chunk. It has neither member while it is being mapped.
    struct Import {
        std::shared_ptr<DeviceMapping> mapping;
        std::string failure;
    };
    struct Connection {
        Descriptor socket;
        /// Set if this rank is the peer, and the other end the owner.
        std::optional<Secret> owner{};
        std::deque<Message> unsent{};
        /// The chunks that have crossed this connection. For the owner, only the numbers count.
        std::map<std::uint64_t, Import> chunks{};
        std::size_t unconfirmed = 0;
        bool ended = false;
    };
    using Lock = std::unique_lock<std::mutex>;

    /// These need the lock.
    void start();
    void post(Connection& connection, const Message& message);

    void run();
    void serve(Lock& lock);
    void accept_all();
    void receive(Connection& connection, Lock& lock);
    void import_chunk(Connection& connection, Message message, Lock& lock);
    void flush(Connection& connection);
    [[nodiscard]] Descriptor export_chunk(Message& message);

    Device& device_;
    Secret name_ = random_secret();
    std::mutex mutex_;
    std::condition_variable confirmed_;
    Descriptor wakeup_;
    Descriptor listener_;
    std::map<std::uint64_t, std::weak_ptr<DeviceMapping>> published_;
    /// Only the thread removes these, and connections.
    std::list<std::shared_ptr<DeviceMapping>> withdrawn_;
    std::list<Connection> connections_;
    bool closing_ = false;
    std::thread thread_;
};

}  // namespace faro
