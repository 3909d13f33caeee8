// The UCX transport: one worker, and an endpoint for each peer.
#include "lib/base/module.hpp"

#include "lib/base/limits.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/units.hpp"
#include "lib/net/idle_timer.hpp"
#include "lib/transport/ucx/address.hpp"
#include "lib/transport/ucx/devices.hpp"
#include "lib/transport/ucx/endpoint.hpp"
#include "lib/transport/ucx/locked_memory.hpp"
#include "lib/transport/ucx/log_capture.hpp"
#include "lib/transport/ucx/ucx.hpp"
#include "lib/transport/ucx/worker.hpp"

#include <sys/resource.h>
#include <ucs/debug/debug.h>

#include <algorithm>
#include <thread>

namespace faro::ucx {
namespace {

/// The limit on each wait: for early connections, for the final flush, and for the forced close.
constexpr Duration wait_timeout = 500ms;

// One failed accept closes UCX's listener permanently, and the connecting peer is not told.
void check_descriptor_limit(std::size_t workers, std::size_t tcp_peers) {
    constexpr std::size_t per_worker = 16;
    // Two ranks that connect to each other at once hold two sockets for a while.
    constexpr std::size_t per_peer = 2;
    const std::size_t open = open_descriptors();
    const std::size_t needed = open + workers * per_worker + tcp_peers * per_peer;
    reserve_descriptors(needed - open);
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && needed > limit.rlim_cur) {
        fail(ErrorCode::out_of_resources,
             "the limit of {} open descriptors (RLIMIT_NOFILE) is too low for UCX, which may need "
             "{}; raise it with `ulimit -n`",
             limit.rlim_cur, needed);
    }
}

// Marks this job's items, in case another job sends to a port that one of its ranks used to have.
// It does not protect against a hostile network.
std::uint32_t job_number(const Secret& key) {
    return Reader(sign(key, as_bytes("ucx job"))).get<std::uint32_t>();
}

class UcxTransport final : public DynamicTransport {
public:
    UcxTransport(const NetworkSetup& setup, const UcxPorts& ports, TransportHandler& handler)
        : state_{handler, job_number(setup.key), static_cast<std::uint32_t>(setup.rank)},
          own_{configured_segments(), {}, !ports.rdma.empty() && rdma_transports_allowed()} {
        const auto alternatives = usable_devices(setup, ports);
        check_descriptor_limit(alternatives.size(), ports.rdma_only ? 0 : setup.size - 1);
        if (own_.rdma) {
            // A third each for transfers under way, for UCX's cache, and for its pools to grow.
            // A range counts against the limit once for each device.
            const auto spare =
                check_locked_memory(alternatives.size() * locked_by_ucx(ports.rdma, ports.peers));
            if (spare) registration_limit_ = *spare / 3 / ports.rdma.size();
            // Without memory events UCX has no cache, and would register each piece again.
            const auto events = lowercase(environment("UCX_MEM_EVENTS").value_or("y"));
            if (events.starts_with('n') || events == "0" || events == "off")
                registration_limit_ = 0;
        }
        const WorkerConfig config{!ports.rdma_only, own_.rdma, own_.segments,
                                  static_cast<std::size_t>(setup.size), registration_limit_};
        std::exception_ptr first_error;
        for (const auto& [names, interface] : alternatives) {
            try {
                auto worker = std::make_unique<Worker>(names, config);
                const auto prefix = static_cast<std::uint32_t>(interface.prefix);
                own_.offers.push_back({interface.address, prefix, worker->address()});
                workers_.push_back(std::move(worker));
            } catch (const Error&) {
                if (!first_error) first_error = std::current_exception();
            }
        }
        if (workers_.empty()) std::rethrow_exception(first_error);
    }

