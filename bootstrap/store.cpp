#include "bootstrap/store.hpp"

#include "bootstrap/sleeper.hpp"
#include "bootstrap/store_server.hpp"
#include "lib/base/dialer.hpp"
#include "lib/base/socket.hpp"
#include "lib/base/thread.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro {
namespace {

/// How long the store gets to say who is missing, or that it has a rank 0 already.
constexpr Duration reply_time = 1s;

/// After this long without a store, a rank says what it is waiting for.
constexpr Duration quiet_time = 10s;

/// The pause between calls to a store that is not there yet doubles up to this.
constexpr Duration longest_pause = 100ms;

class StoreClient final : public Bootstrap {
public:
    StoreClient(std::string name, Descriptor socket, const Identity& self, const Settings& settings)
        : Bootstrap(self.rank, self.size),
          name_(std::move(name)),
          socket_(std::move(socket)),
          timeout_(settings.init_timeout),
          sleeper_(settings.on_wait) {}

    ~StoreClient() override {
        socket_ = {};
        if (server_.joinable()) server_.join();
    }

    void host(std::shared_ptr<StoreServer> server) {
        server_ = start_thread("faro-store", [server = std::move(server)] { server->run(); });
    }

    std::vector<std::string> allgather(const std::string& mine) override {
        if (mine.size() > longest_blob) {
            fail(ErrorCode::invalid_argument,
                 "the store takes at most {} from a rank, not {} bytes", format_bytes(longest_blob),
                 mine.size());
        }
        put_frame(outgoing_, StoreFrame::Kind::blob, as_bytes(mine));
        return gather(Clock::now() + timeout_);
    }

    /// Only the store knows who is missing, so at the deadline this asks it to fail everybody.
    std::vector<std::string> gather(Instant deadline) {
        std::vector<std::string> blobs;
        bool asked = false;
        while (std::ssize(blobs) < size()) {
            if (auto frame = parser_.next()) {
                Reader reader(frame->body);
                if (frame->kind != StoreFrame::Kind::blob) throw get_error(reader);
                blobs.push_back(std::move(frame->body));
            } else if (exchange()) {
                continue;
            } else if (Clock::now() < deadline) {
                sleeper_.wait(socket_.get(), outgoing_.size() > 0 ? POLLIN | POLLOUT : POLLIN,
                              deadline);
            } else if (!std::exchange(asked, true)) {
                put_frame(outgoing_, StoreFrame::Kind::impatience, bytes_of(timeout_.count()));
                deadline = Clock::now() + reply_time;
            } else {
                blame(0, ErrorCode::timeout,
                      "start-up timed out after {}: rank 0 stopped answering at {}",
                      format_duration(timeout_), name_);
            }
        }
        return blobs;
    }

private:
    /// Says whether anything arrived.
    bool exchange() {
        if (outgoing_.size() > 0) sent_ += send_some(socket_, outgoing_.bytes().subspan(sent_));
        if (sent_ == outgoing_.size()) {
            outgoing_.clear();
            sent_ = 0;
        }
        std::array<std::byte, 16384> room;
        const auto count = receive_some(socket_, room);
        if (!count) {
            blame(0, ErrorCode::peer_lost,
                  "rank 0, which serves the store at {}, died during start-up", name_);
        }
        parser_.feed(std::span(room).first(*count));
        return *count > 0;
    }

