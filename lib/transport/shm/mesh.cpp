#include "lib/transport/shm/mesh.hpp"

#include <algorithm>

namespace faro::shm {
namespace {

/// The most that a reader copies straight from a sender in one step: about a millisecond's worth,
/// and far below the 2 GiB at which process_vm_readv stops short.
constexpr std::size_t direct_step = 4 * MiB;

std::size_t round_up(std::size_t bytes) {
    return (bytes + line_pair - 1) / line_pair * line_pair;
}

std::atomic_ref<std::uint64_t> written_of(Letter& letter) {
    return std::atomic_ref(letter.place.written);
}

}  // namespace

Mesh::Mesh(Board::Use use, const Segment& heap, Board board, std::size_t index,
           std::span<const Partner> partners, const Tuning& tuning)
    : use_(use), heap_(heap), board_(board), tuning_(tuning) {
    for (const auto& partner : partners) {
        lanes_.push_back({.ours = &board.mailbox(use, partner.index),
                          .theirs = &partner.board.mailbox(use, index),
                          .bell = &partner.neighbor->lobby->bell,
                          .opened = 0,
                          .rank = partner.rank,
                          .neighbor = partner.neighbor,
                          .revoked = &partner.board.revoked()});
        all_read_directly_ &= partner.neighbor->outgoing->reads_directly;
    }
}

Tier Mesh::choose_tier(ByteView block, std::size_t readers, bool readable) const {
    return tuning_.choose({.bytes = block.size(),
                           .readers = readers,
                           .in_heap = heap_.locate(block.data(), block.size()).has_value(),
                           .readable = readable,
                           .streaming = streaming_});
}

void Mesh::post_each(const Stamp& stamp) {
    common_ = false;
    std::size_t rings = 0;
    for (auto& lane : lanes_) {
        auto& out = lane.out;
        out.tier = out.block.size() <= mailbox_bytes
                       ? Tier::mailbox
                       : choose_tier(out.block, 1, lane.neighbor->outgoing->reads_directly);
        if (out.tier == Tier::chunks) {
            ++rings;
        } else {
            post(lane, stamp);
        }
    }
    std::span room(board_.staging(use_, round_ % 2), Board::staging_bytes);
    for (auto* lane = lanes_.data(); rings > 0; ++lane) {
        auto& out = lane->out;
        if (out.tier != Tier::chunks) continue;
        const auto share = room.size() / rings-- / line_pair * line_pair;
        out.ring = room.first(std::min({round_up(out.block.size()), tuning_.ring_bytes(), share}));
        room = room.subspan(out.ring.size());
        out.written = std::min({out.block.size(), out.ring.size(), tuning_.chunk_bytes()});
        std::memcpy(out.ring.data(), out.block.data(), out.written);
        post(*lane, stamp);
    }
}

void Mesh::post_common(const Stamp& stamp, ByteView block) {
    if (lanes_.empty()) return;
    common_ = true;
    const auto tier = block.size() <= first_line_bytes
                          ? Tier::mailbox
                          : choose_tier(block, lanes_.size(), all_read_directly_);
    const std::span ring(board_.staging(use_, round_ % 2),
                         std::min(tuning_.ring_bytes(), Board::staging_bytes));
    const auto written = std::min({block.size(), ring.size(), tuning_.chunk_bytes()});
    if (tier == Tier::chunks) std::memcpy(ring.data(), block.data(), written);
    for (auto& lane : lanes_) {
        lane.out.block = block;
        lane.out.tier = tier;
        lane.out.ring = ring;
        lane.out.written = written;
        post(lane, stamp);
    }
}

void Mesh::post(Lane& lane, const Stamp& stamp) noexcept {
    auto& out = lane.out;
    auto& letter = lane.ours->slots[round_ % 2];
    const auto bytes = out.block.size();
    if (out.tier == Tier::mailbox) {
        // The partner may be polling the first line, so that is written last, all at once.
        const auto head = std::min(bytes, first_line_bytes);
        copy_bytes(letter.payload.data() + head, out.block.data() + head, bytes - head);
        copy_bytes(letter.payload.data(), out.block.data(), head);
    } else {
        if (out.tier == Tier::chunks) {
            letter.place = {board_.offset_of(out.ring.data()), out.ring.size(), out.written};
        } else if (out.tier == Tier::shared) {
            letter.place = {heap_.locate(out.block.data(), bytes).value_or(0), 0, 0};
        } else {
            letter.place = {reinterpret_cast<std::uintptr_t>(out.block.data()), 0, 0};
        }
        out.taken_at_end += bytes;
        out.active = out.tier != Tier::chunks || out.written < bytes;
        sending_ += out.active ? 1 : 0;
    }
    letter.tier = out.tier;
    letter.stamp = stamp;
    letter.bytes = bytes;
    letter.round.store(round_, std::memory_order_release);
    lane.has_news = has_news_ = true;
    sent_[static_cast<std::size_t>(out.tier)] += bytes;
}

void Mesh::open(Lane& lane, const Letter& letter, std::span<std::byte> target) {
    lane.opened = round_;
    --unread_;
    const auto tier = letter.tier;
    if (tier == Tier::mailbox && target.size() <= mailbox_bytes) {
        return copy_bytes(target.data(), letter.payload.data(), target.size());
    }
    lane.in = {.target = target, .tier = tier, .active = true, .source = {}};
    const auto extent = tier == Tier::chunks ? letter.place.ring_bytes : target.size();
    if ((tier == Tier::chunks || tier == Tier::shared) && extent > 0) {
        lane.in.source = {lane.neighbor->segment->at(letter.place.start, extent), extent};
    } else if (tier == Tier::single_copy) {
        lane.in.address = letter.place.start;
    } else {
        blame(lane.rank, ErrorCode::mismatch, "rank {} posted a malformed letter", lane.rank);
    }
    ++receiving_;
}

bool Mesh::move_blocks() {
    bool moved = false;
    if (common_ && sending_ > 0 && lanes_[0].out.tier == Tier::chunks) moved |= write_chunk(lanes_);
    for (auto& lane : lanes_) {
        if (lane.in.active) moved |= read_some(lane);
        if (!lane.out.active) continue;
        if (lane.out.tier == Tier::chunks) {
            if (!common_) moved |= write_chunk({&lane, 1});
        } else if (taken_by(lane) == lane.out.block.size()) {
            lane.out.active = false;
            --sending_;
            moved = true;
        }
    }
    return moved;
}

std::size_t Mesh::taken_by(const Lane& lane) noexcept {
    const auto missing = lane.out.taken_at_end - lane.theirs->taken.load(std::memory_order_acquire);
    // It may still be taking the last round's block.
    return lane.out.block.size() - std::min(missing, lane.out.block.size());
}

bool Mesh::write_chunk(std::span<Lane> readers) {
    const auto& out = readers.front().out;
    const auto at = out.written % out.ring.size();
    auto count =
        std::min({out.block.size() - out.written, out.ring.size() - at, tuning_.chunk_bytes()});
    if (out.written >= out.ring.size()) {
        for (const auto& reader : readers) {
            count = std::min(count, taken_by(reader) + out.ring.size() - out.written);
        }
    }
    if (count == 0) return false;
    std::memcpy(out.ring.data() + at, out.block.data() + out.written, count);
    for (auto& reader : readers) {
        reader.out.written += count;
        written_of(reader.ours->slots[round_ % 2])
            .store(reader.out.written, std::memory_order_release);
        reader.has_news = has_news_ = true;
        reader.out.active = reader.out.written < out.block.size();
        sending_ -= reader.out.active ? 0 : 1;
    }
    return true;
}

bool Mesh::read_some(Lane& lane) {
    auto& in = lane.in;
    auto target = in.target.subspan(in.taken);
    if (in.tier == Tier::chunks) {
        const auto written =
            written_of(lane.theirs->slots[round_ % 2]).load(std::memory_order_acquire);
        const auto at = in.taken % in.source.size();
        target = target.first(std::min(
            {target.size(), written - in.taken, in.source.size() - at, tuning_.chunk_bytes()}));
        if (target.empty()) return false;
        copy_bytes(target.data(), in.source.data() + at, target.size(), streaming_);
    } else {
        target = target.first(std::min(target.size(), direct_step));
        if (!read_directly(lane, target)) return false;
    }
    in.taken += target.size();
    auto& taken = lane.ours->taken;
    taken.store(taken.load(std::memory_order_relaxed) + target.size(), std::memory_order_release);
    lane.has_news = has_news_ = true;
    in.active = in.taken < in.target.size();
    receiving_ -= in.active ? 0 : 1;
    return true;
}

/// False if the partner gave up or died. It then stays awaited until the news of why arrives.
bool Mesh::read_directly(Lane& lane, std::span<std::byte> target) {
    const auto& in = lane.in;
    if (lane.revoked->load(std::memory_order_relaxed)) return false;
    int error = 0;
    if (in.tier == Tier::shared) {
        copy_bytes(target.data(), in.source.data() + in.taken, target.size(), streaming_);
    } else {
        error = read_process(lane.neighbor->process, in.address + in.taken, target);
    }
    // The sender sets the flag before its caller gets the buffer back, so it is read after the
    // copy.
    std::atomic_thread_fence(std::memory_order_acquire);
    if (lane.revoked->load(std::memory_order_relaxed) || error == ESRCH) return false;
    if (error != 0) {
        blame(lane.rank, ErrorCode::system, "cannot copy from the send buffer of rank {}: {}",
              lane.rank, errno_text(error));
    }
    return true;
}

void Mesh::ring_bells() noexcept {
    has_news_ = false;
    Bell::fence();
    for (auto& lane : lanes_) {
        if (std::exchange(lane.has_news, false)) lane.bell->ring_after_fence(Bell::letters);
    }
}

void Mesh::add_awaited(std::vector<int>& ranks) const {
    for (std::size_t index = 0; index < lanes_.size(); ++index) {
        const auto& lane = lanes_[index];
        const bool owes_receipt = lane.out.active && taken_by(lane) < (lane.out.tier == Tier::chunks
                                                                           ? lane.out.written
                                                                           : lane.out.block.size());
        if (peek(index) == nullptr || lane.in.active || owes_receipt) ranks.push_back(lane.rank);
    }
}

}  // namespace faro::shm
