#include "collectives/shuffle/inbox.hpp"

namespace faro::shuffle {

Inbox::Inbox(Channel& channel, Account& account, Store& store, Positions owned)
    : channel_(channel),
      account_(account),
      store_(store),
      owned_(owned),
      ended_(channel.size()),
      open_senders_(channel.size() - 1) {
    ended_[channel.rank()] = true;
}

bool Inbox::serve() {
    const std::lock_guard lock(mutex_);
    if (abandoned_) return false;
    bool served = false;
    try {
        while (const auto message = channel_.take(subject(Kind::note))) {
            const auto [step, shape] = Reader(message->bytes).get<Note>();
            if (ended_[message->rank]) refuse(message->rank, "went on after it had finished");
            switch (step) {
                case Note::Step::ask: grant(message->rank, shape); break;
                case Note::Step::filled: accept(message->rank, shape.lane); break;
                case Note::Step::end: end(message->rank); break;
                default: refuse(message->rank, "sent an unknown message");
            }
            served = true;
        }
    } catch (...) {
        // Under the lock, or another thread could go on past the lost note and finish.
        channel_.fail(current_error());
        throw;
    }
    return served;
}

Block Inbox::make_room(const Shape& shape) {
    return account_.take(shape.bytes(), channel_.rank());
}

void Inbox::accept_own(const Shape& shape, Block block) {
    auto parcel = std::make_shared<Parcel>(channel_.rank(), shape, block);
    store_.add(std::move(parcel), std::move(block));
}

bool Inbox::complete() const {
    const std::lock_guard lock(mutex_);
    return open_senders_ == 0;
}

std::vector<int> Inbox::unended() const {
    const std::lock_guard lock(mutex_);
    std::vector<int> ranks;
    for (int rank = 0; rank < channel_.size(); ++rank) {
        if (!ended_[rank]) ranks.push_back(rank);
    }
    return ranks;
}

void Inbox::abandon() noexcept {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    for (auto& [sender, open] : grants_) {
        if (channel_.path(sender.first) == Path::shm) {
            channel_.retire(open.block.memory());
        } else {
            channel_.cancel(open.transfer);
        }
    }
    grants_.clear();
}

void Inbox::grant(int rank, const Shape& shape) {
    if (!shape.plausible() || grants_.contains({rank, shape.lane})) {
        refuse(rank, "asked room for an impossible parcel");
    }
    auto block = make_room(shape);
    auto& open = grants_[{rank, shape.lane}];
    open.shape = shape;
    open.block = std::move(block);
    std::uint64_t offset = 0;
    if (channel_.path(rank) == Path::shm) {
        offset = channel_.runtime().heap().offset_of(open.block.data());
    } else {
        channel_.expect(open.transfer, rank, subject(Kind::parcel, shape.lane),
                        {open.block.data(), shape.bytes()});
    }
    channel_.send(rank, subject(Kind::grant, shape.lane), bytes_of(offset));
}

void Inbox::accept(int rank, std::uint32_t lane) {
    const auto found = grants_.find({rank, lane});
    if (found == grants_.end()) refuse(rank, "sent a parcel that it had no room for");
    auto& open = found->second;
    if (channel_.path(rank) != Path::shm && !open.transfer.is(Transfer::State::done)) {
        blame(rank, ErrorCode::peer_lost, "a parcel from {} was cut short", channel_.name(rank));
    }
    auto parcel = std::make_shared<Parcel>(rank, open.shape, open.block);
    auto block = std::move(open.block);
    grants_.erase(found);
    if (!parcel->well_formed(owned_)) refuse(rank, "sent a malformed parcel");
    store_.add(std::move(parcel), std::move(block));
}

void Inbox::end(int rank) {
    const auto open = grants_.lower_bound({rank, 0});
    if (open != grants_.end() && open->first.first == rank) {
        refuse(rank, "finished with a parcel unsent");
    }
    ended_[rank] = true;
    --open_senders_;
}

void Inbox::refuse(int rank, std::string_view deed) const {
    blame(rank, ErrorCode::mismatch, "{} broke the shuffle's protocol: it {}", channel_.name(rank),
          deed);
}

}  // namespace faro::shuffle