    std::string name_;
    Descriptor socket_;
    Duration timeout_;
    Sleeper sleeper_;
    StoreParser parser_;
    Writer outgoing_;
    std::size_t sent_ = 0;
    std::thread server_;
};

Credentials credentials_for(int rank, int size, const Settings& settings) {
    if (size < 1 || size > largest_store || rank < 0 || rank >= size) {
        fail(ErrorCode::invalid_argument,
             "cannot join as rank {} of {}: the size must be from 1 to {}, and the rank from 0 to "
             "size - 1",
             rank, size, largest_store);
    }
    return {store_key(settings.token), {rank, size}};
}

void require_token(std::span<const Address> addresses, std::string_view name,
                   const Settings& settings) {
    if (!settings.token.empty() || std::ranges::all_of(addresses, &Address::loopback)) return;
    fail(ErrorCode::invalid_argument,
         "the store at {} is not on loopback, so it needs a secret: set FARO_TOKEN to the same "
         "value on every rank, such as one from `openssl rand -hex 16`",
         name);
}

Answer call_store(std::span<const Address> addresses, const Credentials& credentials,
                  Duration patience, Sleeper& sleeper) {
    Dialer dialer(credentials);
    dialer.call(0, addresses, patience);
    for (;;) {
        sleeper.wait(dialer.descriptor(), POLLIN, Clock::now() + patience);
        if (auto answer = dialer.step()) return std::move(*answer);
    }
}

/// Throws unless the call worked, or might if it is made again.
void check(const Answer& answer, std::string_view name, const Identity& self) {
    if (answer.socket) {
        if (auto error = disagreement(answer.identity, self)) throw std::move(*error);
    } else if (answer.refusal == Answer::Refusal::denied) {
        fail(ErrorCode::mismatch,
             "the store at {} refused rank {}: its FARO_TOKEN differs from rank 0's, or the store "
             "belongs to another job",
             name, self.rank);
    } else if (answer.refusal == Answer::Refusal::foreign) {
        fail(ErrorCode::system,
             "the port of the store at {} is taken by a program that is not faro; choose another",
             name);
    }
}

std::unique_ptr<Bootstrap> enter(std::string name, Descriptor socket, const Identity& self,
                                 const Settings& settings, Instant deadline) {
    auto client = std::make_unique<StoreClient>(std::move(name), std::move(socket), self, settings);
    client->gather(deadline);
    return client;
}

/// Rank 0 may not have started, and its name may not be known to DNS until it has.
std::unique_ptr<Bootstrap> await_store(const HostPort& place, const Credentials& credentials,
                                       const Settings& settings) {
    const auto name = place.text();
    const auto start = Clock::now();
    const auto deadline = start + settings.init_timeout;
    Sleeper sleeper(settings.on_wait);
    std::vector<Address> addresses;
    std::string obstacle;
    Instant next_lookup;
    bool warned = false;
    for (Duration pause = 1ms;; pause = std::min(2 * pause, longest_pause)) {
        if (Clock::now() >= next_lookup) {
            addresses = resolve(place, obstacle);
            require_token(addresses, name, settings);
            next_lookup = Clock::now() + 1s;
        }
        if (!addresses.empty()) {
            const auto patience = std::clamp(deadline - Clock::now(), longest_pause, quiet_time);
            auto answer = call_store(addresses, credentials, patience, sleeper);
            check(answer, name, credentials.self);
            if (answer.socket) {
                return enter(name, std::move(answer.socket), credentials.self, settings, deadline);
            }
            obstacle = "tried " + answer.failures;
        }
        if (Clock::now() >= deadline) {
            blame(0, ErrorCode::timeout,
                  "start-up timed out after {}: rank 0 of {} never opened the store at {}: {}",
                  format_duration(settings.init_timeout), credentials.self.size, name, obstacle);
        }
        if (Clock::now() >= start + quiet_time && !std::exchange(warned, true)) {
            Log(settings.log, credentials.self.rank)
                .warn("still waiting for rank 0 to open the store at {}: {}", name, obstacle);
        }
        sleeper.sleep_until(std::min(Clock::now() + pause, deadline));
    }
}

/// The address may be out of reach because another rank 0 has it. Then its whole job should hear.
void report_second_rank_0(const HostPort& place, const Credentials& credentials,
                          const Settings& settings) {
    std::string unknown;
    Sleeper sleeper(settings.on_wait);
    auto answer = call_store(resolve(place, unknown), credentials, reply_time, sleeper);
    if (!answer.socket) return;
    check(answer, place.text(), credentials.self);
    enter(place.text(), std::move(answer.socket), credentials.self, settings, Clock::now());
}

}  // namespace

