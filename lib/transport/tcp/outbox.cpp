#include "lib/transport/tcp/outbox.hpp"

#include "lib/base/socket.hpp"

#include <algorithm>
#include <utility>

namespace faro::tcp {
namespace {

using Kind = FrameHeader::Kind;

/// Small frames share a buffer of up to this size, and so a system call.
constexpr std::size_t batch_size = 64 * KiB;

std::array<ByteView, 2> unsent(const FrameHeader& header, ByteView body, std::size_t sent) {
    const auto of_header = std::min(sent, sizeof header);
    return {bytes_of(header).subspan(of_header), body.subspan(sent - of_header)};
}

void append(Bytes& buffer, const std::array<ByteView, 2>& parts) {
    for (const auto part : parts) buffer.insert(buffer.end(), part.begin(), part.end());
}

}  // namespace

void Outbox::queue(const FrameHeader& header, ByteView body, std::size_t sent) {
    if (queued_.empty() || queued_.back().size() + body.size() > batch_size) queued_.emplace_back();
    append(queued_.back(), unsent(header, body, sent));
}

bool Outbox::settle_loan() {
    if (loans_.empty()) return false;
    auto* transfer = loans_.front();
    queue({.kind = transfer != nullptr ? Kind::seal : Kind::recall}, {});
    loans_.pop_front();
    if (transfer != nullptr) transfer->end(Transfer::State::done);
    return true;
}

void Outbox::forget(Transfer& transfer) {
    std::ranges::replace(loans_, &transfer, nullptr);
    const auto found = std::ranges::find(transfers_, &transfer, &Outgoing::transfer);
    if (found == transfers_.end()) return;
    if (found == transfers_.begin()) {
        if (piece_sent_ > 0) {
            // Padding would be cheaper, but could complete the peer's transfer with wrong bytes.
            append(queued_.emplace_front(), unsent(piece_, piece_body(), piece_sent_));
            if (found->lend && on_last_piece()) loans_.push_back(nullptr);
        }
        piece_offset_ = piece_sent_ = 0;
    }
    transfers_.erase(found);
}

void Outbox::fail_transfers() noexcept {
    for (const auto& outgoing : transfers_) outgoing.transfer->end(Transfer::State::failed);
    transfers_.clear();
    piece_offset_ = piece_sent_ = 0;
    for (auto& loan : loans_) {
        if (loan != nullptr) std::exchange(loan, nullptr)->end(Transfer::State::failed);
    }
}

void Outbox::say_farewell() {
    if (!transfers_.empty()) {
        auto& first = *transfers_.front().transfer;
        forget(first);
        first.end(Transfer::State::failed);
    }
    fail_transfers();
    queue({.kind = Kind::farewell}, {});
}

ByteView Outbox::piece_body() const {
    return transfers_.front().transfer->data.subspan(piece_offset_, piece_.length);
}

Outbox::Next Outbox::gather(Parts& parts) {
    std::size_t count = 0;
    if (piece_sent_ == 0) {
        for (const auto& batch : queued_) {
            parts[count] = to_iovec(ByteView(batch).subspan(count == 0 ? queued_sent_ : 0));
            if (++count == parts.size() - 1) return {std::span(parts).first(count)};
        }
    }
    if (transfers_.empty()) return {std::span(parts).first(count)};

    const auto [transfer, lend] = transfers_.front();
    const auto first = lend ? Kind::first_lent_piece : Kind::first_piece;
    const auto length = std::min(transfer->data.size() - piece_offset_, longest_piece);
    piece_ = {piece_offset_ == 0 ? first : Kind::next_piece, static_cast<std::uint32_t>(length),
              transfer->data.size(), transfer->tag};
    const auto [header, body] = unsent(piece_, piece_body(), piece_sent_);
    if (!header.empty()) parts[count++] = to_iovec(header);
    if (!lend) parts[count++] = to_iovec(body);
    return {std::span(parts).first(count), lend ? body : ByteView()};
}

void Outbox::advance(std::size_t count) {
    while (piece_sent_ == 0 && !queued_.empty()) {
        const auto left = queued_.front().size() - queued_sent_;
        if (count < left) {
            queued_sent_ += count;
            return;
        }
        count -= left;
        queued_.pop_front();
        queued_sent_ = 0;
    }
    piece_sent_ += count;
    if (piece_sent_ < sizeof piece_ + piece_.length) return;
    piece_sent_ = 0;
    if (!on_last_piece()) {
        piece_offset_ += piece_.length;
        return;
    }
    piece_offset_ = 0;
    const auto [transfer, lend] = transfers_.front();
    if (lend) loans_.push_back(transfer);
    transfers_.pop_front();
    if (!lend) transfer->end(Transfer::State::done);
}

}  // namespace faro::tcp
