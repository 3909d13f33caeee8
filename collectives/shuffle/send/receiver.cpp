#include "collectives/shuffle/send/receiver.hpp"

#include <algorithm>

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
            Reader reader(message->bytes);
            const auto said = reader.get<ShuffleMessage>();
            const auto slot = said.header.slot;
            const int rank = message->rank;
            if (!unended_.contains(rank)) refuse(rank, "went on after it had finished");
            switch (said.step) {
                case Step::ask:
                case Step::ask_staged:
                case Step::ask_direct:
                case Step::ask_probe: enqueue(rank, said); break;
                case Step::filled_wants_receipt:
                    channel_.send(rank, make_tag(Kind::receipt), bytes_of(slot));
                    [[fallthrough]];
                case Step::filled: accept(rank, slot, reader.rest()); break;
                case Step::withdraw: grants_.erase(find_granted(rank, slot)); break;
                case Step::end: end(rank); break;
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

void Receiver::ask_own(const ParcelHeader& header, Step ask) {
    const std::lock_guard lock(mutex_);
    if (!abandoned_) enqueue(channel_.rank(), {ask, header});
}

std::optional<std::shared_ptr<std::byte>> Receiver::own_room(std::uint32_t slot) {
    const std::lock_guard lock(mutex_);
    const auto found = grants_.find({channel_.rank(), slot});
    if (found == grants_.end() || !found->second.answered) return std::nullopt;
    auto room = found->second.target().memory();
    if (!room) grants_.erase(found);
    return room;
}

void Receiver::accept_own(std::uint32_t slot, ByteView host_part) {
    const std::lock_guard lock(mutex_);
    if (!abandoned_) accept(channel_.rank(), slot, host_part);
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
        if (!grant.answered || id.first == channel_.rank()) continue;
        if (channel_.path(id.first) == Path::shm) {
            channel_.retire(grant.target().memory());
        } else {
            channel_.cancel(grant.transfer);
        }
    }
    grants_.clear();
}

void Receiver::enqueue(int rank, const ShuffleMessage& ask) {
    const auto& [step, header, encoding] = ask;
    if (!header.plausible() || !encoding.plausible(header.bytes()) ||
        (encoding.codec != Codec::none && channel_.path(rank) == Path::shm) ||
        (step != Step::ask && header.gpu_bytes() == 0) || grants_.contains({rank, header.slot})) {
        refuse(rank, "asked room for an impossible parcel");
    }
    auto& grant = grants_[{rank, header.slot}];
    grant.ask = step;
    grant.header = header;
    grant.encoding = encoding;
    grant.wants_gpu = step != Step::ask;
    queue_.emplace_back(rank, header.slot);
}

bool Receiver::grant_next() {
    if (queue_.empty()) return false;
    const auto id = queue_.front();
    const auto rank = id.first;
    auto& grant = grants_.at(id);
    const auto& header = grant.header;
    if (grant.wants_gpu && !reserve_on_gpu(rank, grant)) return false;
    if (!grant.is_direct() || grant.on_gpu) {
        grant.block =
            reserve(account_, header.bytes() - (grant.is_direct() ? header.host_part_at() : 0),
                    grant.ask == Step::ask_staged ? Pinning::wanted : Pinning::none);
        if (!grant.block) return false;
    }
    queue_.pop_front();
    grant.answered = true;
    if (rank == channel_.rank()) {
        channel_.wake_task();
    } else if (grant.is_direct()) {
        answer_direct(rank, grant);
        if (!grant.on_gpu) grants_.erase(id);
    } else {
        answer(rank, grant);
    }
    return true;
}

/// Empty until there is room.
Block Receiver::reserve(Account& account, std::size_t bytes, Pinning pinning) {
    if (!reservation_) {
        reservation_.emplace(
            account, bytes, Use::records, channel_.rank(), [this] { channel_.wake_task(); },
            pinning);
    }
    auto block = reservation_->take();
    if (block) reservation_.reset();
    return block;
}