std::unique_ptr<Bootstrap> join_store(std::string_view address, int rank, int size,
                                      const Settings& settings) {
    const auto place = HostPort::parse(address);
    const auto credentials = credentials_for(rank, size, settings);
    if (place.port == 0 && size > 1) {
        fail(ErrorCode::invalid_argument,
             "the store at {} needs a port other than 0, or the ranks cannot find it",
             place.text());
    }
    if (rank != 0) return await_store(place, credentials, settings);
    std::optional<StoreListener> listener;
    try {
        listener.emplace(address, settings);
    } catch (const Error& error) {
        if (error.code() == ErrorCode::system) report_second_rank_0(place, credentials, settings);
        throw;
    }
    return std::move(*listener).join(size);
}

std::unique_ptr<Bootstrap> join_store(std::span<const std::string> candidates, int rank, int size,
                                      const Settings& settings) {
    const auto credentials = credentials_for(rank, size, settings);
    const auto deadline = Clock::now() + settings.init_timeout;
    const auto name = join_texts(candidates, " or ");
    std::vector<Address> addresses;
    for (const auto& candidate : candidates) {
        std::string unknown;
        std::ranges::copy(resolve(HostPort::parse(candidate), unknown),
                          std::back_inserter(addresses));
    }
    require_token(addresses, name, settings);
    Sleeper sleeper(settings.on_wait);
    auto answer = call_store(dial_order(addresses, local_interfaces()), credentials,
                             settings.init_timeout, sleeper);
    check(answer, name, credentials.self);
    if (!answer.socket) {
        blame(0, Clock::now() >= deadline ? ErrorCode::timeout : ErrorCode::peer_lost,
              "rank 0 died during start-up, or rank {} cannot reach its store at {}; check "
              "firewalls and FARO_INTERFACE",
              rank, answer.failures);
    }
    return enter(name, std::move(answer.socket), credentials.self, settings, deadline);
}

StoreListener::StoreListener(std::string_view address, Settings settings)
    : settings_(std::move(settings)) {
    const auto place = HostPort::parse(address);
    name_ = place.text();
    std::string why_not;
    auto wanted = resolve(place, why_not);
    if (wanted.empty()) {
        fail(ErrorCode::invalid_argument, "cannot find the host of the store at {}: {}", name_,
             why_not);
    }
    // Debian maps a host's own name to 127.0.1.1, while other hosts know it by a real address.
    if (!place.literal() && !settings_.token.empty() &&
        std::ranges::any_of(wanted, &Address::loopback)) {
        wanted = {Address::any(false, place.port)};
    }
    require_token(wanted, name_, settings_);
    for (const auto& one : wanted) {
        if (auto socket = try_listen(one)) {
            sockets_.push_back(std::move(socket));
        } else if (const int number = errno; number == EADDRINUSE) {
            blame(0, ErrorCode::system,
                  "cannot serve the store at {}: the port is already in use; choose another",
                  name_);
        } else if (number != EADDRNOTAVAIL && number != EAFNOSUPPORT) {
            fail_system("serve the store at " + name_, number);
        }
    }
    if (sockets_.empty()) {
        blame(0, ErrorCode::system,
              "cannot serve the store at {}: that is not an address of this host; start rank 0 on "
              "the host that it names",
              name_);
    }
    if (place.port == 0) name_ = addresses().front();
}

std::vector<std::string> StoreListener::addresses() const {
    std::vector<std::string> texts;
    for (const auto& socket : sockets_) {
        for (const auto& one : reachable_at(socket, settings_.interfaces)) {
            texts.push_back(one.address.text());
        }
    }
    return texts;
}

std::unique_ptr<Bootstrap> StoreListener::join(int size) && {
    const auto credentials = credentials_for(0, size, settings_);
    auto [near, far] = socket_pair();
    auto client =
        std::make_unique<StoreClient>(name_, std::move(near), credentials.self, settings_);
    client->host(std::make_shared<StoreServer>(name_, std::move(sockets_), std::move(far),
                                               credentials, settings_));
    client->gather(Clock::now() + settings_.init_timeout);
    return client;
}

}  // namespace faro
