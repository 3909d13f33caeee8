#include "lib/runtime/channel_table.hpp"

#include <algorithm>

namespace faro {
namespace {

/// Adds the rank that found the error to its text, and blames that rank if no other is blamed.
Error for_other_ranks(int rank, const Error& cause) {
    std::string text = cause.what();
    // An error that blames this rank names it already.
    if (cause.peer() != rank) text += fmt::format(" (found by rank {})", rank);
    return {cause.code(), text, cause.peer().value_or(rank)};
}

std::string name_call(const ChannelState& state) {
    return fmt::format("{} #{}", state.call.load(), state.call_number.load());
}

}  // namespace

ChannelTable::ChannelTable(TransportSet& transports, FailureDetector& detector,
                           std::vector<std::string> identities)
    : transports_(transports), detector_(detector), identities_(std::move(identities)) {}

std::uint64_t ChannelTable::reserve() {
    reserved_[++last_address_];
    return last_address_;
}

void ChannelTable::open(ChannelState& state) {
    states_[state.address] = &state;
    if (state.parent != nullptr) state.parent->children.insert(&state);
    if (state.parent != nullptr && state.parent->failure)
        set_failure(state, *state.parent->failure);
    if (fatal_error_) fail(state, *fatal_error_);
    if (auto early = reserved_.extract(state.address)) {
        for (auto& arrival : early.mapped()) handle(std::move(arrival));
    }
    for (const int peer : state.peers) {
        if (detector_.peer_state(peer) == FailureDetector::PeerState::lost) handle_loss(peer);
    }
}

void ChannelTable::connect(ChannelState& state, std::vector<std::uint64_t> addresses) {
    state.addresses = std::move(addresses);
    announce_joining(state);
    if (state.failure) spread_failure(state);
}

void ChannelTable::close(ChannelState& state, bool by_exception) noexcept {
    states_.erase(state.address);
    if (state.parent != nullptr) state.parent->children.erase(&state);
    release(state.address);
    transports_.run_guarded([&] {
        try {
            announce_leaving(state, by_exception);
        } catch (...) {
            for (auto& memory : state.retired) keep(std::move(memory));
            throw;
        }
    });
}

void ChannelTable::announce_leaving(ChannelState& state, bool by_exception) {
    std::set<int> users;
    // Members on other hosts are told only if they have sent an inquiry, or when they send one.
    for (int rank = 0; rank < static_cast<int>(state.peers.size()); ++rank) {
        const bool local = transports_.route(state.peers[rank]).path == Path::shm;
        if (rank == state.rank) continue;
        if (!local && (!state.inquirers.contains(rank) || absence(state, rank))) continue;
        if (state.final_reply) send(state, rank, state.final_reply->tag, state.final_reply->bytes);
        send(state, rank, make_tag(ControlMessage::left, by_exception ? 1 : 0));
        if (local && !state.left.contains(rank)) users.insert(state.peers[rank]);
    }
    if (!state.retired.empty() && !users.empty()) {
        auto& retired = retired_[state.address];
        retired = {std::move(state.retired), std::move(users)};
    }
    if (state.final_reply) final_replies_.emplace(state.address, std::move(*state.final_reply));
}

void ChannelTable::handle(event::Arrival arrival) {
    flush_accusations(arrival.peer);
    if (track_users(arrival)) return;
    const auto found = states_.find(arrival.envelope.channel);
    if (found == states_.end()) {
        const auto early = reserved_.find(arrival.envelope.channel);
        if (early == reserved_.end()) return handle_closed(arrival);
        return early->second.push_back(std::move(arrival));
    }
    auto& state = *found->second;
    const auto member = state.rank_of_peer.find(arrival.peer);
    if (member == state.rank_of_peer.end()) return;
    if (kind_of(arrival.envelope.tag) >= first_reserved_kind) {
        return handle_control(state, member->second, arrival);
    }
    // An earlier message may be missing, and no reader could tell.
    if (fatal_error_) return;
    Message message{member->second, arrival.envelope.tag, std::move(arrival.bytes)};
    if (kind_of(message.tag) == point_to_point) {
        state.point_to_point_inbox.push_back(std::move(message));
        return state.has_point_to_point.store(true, std::memory_order_relaxed);
    }
    state.inbox.push_back(std::move(message));
    state.has_messages.store(true, std::memory_order_relaxed);
    if (state.task != nullptr) state.task->wake();
}

void ChannelTable::handle_control(ChannelState& state, int rank, const event::Arrival& arrival) {
    const auto number = number_of(arrival.envelope.tag);
    Reader reader(arrival.bytes);
    switch (control_kind(arrival.envelope.tag)) {
        case ControlMessage::failure:
            if (!state.failure) {
                set_failure(state, get_error(reader));
                spread_failure(state);
            }
            return;
        case ControlMessage::left: state.left.try_emplace(rank, number != 0); return;
        case ControlMessage::inquiry: {
            state.inquirers.insert(rank);
            if (state.final_reply)
                send(state, rank, state.final_reply->tag, state.final_reply->bytes);
            Writer status;
            status.put_text(status_text(state));
            for (const auto& [other, text] : state.late) status.put(other).put_text(text);
            return transports_.send(arrival.peer, {number, make_tag(ControlMessage::status)},
                                    status.bytes());
        }
        case ControlMessage::status: {
            auto& status = state.statuses[rank] = {reader.get_text(), {}};
            while (!reader.empty()) {
                const auto other = reader.get<std::uint32_t>() % state.peers.size();
                status.late[static_cast<int>(other)] = reader.get_text();
            }
            return;
        }
        default: return;
    }
}

void ChannelTable::handle_closed(const event::Arrival& arrival) {
    const auto address = arrival.envelope.channel;
    const auto control = control_kind(arrival.envelope.tag);
    if (control == ControlMessage::inquiry) {
        const auto reply_to = number_of(arrival.envelope.tag);
        if (const auto found = final_replies_.find(address); found != final_replies_.end()) {
            transports_.send(arrival.peer, {reply_to, found->second.tag}, found->second.bytes);
        }
        transports_.send(arrival.peer, {reply_to, make_tag(ControlMessage::left)});
    } else if (const auto retired = retired_.find(address);
               control == ControlMessage::left && retired != retired_.end()) {
        retired->second.users.erase(arrival.peer);
        if (retired->second.users.empty()) retired_.erase(retired);
    }
}

void ChannelTable::handle_loss(int peer) {
    // Parents come first. Their children then inherit the failure, and send no messages for it.
    for (const bool children : {false, true}) {
        for (const auto& [address, state] : states_) {
            if (state->failure || (state->parent != nullptr) != children) continue;
            const auto member = state->rank_of_peer.find(peer);
            if (member == state->rank_of_peer.end() || state->left.contains(member->second))
                continue;
            set_failure(*state, absence(*state, member->second).value());
            spread_failure(*state);
        }
    }
}

void ChannelTable::fail(ChannelState& state, const Error& cause) noexcept {
    if (state.failure) return;
    // A member that cannot be reached is noticed only by a wait for it, but the parent has lost it
    // too.
    if (const auto rank = cause.peer().value_or(-1);
        state.parent != nullptr && cause.code() == ErrorCode::peer_lost && rank >= 0 &&
        rank < std::ssize(state.peers) && !detector_.present(state.peers[rank])) {
        fail(*state.parent, cause);
        if (state.failure) return;
    }
    set_failure(state, cause);
    state.failure_is_own = true;
    spread_failure(state);
}

void ChannelTable::fail_all(const Error& cause) noexcept {
    if (!fatal_error_) fatal_error_ = cause;
    for (const auto& [address, state] : states_) {
        if (state->parent == nullptr) fail(*state, cause);
    }
}

void ChannelTable::set_failure(ChannelState& state, const Error& cause) noexcept {
    if (state.failure) return;
    state.failure = cause;
    state.failure_is_inherited = state.parent != nullptr && state.parent->failure.has_value();
    has_seen_failure_ = true;
    state.failed.store(true, std::memory_order_release);
    if (state.task != nullptr) state.task->wake();
    for (auto* child : state.children) set_failure(*child, cause);
}

void ChannelTable::spread_failure(ChannelState& state) noexcept {
    try {
        Writer writer;
        put_error(writer, state.failure_is_own ? for_other_ranks(state.rank, *state.failure)
                                               : *state.failure);
        const int size = static_cast<int>(state.peers.size());
        for (int rank = 0; rank < size; ++rank) {
            if (rank == state.rank || absence(state, rank)) continue;
            // Connected members must get the failure before this rank says goodbye, or crashes
            // because of the error. Otherwise they blame this rank.
            if (forwards_to(state.rank, rank, size) || transports_.connected(state.peers[rank])) {
                send(state, rank, make_tag(ControlMessage::failure), writer.bytes());
            }
        }
    } catch (...) {
        state.failure_unsent = has_unsent_failures_ = true;
    }
}

void ChannelTable::resend_failures() noexcept {
    if (!has_unsent_failures_) return;
    has_unsent_failures_ = false;
    for (const auto& [address, state] : states_) {
        if (std::exchange(state->failure_unsent, false)) spread_failure(*state);
    }
}

void ChannelTable::inquire(ChannelState& state, int rank) {
    send(state, rank, make_tag(ControlMessage::inquiry, state.address));
}

std::optional<Error> ChannelTable::absence(const ChannelState& state, int rank) const {
    if (rank == state.rank && fatal_error_) return fatal_error_;
    std::string reason;
    if (const auto left = state.left.find(rank); left != state.left.end()) {
        reason = left->second ? "left, because of an exception, while others needed it"
                              : "left while others needed it; every rank must make the same calls";
    } else if (!detector_.present(state.peers[rank])) {
        reason = detector_.reason(state.peers[rank]);
    } else {
        return std::nullopt;
    }
    return Error(ErrorCode::peer_lost, fmt::format("{} {}", name(state, rank), reason), rank);
}

std::string ChannelTable::name(const ChannelState& state, int rank) const {
    return fmt::format("rank {} ({})", rank, identities_[state.peers[rank]]);
}

std::string ChannelTable::status_text(const ChannelState& state) const {
    const bool has_called = state.call.load() != nullptr;
    if (has_called && state.inside_call) return "is in " + name_call(state);
    if (!state.message_wait.empty()) return "is in " + state.message_wait;
    auto text =
        has_called ? "is in no call, and last made " + name_call(state) : "has made no call";
    for (const auto& [address, other] : states_) {
        if (other != &state && other->inside_call && other->call.load() != nullptr) {
            return fmt::format("{} here, but is in {} elsewhere", text, name_call(*other));
        }
    }
    return text;
}

void ChannelTable::send(const ChannelState& state, int rank, std::uint64_t tag, ByteView message) {
    if (state.addresses.empty()) return;
    flush_accusations(state.peers[rank]);
    transports_.send(state.peers[rank], {state.addresses[rank], tag}, message);
}

void ChannelTable::flush_accusations(int peer) {
    if (detector_.has_accusations_for(peer)) detector_.send_accusations(peer, Clock::now());
}

void ChannelTable::hold(std::vector<std::shared_ptr<void>>& list,
                        std::shared_ptr<void> memory) noexcept {
    try {
        list.push_back(memory);
    } catch (const std::bad_alloc&) {
        // This copy of the pointer is never destroyed.
        alignas(std::shared_ptr<void>) std::array<std::byte, sizeof memory> storage;
        new (storage.data()) std::shared_ptr<void>(std::move(memory));
    }
}

void ChannelTable::abandon_memory(Heap& heap) noexcept {
    for (auto& [address, retired] : retired_) heap.abandon(std::move(retired.memory));
    retired_.clear();
    for (auto& [address, entry] : unconnected_) keep(std::move(entry.region));
    heap.abandon(std::move(kept_));
}

}  // namespace faro
