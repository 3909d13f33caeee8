#include "collectives/table/post.hpp"

#include "collectives/table/piece.hpp"

namespace faro::table {
namespace {

/// Their positions fill 256 KiB, and so stay in the second-level cache.
constexpr std::size_t most_listed = 65536;

void require_open(bool open) {
    if (!open) fail(ErrorCode::invalid_argument, "it called finish() during an insert");
}

}  // namespace

Post::Post(Shuffle::State& shuffle) : shuffle_(shuffle), placement_(shuffle.terms().placement) {
    if (positions() > most_listed) return;
    for (std::size_t partition = 0; partition < positions(); ++partition) {
        position_of_.push_back(placement_.position_of(partition));
    }
}

void Post::locate(std::span<std::uint32_t> partitions) const noexcept {
    if (position_of_.empty()) {
        for (auto& partition : partitions) partition = placement_.position_of(partition);
    } else {
        for (auto& partition : partitions) partition = position_of_[partition];
    }
}

std::size_t Post::notes() const noexcept {
    const std::size_t last = positions() - 1;
    return last - (last + ranks() - rank()) % ranks();
}

void Post::insert(shuffle::Position position, ByteView record) const {
    auto& outbox = shuffle_.outbox();
    require_open(outbox.try_insert(position, record) || outbox.insert(position, record));
}

void Post::place(std::span<const shuffle::Entry> entries, const shuffle::Author& author,
                 std::byte* packing) const {
    require_open(shuffle_.outbox().place(entries, author, packing));
}

void Post::dictate(shuffle::Position position, std::size_t bytes,
                   const shuffle::Dictation& dictation) const {
    require_open(shuffle_.outbox().dictate(position, bytes, dictation));
}

void Post::announce(std::string head, std::size_t bytes,
                    const shuffle::Dictation& dictation) const {
    head.resize(padded(head.size()));
    const bool staged = bytes <= most_staged;
    if (staged && bytes > 0) dictation([&](ByteView part) { head += as_text(part); });
    for (int turn = 0; turn < ranks(); ++turn) {
        const auto position = placement_.positions_of((rank() + turn) % ranks()).end - 1;
        if (staged) {
            insert(position, as_bytes(head));
            continue;
        }
        dictate(position, head.size() + bytes, [&](const auto& emit) {
            emit(as_bytes(head));
            dictation(emit);
        });
    }
}

}  // namespace faro::table
