#include "collectives/shuffle/send/send_op.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace faro::shuffle {
namespace {

/// A long fragment is copied in steps, so that a failure or the wait hook is not kept waiting.
constexpr std::size_t copy_step = 4 * MiB;

/// Each call of a FillFn is a pass over its source, which may take milliseconds. A receiver that
/// has room grants it within tens of microseconds.
constexpr Duration longest_grant_wait = 1ms;

/// How much of its peers' memory a rank keeps in its resident set, in all. Under a small limit the
/// same pages are written again and again, and mapping them each time would cost a tenth more.
constexpr std::uint64_t most_peer_bytes_mapped = 128 * MiB;

/// Maps pages that are about to be written with one call, rather than with a fault for each. Linux
/// before 5.14 refuses, and then takes the faults.
void map_pages(std::byte* data, std::size_t bytes) noexcept {
    static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    if (bytes < 16 * page) return;
    const auto lead = reinterpret_cast<std::uintptr_t>(data) % page;
    // MADV_POPULATE_READ, which older headers lack. It maps shared memory for writing too, and
    // takes 16 existing pages at a time where MADV_POPULATE_WRITE takes one.
    constexpr int populate_read = 22;
    madvise(data - lead, lead + bytes, populate_read);
}

}  // namespace

SendOp::SendOp(Channel& channel, Receiver& receiver, std::span<const PendingParcel> parcels,
               LinkMeter* meter, const FillFn* fill, bool traced)
    : channel_(channel),
      receiver_(receiver),
      meter_(meter),
      fill_(fill),
      traced_(traced),
      sends_(parcels.size()),
      unfinished_(parcels.size()) {
    for (std::size_t turn = 0; turn < sends_.size(); ++turn) {
        // Each rank starts with a different peer, so that not all send to rank 0 first.
        const auto index = (turn + channel.rank()) % sends_.size();
        auto& send = sends_[index];
        send.parcel = parcels[index];
        const auto ask = send.parcel.from_gpu && send.parcel.header.gpu_bytes() > 0
                             ? ShuffleMessage::Step::ask_staged
                             : ShuffleMessage::Step::ask;
        if (send.parcel.rank != channel.rank()) {
            send.remote = channel.path(send.parcel.rank) != Path::shm;
            (send.remote ? has_remote_ : has_local_) = true;
            send.target = send.parcel.packed;
            send.transfer.enclosing = send.parcel.enclosing;
            if (send.parcel.is_packed) send.written = send.parcel.header.bytes();
            notify(ask, send.parcel);
            continue;
        }
        receiver.ask_own(send.parcel.header, ask);
        own_ = &send;
    }
}

SendOp::~SendOp() {
    for (auto& send : sends_) {
        if (send.transfer.is(Transfer::State::active)) channel_.cancel(send.transfer);
    }
}

Progress SendOp::advance() {
    if (unfinished_ == 0) return Progress::done;
    // The receivers may themselves be waiting for a grant from this rank.
    bool moved = receiver_.serve();
    if (own_ != nullptr && !own_->granted) {
        if (auto room = receiver_.own_room(own_->parcel.header.slot)) {
            own_room_ = std::move(*room);
            own_->target = own_room_.get();
            own_->granted = true;
            under_way_.push_back(own_);
        }
    }
    if (has_local_) moved |= take_grants(Kind::grant);
    if (has_remote_) moved |= take_grants(Kind::remote_grant);
    if (!under_way_.empty()) {
        waiting_.reset();
    } else if (traced_ && !waiting_) {
        waiting_.emplace(channel_.runtime().trace(), "wait for credit");
    }
    if (fill_ != nullptr && !under_way_.empty()) {
        if (wait_for_grants()) return Progress::moved;
        call_fill();
    }
    for (auto* send : under_way_) moved |= step(*send);
    unfinished_ -= std::erase_if(under_way_, [](const PeerSend* send) { return send->done; });
    if (unfinished_ == 0) return Progress::done;
    return moved ? Progress::moved : Progress::idle;
}

std::vector<int> SendOp::awaited() {
    std::vector<int> ranks;
    for (const auto& send : sends_) {
        if (!send.done && send.parcel.rank != channel_.rank()) ranks.push_back(send.parcel.rank);
    }
    return ranks;
}

