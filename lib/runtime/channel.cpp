#include "lib/runtime/channel.hpp"

#include "lib/runtime/culprit_report.hpp"

#include <algorithm>

namespace faro {
namespace {

void prepare(Transfer& transfer, int peer, Envelope envelope, std::span<std::byte> data) {
    transfer.peer = peer;
    transfer.envelope = envelope;
    transfer.data = data;
    transfer.state.store(Transfer::State::active, std::memory_order_relaxed);
}

}  // namespace

Channel::Channel(std::shared_ptr<Runtime> runtime, std::vector<int> peers, Channel* parent)
    : runtime_(std::move(runtime)) {
    if (parent != nullptr) state_.parent = &parent->state_;
    open(std::move(peers), std::nullopt);
}

Channel::Channel(std::shared_ptr<Runtime> runtime, std::vector<int> peers, std::uint64_t reserved)
    : runtime_(std::move(runtime)) {
    open(std::move(peers), reserved);
}

void Channel::open(std::vector<int> peers, std::optional<std::uint64_t> reserved) {
    state_.peers = std::move(peers);
    for (int member = 0; member < size(); ++member) {
        state_.rank_of_peer[state_.peers[member]] = member;
        spans_hosts_ |= path(member) != Path::shm;
    }
    state_.rank = state_.rank_of_peer.at(runtime_->rank());
    const auto access = runtime_->access();
    state_.address = reserved ? *reserved : access->channels.reserve();
    try {
        access->channels.open(state_);
    } catch (...) {
        // The destructor will not run, and the table must not keep a pointer to the state.
        access->channels.close(state_, true);
        throw;
    }
}

Channel::~Channel() {
    runtime_->access()->channels.close(state_, std::uncaught_exceptions() > 0);
}

void Channel::connect(std::vector<std::uint64_t> addresses) {
    runtime_->access()->channels.connect(state_, std::move(addresses));
}

std::string Channel::name(int rank) const {
    return runtime_->access()->channels.name(state_, rank);
}

void Channel::send(int rank, std::uint64_t tag, ByteView message) {
    runtime_->access()->channels.send(state_, rank, tag, message);
}

void Channel::send_and_poll(int rank, std::uint64_t tag, ByteView message) {
    const auto access = runtime_->access();
    access->channels.send(state_, rank, tag, message);
    access.poll_if_callers_do(state_.peers[rank]);
}

std::optional<Message> Channel::take(std::uint64_t tag, int rank) {
    runtime_->poll_local_messages();
    if (!state_.has_messages.load(std::memory_order_relaxed)) return std::nullopt;
    const auto access = runtime_->access();
    const auto found = std::ranges::find_if(state_.inbox, [&](const Message& message) {
        return message.tag == tag && (rank == Waitable::anybody || message.rank == rank);
    });
    if (found == state_.inbox.end()) return std::nullopt;
    auto message = std::move(*found);
    state_.inbox.erase(found);
    state_.has_messages.store(!state_.inbox.empty(), std::memory_order_relaxed);
    return message;
}

void Channel::start(Transfer& transfer, int rank, std::uint64_t tag, ByteView data) {
    prepare(transfer, state_.peers[rank], {state_.addresses[rank], tag},
            {const_cast<std::byte*>(data.data()), data.size()});
    runtime_->access()->transports.start(transfer);
}

void Channel::expect(Transfer& transfer, int rank, std::uint64_t tag, std::span<std::byte> data) {
    prepare(transfer, state_.peers[rank], {state_.address, tag}, data);
    runtime_->access()->transports.expect(transfer);
}

void Channel::cancel(Transfer& transfer) noexcept {
    if (!transfer.is(Transfer::State::active)) return;
    runtime_->access()->transports.cancel(transfer);
    // A transfer that cannot be stopped is drained, for as long as its peer shows signs of life.
    const auto& settings = runtime_->settings();
    const auto timeout = std::min(settings.peer_timeout, std::max<Duration>(settings.timeout, 1s));
    for (auto next_ping = Clock::now();;) {
        const auto sequence = runtime_->doorbell().listen(shm::Doorbell::news);
        if (!transfer.is(Transfer::State::active)) return;
        if (const auto now = Clock::now(); now >= next_ping) {
            next_ping = now + 100ms;
            const auto access = runtime_->access();
            access->transports.run_guarded(
                [&] { access->failure_detector.ask(transfer.peer, now, timeout); });
            if (!access->failure_detector.present(transfer.peer)) {
                access->transports.cut(transfer.peer);
                access->transports.cancel(transfer);
            }
        }
        runtime_->hand_network_back();
        runtime_->doorbell().sleep(sequence, 10ms);
    }
}

bool Channel::takes_gpu_memory(int rank) const {
    const auto access = runtime_->access();
    const auto* const transport = access->transports.network(path(rank));
    return transport != nullptr && transport->takes_gpu_memory();
}

void Channel::retire(std::shared_ptr<void> memory) noexcept {
    const auto access = runtime_->access();
    ChannelTable::hold(state_.retired, std::move(memory));
}

void Channel::set_final_reply(std::uint64_t tag, ByteView message) {
    const auto access = runtime_->access();
    state_.final_reply = {rank(), tag, {message.begin(), message.end()}};
}

void Channel::set_message_wait(std::string call) noexcept {
    const auto access = runtime_->access();
    state_.message_wait = std::move(call);
}

void Channel::set_peer_memory_user(PeerMemoryUser* user) noexcept {
    const auto access = runtime_->access();
    state_.peer_memory_user = user;
}

std::optional<Error> Channel::absence(int rank) const {
    return runtime_->access()->channels.absence(state_, rank);
}

const Error& Channel::failure() const noexcept {
    const auto& cause = *state_.failure;
    if (const int culprit = cause.peer().value_or(-1); culprit >= 0 && culprit < size()) {
        report_culprit(runtime_->rank(), runtime_->size(), state_.peers[culprit], cause.code());
    }
    return cause;
}

void Channel::start_task(Task& task) {
    auto& entry = runtime_->progress_thread().reserve(task);
    {
        const auto access = runtime_->access();
        state_.task = &entry;
    }
    runtime_->progress_thread().add(task);
}

void Channel::throw_local_absence() const {
    for (int member = 0; member < size(); ++member) {
        if (member == rank() || path(member) != Path::shm) continue;
        if (const auto error = absence(member)) throw Error(*error);
    }
    throw Error(ErrorCode::peer_lost, "a rank on this host is lost");
}

void Channel::fail(const Error& cause) noexcept {
    runtime_->poll_local_messages();
    runtime_->access()->channels.fail(state_, cause);
    runtime_->wake();
}

}  // namespace faro