    ~UcxTransport() override {
        const LogCapture capture;
        try {
            for (const auto& endpoint : endpoints_) endpoint->flush();
        } catch (const std::bad_alloc&) {
            // The remaining peers may miss the last messages, and then see this rank as lost.
            for (const auto& endpoint : endpoints_) endpoint->cut();
        }
        poll_until(&Endpoint::idle);
        for (const auto& endpoint : endpoints_) endpoint->cut();
        poll_until(&Endpoint::idle);
        if (state_.registrar) state_.registrar->release_all();
        // UCX 1.13 fails an assertion if it must drop an RDMA connection that has had no answer.
        // The worker is then leaked. It calls nothing of faro's unless it is polled.
        if (older_than(14) && std::ranges::any_of(endpoints_, &Endpoint::unanswered_on_rdma)) {
            std::ignore = workers_.front().release();
        }
        workers_.clear();
    }

    std::string address() const override { return own_.encode(); }

    void set_peer_addresses(std::vector<std::string> blobs) override {
        const LogCapture capture;
        std::vector<UcxAddress> ranks;
        for (const auto& blob : blobs) ranks.push_back(UcxAddress::decode(blob));
        check_segments(ranks);
        const auto chosen = choose_offers(ranks);
        std::swap(workers_.front(), workers_.at(chosen.at(state_.rank)));
        workers_.resize(1);
        state_.worker = worker().get();
        if (own_.rdma) {
            state_.registrar.emplace(worker().context(), registration_limit_.value_or(SIZE_MAX));
            state_.probe_memory.resize(probe_size);
        }
        // Callbacks append to this list, and must not fail.
        state_.scheduled.reserve(ranks.size());
        for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
            auto& offers = ranks[rank].offers;
            endpoints_.push_back(std::make_unique<Endpoint>(
                state_, static_cast<int>(rank),
                offers.empty() ? "" : std::move(offers[chosen[rank]].worker_address),
                own_.rdma && ranks[rank].rdma));
        }
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                             UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id = message_id;
        handler.flags = UCP_AM_FLAG_WHOLE_MSG;
        handler.cb = on_arrival;
        handler.arg = this;
        worker().check(ucp_worker_set_am_recv_handler(state_.worker, &handler));
        if (!older_than(14)) return;
        for (std::size_t peer = 0; peer < endpoints_.size(); ++peer) {
            if (peer == state_.rank || blobs[peer].empty()) continue;
            // Each attempt at an RDMA port that is not reachable may block for a second.
            if (!endpoints_[peer]->connect_early()) break;
        }
        // UCX 1.13 also fails an assertion if a peer is lost just after accepting a connection. So
        // all connections are completed here, before any later loss.
        poll_until(&Endpoint::wired_up);
    }

    void add_peer(int peer, int known_as, const std::string& address) override {
        std::array ranks{own_, UcxAddress::decode(address)};
        if (ranks[1].offers.empty()) fail(ErrorCode::mismatch, "a peer has no UCX transport");
        check_segments(ranks);
        // This comes first, so that every endpoint has room even if an allocation fails.
        state_.scheduled.reserve(peer + 1);
        for (auto next = static_cast<int>(endpoints_.size()); next <= peer; ++next) {
            endpoints_.push_back(std::make_unique<Endpoint>(state_, next, "", false));
        }
        // The peer chose its offer from its own address alone, so repeat that choice.
        auto& offer = ranks[1].offers[choose_offers({&ranks[1], 1})[0]];
        act(peer, [&](Endpoint& endpoint) {
            endpoint.add_peer(known_as, std::move(offer.worker_address),
                              own_.rdma && ranks[1].rdma);
        });
    }

    std::string describe() const override { return worker().describe(); }

    bool takes_gpu_memory() const override { return worker().takes_gpu_memory(); }

    void probe(int peer) override {
        act(peer, [](Endpoint& endpoint) { endpoint.probe(); });
    }
    bool proven(int peer) const override { return endpoints_.at(peer)->proven(); }

