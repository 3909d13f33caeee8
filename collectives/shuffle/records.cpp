// Reading a partition, piece by piece.
#include "collectives/shuffle/store.hpp"
#include "lib/base/error.hpp"
#include "lib/base/units.hpp"

#include <cstdlib>
#include <cstring>

namespace faro {
namespace {

using Part = Records::Contents::Part;

/// With many partitions a piece is a record or two, and each would otherwise wait for memory.
constexpr std::size_t look_ahead = 8;

/// The fragments of the record that starts at `parts.front()`.
std::span<const Part> fragments_of(std::span<const Part> parts) {
    const auto& first = *parts.front().parcel;
    const auto whole = first.shape().whole_bytes;
    std::size_t count = 0;
    std::size_t bytes = 0;
    while (count < parts.size() && bytes < whole &&
           parts[count].parcel->shape().whole_bytes == whole) {
        bytes += parts[count++].parcel->shape().data_bytes;
    }
    if (bytes != whole) {
        blame(first.source(), ErrorCode::mismatch,
              "shuffle: rank {} sent {} bytes of a record of {}", first.source(), bytes, whole);
    }
    return parts.first(count);
}

/// The record may be larger than the memory limit, so it goes into memory that is the caller's.
shuffle::Piece join(std::span<const Part> fragments) {
    const auto bytes = fragments.front().parcel->shape().whole_bytes;
    const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(std::malloc(bytes)), std::free);
    if (!memory) {
        fail(ErrorCode::out_of_resources, "shuffle: no memory to read a record of {}",
             format_bytes(bytes));
    }
    auto* next = memory.get();
    for (const auto& fragment : fragments) {
        const auto piece = fragment.parcel->piece(fragment.stretch);
        std::memcpy(next, piece.data, piece.first_bytes);
        next += piece.first_bytes;
    }
    return {memory, memory.get(), 1, bytes, nullptr};
}

}  // namespace

void Records::Iterator::next_piece() {
    const auto parts = std::span(contents_->parts).subspan(piece_);
    if (parts.empty()) return;
    if (contents_->birthplace.forked()) {
        fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's Shuffle");
    }
    if (parts.size() > look_ahead) parts[look_ahead].parcel->read_ahead(parts[look_ahead].stretch);
    const auto& parcel = *parts.front().parcel;
    const bool split = parcel.shape().whole_bytes > parcel.shape().data_bytes;
    const auto used = split ? fragments_of(parts) : parts.first(1);
    auto piece = split ? join(used) : parcel.piece(parts.front().stretch);

    piece_ += used.size();
    left_ = piece.records;
    offsets_ = piece.offsets;
    record_.memory_ = std::move(piece.memory);
    record_.data_ = piece.data;
    record_.size_ = piece.first_bytes;
    record_.source_ = parcel.source();
}

}  // namespace faro