bool SendOp::take_grants(Kind kind) {
    bool taken = false;
    while (const auto grant = channel_.take(make_tag(kind, sends_.front().parcel.header.slot))) {
        use_grant(*grant, kind == Kind::remote_grant);
        taken = true;
    }
    return taken;
}

void SendOp::use_grant(const Message& grant, bool remote) {
    const auto rank_of = [](const PeerSend& each) { return each.parcel.rank; };
    const auto send = std::ranges::lower_bound(sends_, grant.rank, {}, rank_of);
    if (send == sends_.end() || send->parcel.rank != grant.rank || send->granted ||
        send->remote != remote) {
        blame(grant.rank, ErrorCode::mismatch,
              "{} broke the shuffle's protocol: it granted room unasked",
              channel_.name(grant.rank));
    }
    if (!send->remote) {
        send->segment = channel_.runtime().segment_of(channel_.peers()[grant.rank]);
        if (!send->segment) throw channel_.absence(grant.rank).value();
        send->target = send->segment->at(Reader(grant.bytes).get<std::uint64_t>(),
                                         send->parcel.header.bytes());
    }
    send->granted = true;
    under_way_.push_back(&*send);
}

/// Whether to wait a moment longer for the grants of this host, so that one pass fills them all.
bool SendOp::wait_for_grants() {
    const auto now = Clock::now();
    if (!fill_deadline_) fill_deadline_ = now + longest_grant_wait;
    const auto placed = [](const PeerSend& send) { return send.target != nullptr; };
    if (now >= *fill_deadline_ || std::ranges::all_of(sends_, placed)) return false;
    sched_yield();
    return true;
}

void SendOp::call_fill() {
    std::vector<FillTarget> targets;
    for (auto& send : sends_) {
        if (send.target == nullptr || send.written > 0) continue;
        write_some(send);
        targets.push_back({send.parcel.entries, send.target});
    }
    if (!targets.empty()) (*fill_)(targets);
}

void SendOp::write_some(PeerSend& send) {
    const auto& parcel = send.parcel;
    const auto rest = parcel.header.bytes() - send.written;
    const auto bytes = parcel.header.is_fragment() ? std::min(copy_step, rest) : rest;
    if (!send.remote) map_pages(send.target + send.written, bytes);
    if (parcel.header.is_fragment()) {
        std::memcpy(send.target + send.written, parcel.source + send.written, bytes);
    } else {
        parcel.pack(send.target);
    }
    send.written += bytes;
}

bool SendOp::step(PeerSend& send) {
    const auto& parcel = send.parcel;
    const auto bytes = parcel.header.bytes();
    if (send.target != nullptr && send.written < bytes) {
        write_some(send);
        if (send.written < bytes) return true;
    }
    if (send.remote) {
        if (!std::exchange(send.started, true)) {
            if (meter_ != nullptr) meter_->note_start(parcel.contents().size(), Clock::now());
            channel_.start(send.transfer, parcel.rank, make_tag(Kind::parcel, parcel.header.slot),
                           parcel.contents());
            return true;
        }
        if (send.transfer.is(Transfer::State::active)) return false;
        if (send.transfer.is(Transfer::State::failed)) {
            blame(parcel.rank, ErrorCode::peer_lost, "a parcel for {} was cut short",
                  channel_.name(parcel.rank));
        }
    }

    if (parcel.rank == channel_.rank()) {
        own_room_.reset();
        receiver_.accept_own(parcel.header.slot);
    } else if (send.remote && meter_ != nullptr) {
        notify(ShuffleMessage::Step::filled_wants_receipt, parcel);
    } else {
        notify(ShuffleMessage::Step::filled, parcel);
        if (send.segment) {
            const auto peers = channel_.runtime().local_peers().size();
            send.segment->leave_resident_set(send.target, bytes, most_peer_bytes_mapped / peers);
        }
    }
    send.done = true;
    return true;
}

void SendOp::notify(ShuffleMessage::Step step, const PendingParcel& parcel) {
    channel_.send(parcel.rank, make_tag(Kind::control),
                  bytes_of(ShuffleMessage{step, parcel.header, parcel.encoding}));
}

}  // namespace faro::shuffle