    void send(int peer, Envelope envelope, ByteView message) override {
        act(peer, [&](Endpoint& endpoint) { endpoint.send(envelope, message); });
    }
    void start(Transfer& transfer) override {
        act(transfer.peer, [&](Endpoint& endpoint) { endpoint.start(transfer); });
    }
    void cancel(Transfer& transfer) override {
        act(transfer.peer, [&](Endpoint& endpoint) { endpoint.cancel(transfer); });
    }
    void cut(int peer) override {
        act(peer, [](Endpoint& endpoint) { endpoint.cut(); });
    }

    bool poll(int /*expected*/) override {
        const LogCapture capture;
        armed_ = false;
        const bool progressed = ucp_worker_progress(worker().get()) > 0;
        return advance() || progressed;
    }

    bool arm() override {
        // UCX signals only what happens after it has run out of work.
        if (poll(-1)) return false;
        const LogCapture capture;
        armed_ = ucp_worker_arm(worker().get()) == UCS_OK;
        return armed_;
    }

    int descriptor() const override { return worker().descriptor(); }
    bool connected(int peer) const override { return endpoints_.at(peer)->connected(); }

private:
    [[nodiscard]] const Worker& worker() const { return *workers_.front(); }

    template <class Action>
    void act(int peer, const Action& action) {
        const LogCapture capture;
        Endpoint& endpoint = *endpoints_.at(peer);
        action(endpoint);
        advance();
        // Another thread may be asleep, and UCX does not wake it for work that a call left behind.
        if (armed_ && (!endpoint.idle() || !state_.scheduled.empty())) {
            armed_ = false;
            ucp_worker_signal(state_.worker);
        }
    }

    bool advance() {
        const bool any = !state_.scheduled.empty();
        // Eager pieces that complete at once schedule their endpoint again. Without this bound, a
        // fast receiver could keep one call going, and the lock held, for a whole transfer.
        constexpr std::size_t most_repeats = 8;
        auto turns = 4 * state_.scheduled.size() + most_repeats;
        for (; turns > 0 && !state_.scheduled.empty(); --turns) {
            Endpoint* endpoint = state_.scheduled.back();
            state_.scheduled.pop_back();
            try {
                endpoint->advance();
            } catch (...) {
                endpoint->give_up_order();
                state_.handler.on_error(current_error());
            }
        }
        return any;
    }

    void poll_until(bool (Endpoint::*holds)() const noexcept) {
        IdleTimer wait(wait_timeout);
        while (!std::ranges::all_of(endpoints_, holds) && !wait.expired()) {
            if (!poll(-1)) std::this_thread::sleep_for(100us);
        }
    }

    static ucs_status_t on_arrival(void* self, const void* raw_header, std::size_t header_length,
                                   void* data, std::size_t length,
                                   const ucp_am_recv_param_t* about) noexcept {
        auto& transport = *static_cast<UcxTransport*>(self);
        Header header;
        if (header_length != sizeof header) return UCS_OK;
        std::memcpy(&header, raw_header, sizeof header);
        if (header.job != transport.state_.job || header.sender >= transport.endpoints_.size()) {
            return UCS_OK;
        }
        const bool rendezvous = (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
        return transport.endpoints_[header.sender]->receive(header, data, length, rendezvous);
    }

    WorkerState state_;
    UcxAddress own_;
    std::optional<std::size_t> registration_limit_;
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    /// One for each offer in the address, until set_peer_addresses() keeps the chosen one.
    std::vector<std::unique_ptr<Worker>> workers_;
    bool armed_ = false;
};

std::unique_ptr<DynamicTransport> open(const NetworkSetup& setup, const UcxPorts& ports,
                                       TransportHandler& handler) {
    const LogCapture capture;
    return std::make_unique<UcxTransport>(setup, ports, handler);
}

constexpr UcxModule entry{open, ucs_debug_disable_signal, ucp_get_version_string, divert_log};

}  // namespace
}  // namespace faro::ucx

extern "C" FARO_API const faro::Module faro_module{FARO_VERSION, &faro::ucx::entry};
