#include "collectives/shuffle/gpu/direct_send.hpp"

#include "collectives/gpu/host_side.hpp"

#include <algorithm>

namespace faro::shuffle {

using Step = ShuffleMessage::Step;

DirectSend::DirectSend(Channel& channel, Receiver& receiver, const GpuMemory& gpu, Stream stream,
                       std::span<Part> parts)
    : channel_(channel), receiver_(receiver), gpu_(gpu), stream_(stream), copies_(parts.size()) {
    for (std::size_t turn = 0; turn < parts.size(); ++turn) {
        // Each rank starts with a different peer, so that not all send to rank 0 first.
        const auto index = (turn + channel.rank()) % parts.size();
        auto& copy = copies_[index];
        copy.part = &parts[index];
        if (copy.rank() == channel.rank()) {
            receiver.ask_own(copy.part->parcel->header, Step::ask_direct);
        } else if (try_prepare(copy)) {
            notify(copy, copy.is_probe() ? Step::ask_probe : Step::ask_direct);
        } else {
            copy.part->outcome = Outcome::declined;
        }
    }
}

/// False if the GPU has no memory in which to put the parcel together for a remote rank.
bool DirectSend::try_prepare(PeerCopy& copy) {
    const auto& parcel = *copy.part->parcel;
    try {
        if (is_remote(copy) && parcel.sources().size() > 1)
            copy.target = gpu_.budget()->borrow(parcel.header.gpu_bytes());
        return true;
    } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_resources) throw;
        return false;
    }
}

DirectSend::~DirectSend() {
    for (auto& copy : copies_) {
        if (copy.transfer.is(Transfer::State::active)) channel_.cancel(copy.transfer);
    }
    ignoring_errors([this] { gpu_.device()->wait(stream_); });
}

Progress DirectSend::advance() {
    if (channel_.failed()) return Progress::idle;
    // The receivers may themselves be waiting for a grant from this rank.
    bool moved = receiver_.serve();
    const auto slot = copies_.front().part->parcel->header.slot;
    while (const auto message = channel_.take(make_tag(Kind::gpu_reply, slot))) {
        take_reply(*message);
        moved = true;
    }
    bool pending = false;
    bool polling = false;
    for (auto& copy : copies_) {
        while (copy.part->outcome == Outcome::pending && step(copy)) moved = true;
        if (copy.part->outcome != Outcome::pending) continue;
        pending = true;
        polling |= copy.stage == Stage::granted || copy.stage == Stage::copying;
    }
    if (!pending) return Progress::done;
    if (moved) last_moved_ = Clock::now();
    // Neither CUDA nor a new mapping rings the doorbell, on which an idle Waiter sleeps.
    if (!moved && polling) back_off(Clock::now() - last_moved_);
    return moved || polling ? Progress::moved : Progress::idle;
}

std::vector<int> DirectSend::awaited() {
    std::vector<int> ranks;
    for (const auto& copy : copies_) {
        if (copy.part->outcome == Outcome::pending && copy.rank() != channel_.rank())
            ranks.push_back(copy.rank());
    }
    return ranks;
}

void DirectSend::take_reply(const Message& message) {
    const auto copy = std::ranges::lower_bound(copies_, message.rank, {}, &PeerCopy::rank);
    if (copy == copies_.end() || copy->rank() != message.rank ||
        copy->part->outcome != Outcome::pending ||
        (copy->stage != Stage::asked && copy->stage != Stage::awaiting_verdict)) {
        blame(message.rank, ErrorCode::mismatch,
              "{} broke the shuffle's protocol: it granted GPU memory unasked",
              channel_.name(message.rank));
    }
    const auto reply = Reader(message.bytes).get<GpuReply>();
    auto& part = *copy->part;
    if (copy->stage == Stage::awaiting_verdict) {
        part.outcome = reply.yes != 0 ? Outcome::sent : Outcome::failed;
        part.failure = "a test copy arrived with wrong bytes";
    } else if (reply.yes == 0) {
        part.outcome = Outcome::declined;
    } else {
        copy->address = reply.address;
        copy->stage = Stage::granted;
    }
}

/// Returns whether the copy has come to its next stage.
bool DirectSend::step(PeerCopy& copy) {
    const auto& parcel = *copy.part->parcel;
    if (copy.stage == Stage::asked && copy.rank() == channel_.rank()) {
        auto answer = receiver_.own_room(parcel.header.slot);
        if (!answer) return false;
        copy.target = std::move(*answer);
        copy.stage = Stage::granted;
        if (!copy.target) copy.part->outcome = Outcome::declined;
        return true;
    }
    if (copy.stage == Stage::granted) return start_copy(copy);
    if (copy.stage == Stage::copying && copy.copied->reached()) {
        is_remote(copy) ? start_transfer(copy, copy.target.get()) : complete(copy);
        return true;
    }
    if (copy.stage != Stage::sending || copy.transfer.is(Transfer::State::active)) return false;
    if (copy.transfer.is(Transfer::State::failed)) {
        blame(copy.rank(), ErrorCode::peer_lost, "a parcel for {} was cut short",
              channel_.name(copy.rank()));
    }
    complete(copy);
    return true;
}

void DirectSend::start_transfer(PeerCopy& copy, const std::byte* data) {
    const auto& header = copy.part->parcel->header;
    copy.transfer.on_gpu = true;
    channel_.start(copy.transfer, copy.rank(), make_tag(Kind::parcel, header.slot),
                   {data, header.gpu_bytes()});
    copy.stage = Stage::sending;
}

void DirectSend::complete(PeerCopy& copy) {
    if (copy.is_probe()) {
        notify(copy, Step::filled, copy.part->expected);
        copy.stage = Stage::awaiting_verdict;
        return;
    }
    const auto& parcel = *copy.part->parcel;
    if (copy.rank() == channel_.rank()) {
        receiver_.accept_own(parcel.header.slot, parcel.host_part());
    } else {
        notify(copy, Step::filled, parcel.host_part());
    }
    copy.part->outcome = Outcome::sent;
}

bool DirectSend::is_remote(const PeerCopy& copy) const {
    return copy.rank() != channel_.rank() && channel_.path(copy.rank()) != Path::shm;
}

bool DirectSend::start_copy(PeerCopy& copy) {
    const auto& parcel = *copy.part->parcel;
    const auto sources = parcel.sources();
    auto& device = *gpu_.device();
    if (is_remote(copy) && sources.size() == 1) {
        start_transfer(copy, sources[0].data());
        return true;
    }
    try {
        if (!copy.target)
            copy.target = gpu_.heap().exchange().try_reach(copy.address, parcel.header.gpu_bytes());
    } catch (const Error& error) {
        give_up(copy, error);
        return true;
    }
    if (!copy.target) return false;
    copy.copied = device.create_event();
    for (auto* next = copy.target.get(); const auto source : sources)
        device.copy(std::exchange(next, next + source.size()), source.data(), source.size(),
                    stream_);
    copy.copied->record(stream_);
    copy.stage = Stage::copying;
    return true;
}

void DirectSend::give_up(PeerCopy& copy, const Error& error) {
    notify(copy, Step::withdraw);
    copy.part->outcome = Outcome::failed;
    copy.part->failure = error.what();
}

void DirectSend::notify(const PeerCopy& copy, Step step, ByteView more) {
    channel_.send(
        copy.rank(), make_tag(Kind::control),
        Writer().put(ShuffleMessage{step, copy.part->parcel->header}).put_bytes(more).bytes());
}

}  // namespace faro::shuffle