/// False while older parcels are spilled to make room. The parcel may also end up with no room.
bool Receiver::reserve_on_gpu(int rank, Grant& grant) {
    const auto bytes = grant.header.gpu_bytes();
    const bool refused = grant.is_direct() && rank != channel_.rank() &&
                         (!channel_.runtime().settings().gpu_direct ||
                          (channel_.path(rank) != Path::shm && !channel_.takes_gpu_memory(rank)));
    auto* const account = refused ? nullptr : store_.gpu_account();
    try {
        if (account != nullptr && bytes <= account->largest_block()) {
            grant.on_gpu = reserve(*account, bytes, Pinning::none);
            if (!grant.on_gpu) return false;
        }
    } catch (const Error&) {
        // The program has filled the GPU, or spilling has failed. Host memory may still have room.
        reservation_.reset();
    }
    grant.wants_gpu = false;
    return true;
}

void Receiver::answer(int rank, Grant& grant) {
    const auto& header = grant.header;
    if (channel_.path(rank) == Path::shm) {
        const auto offset = channel_.runtime().heap().offset_of(grant.block.data());
        return channel_.send(rank, make_tag(Kind::grant, header.slot), bytes_of(offset));
    }
    grant.transfer.enclosing = grant.block.bytes();
    channel_.expect(grant.transfer, rank, make_tag(Kind::parcel, header.slot),
                    {grant.block.data(), grant.encoding.bytes(header.bytes())});
    channel_.send(rank, make_tag(Kind::remote_grant, header.slot));
}

void Receiver::answer_direct(int rank, Grant& grant) {
    GpuReply reply{grant.on_gpu ? 1U : 0U};
    if (grant.on_gpu && channel_.path(rank) == Path::shm) {
        reply.address = store_.gpu().heap().publish(grant.on_gpu.data());
    } else if (grant.on_gpu) {
        grant.transfer.on_gpu = true;
        channel_.expect(grant.transfer, rank, make_tag(Kind::parcel, grant.header.slot),
                        grant.on_gpu.bytes().first(grant.header.gpu_bytes()));
    }
    channel_.send(rank, make_tag(Kind::gpu_reply, grant.header.slot), bytes_of(reply));
}

Receiver::Grants::iterator Receiver::find_granted(int rank, std::uint32_t slot) {
    const auto found = grants_.find({rank, slot});
    if (found == grants_.end() || !found->second.answered)
        refuse(rank, "sent a parcel that it had no room for");
    if (!found->second.transfer.is(Transfer::State::done) && rank != channel_.rank() &&
        channel_.path(rank) != Path::shm) {
        blame(rank, ErrorCode::peer_lost, "a parcel from {} was cut short", channel_.name(rank));
    }
    return found;
}

void Receiver::accept(int rank, std::uint32_t slot, ByteView host_part) {
    const auto found = find_granted(rank, slot);
    auto& grant = found->second;
    const auto& header = grant.header;
    if (grant.is_direct()) {
        accept_direct(rank, grant, host_part);
    } else if (rank != channel_.rank() &&
               (!decompress_in_place(grant.encoding, grant.block.bytes().first(header.bytes())) ||
                !Parcel(rank, header, grant.block.memory()).well_formed(owned_))) {
        refuse(rank, "sent a malformed parcel");
    } else if (grant.ask == Step::ask_staged) {
        store_.add_staged(rank, header, std::move(grant.block), std::move(grant.on_gpu));
    } else {
        store_.add(rank, header, std::move(grant.block));
    }
    grants_.erase(found);
}

void Receiver::accept_direct(int rank, Grant& grant, ByteView host_part) {
    const auto& header = grant.header;
    if (grant.ask == Step::ask_probe) {
        if (host_part.size() != header.gpu_bytes()) refuse(rank, "sent a malformed probe");
        Bytes arrived(host_part.size());
        store_.gpu().copy(arrived.data(), grant.on_gpu.data(), arrived.size());
        const GpuReply verdict{std::ranges::equal(arrived, host_part) ? 1U : 0U};
        return channel_.send(rank, make_tag(Kind::gpu_reply, header.slot), bytes_of(verdict));
    }
    const bool whole = host_part.size() == header.bytes() - header.host_part_at();
    if (whole) std::ranges::copy(host_part, grant.block.data());
    if (!whole || !Parcel(rank, header, {}, grant.block.memory()).well_formed(owned_))
        refuse(rank, "sent a malformed parcel");
    store_.add_on_gpu(rank, header, std::move(grant.on_gpu), std::move(grant.block));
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
