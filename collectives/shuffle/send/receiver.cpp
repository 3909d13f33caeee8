#include "collectives/shuffle/send/receiver.hpp"

namespace faro::shuffle {

Receiver::Receiver(Channel& channel, Account& account, RecordStore& store, Positions owned)
    : channel_(channel), account_(account), store_(store), owned_(owned) {
    for (int rank = 0; rank < channel.size(); ++rank) unended_.insert(unended_.end(), rank);
    unended_.erase(channel.rank());
}

bool Receiver::serve() {
    const std::lock_guard lock(mutex_);
    if (abandoned_) return false;
    bool served = false;
    try {
        while (const auto message = channel_.take(make_tag(Kind::control))) {
            const auto [step, header, encoding] = Reader(message->bytes).get<ShuffleMessage>();
            const int rank = message->rank;
            if (!unended_.contains(rank)) refuse(rank, "went on after it had finished");
            switch (step) {
                case ShuffleMessage::Step::ask: enqueue(rank, header, encoding); break;
                case ShuffleMessage::Step::filled_wants_receipt:
                    channel_.send(rank, make_tag(Kind::receipt), bytes_of(header.slot));
                    [[fallthrough]];
                case ShuffleMessage::Step::filled: accept(rank, header.slot); break;
                case ShuffleMessage::Step::end: end(rank); break;
                default: refuse(rank, "sent an unknown message");
            }
            served = true;
        }
        while (grant_next()) served = true;
    } catch (...) {
        // Fail under the lock, or another thread could miss the lost message and finish.
        channel_.fail(current_error());
        throw;
    }
    return served;
}

void Receiver::ask_own(const ParcelHeader& header) {
    const std::lock_guard lock(mutex_);
    if (!abandoned_) enqueue(channel_.rank(), header);
}

Block Receiver::take_own(std::uint32_t slot) {
    const std::lock_guard lock(mutex_);
    const auto found = grants_.find({channel_.rank(), slot});
    if (found == grants_.end() || !found->second.block) return {};
    return std::move(grants_.extract(found).mapped().block);
}

bool Receiver::complete() const {
    const std::lock_guard lock(mutex_);
    return unended_.empty();
}

std::set<int> Receiver::unended() const {
    const std::lock_guard lock(mutex_);
    return unended_;
}

void Receiver::abandon() noexcept {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    reservation_.reset();
    queue_.clear();
    for (auto& [id, grant] : grants_) {
        if (!grant.block || id.first == channel_.rank()) continue;
        if (channel_.path(id.first) == Path::shm) {
            channel_.retire(grant.block.memory());
        } else {
            channel_.cancel(grant.transfer);
        }
    }
    grants_.clear();
}

void Receiver::enqueue(int rank, const ParcelHeader& header, Encoding encoding) {
    if (!header.plausible() || !encoding.plausible(header.bytes()) ||
        (encoding.codec != Codec::none && channel_.path(rank) == Path::shm) ||
        grants_.contains({rank, header.slot})) {
        refuse(rank, "asked room for an impossible parcel");
    }
    auto& grant = grants_[{rank, header.slot}];
    grant.header = header;
    grant.encoding = encoding;
    queue_.emplace_back(rank, header.slot);
}

bool Receiver::grant_next() {
    if (queue_.empty()) return false;
    const auto rank = queue_.front().first;
    auto& grant = grants_.at(queue_.front());
    const auto& header = grant.header;
    if (!reservation_) {
        reservation_.emplace(
            account_, header.bytes(), Use::records, channel_.rank(),
            [this] { channel_.wake_task(); },
            header.tag.content == Content::payload ? Pinning::wanted : Pinning::none);
    }
    grant.block = reservation_->take();
    if (!grant.block) return false;
    reservation_.reset();
    queue_.pop_front();

    if (rank == channel_.rank()) {
        channel_.wake_task();
        return true;
    }
    if (channel_.path(rank) == Path::shm) {
        const auto offset = channel_.runtime().heap().offset_of(grant.block.data());
        channel_.send(rank, make_tag(Kind::grant, header.slot), bytes_of(offset));
        return true;
    }
    grant.transfer.enclosing = grant.block.bytes();
    channel_.expect(grant.transfer, rank, make_tag(Kind::parcel, header.slot),
                    {grant.block.data(), grant.encoding.bytes(header.bytes())});
    channel_.send(rank, make_tag(Kind::remote_grant, header.slot));
    return true;
}

void Receiver::accept(int rank, std::uint32_t slot) {
    const auto found = grants_.find({rank, slot});
    if (found == grants_.end() || !found->second.block) {
        refuse(rank, "sent a parcel that it had no room for");
    }
    auto& grant = found->second;
    if (channel_.path(rank) != Path::shm && !grant.transfer.is(Transfer::State::done)) {
        blame(rank, ErrorCode::peer_lost, "a parcel from {} was cut short", channel_.name(rank));
    }
    if (!decompress_in_place(grant.encoding, grant.block.bytes().first(grant.header.bytes())) ||
        !Parcel(rank, grant.header, grant.block.memory()).well_formed(owned_)) {
        refuse(rank, "sent a malformed parcel");
    }
    store_.add(rank, grant.header, std::move(grant.block));
    grants_.erase(found);
}

void Receiver::end(int rank) {
    const auto grant = grants_.lower_bound({rank, 0});
    if (grant != grants_.end() && grant->first.first == rank) {
        refuse(rank, "finished with a parcel unsent");
    }
    unended_.erase(rank);
}

void Receiver::refuse(int rank, std::string_view action) const {
    blame(rank, ErrorCode::mismatch, "{} broke the shuffle's protocol: it {}", channel_.name(rank),
          action);
}

}  // namespace faro::shuffle
