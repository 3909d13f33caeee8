#include "collectives/shuffle/send/background_sends.hpp"

#include "collectives/shuffle/send/insert_wait.hpp"

#include <algorithm>
#include <bitset>

namespace faro::shuffle {

void BackgroundSends::add(Send send) {
    if (send.parcels.empty()) return;
    {
        const std::lock_guard lock(mutex_);
        // After clear(), nothing would advance this send or free its memory.
        if (channel_.failed()) throw Error(channel_.failure());
        entries_.emplace_back().send = std::move(send);
    }
    channel_.wake_task();
}

Progress BackgroundSends::advance() {
    const std::lock_guard lock(mutex_);
    if (entries_.empty()) return Progress::done;
    if (channel_.failed()) throw Error(channel_.failure());
    bool moved = false;
    std::bitset<most_slots> busy;
    try {
        for (auto next = entries_.begin(); next != entries_.end();) {
            const auto entry = next++;
            auto& [send, op] = *entry;
            if (busy[entry->slot()]) continue;
            if (!op) op.emplace(channel_, receiver_, send.parcels, send.meter);
            const auto progress = op->advance();
            moved |= progress != Progress::idle;
            busy[entry->slot()] = progress != Progress::done;
            if (progress != Progress::done) continue;
            entries_.erase(entry);
            channel_.wake_task();
        }
    } catch (...) {
        // Fail under the lock, or another thread could go on with a send that is half done.
        channel_.fail(current_error());
        throw;
    }
    if (entries_.empty()) return Progress::done;
    return moved ? Progress::moved : Progress::idle;
}

void BackgroundSends::wait(std::uint32_t slot, std::size_t most) {
    const auto step = [&] {
        const auto progress = advance();
        if (count(slot) <= most) return Progress::done;
        return progress == Progress::idle ? Progress::idle : Progress::moved;
    };
    if (count(slot) > most)
        wait_in_insert(channel_, step, [&](std::set<int>& ranks) { add_awaited(ranks); });
    // The sends may be gone because clear() has dropped them.
    if (channel_.failed()) throw Error(channel_.failure());
}

void BackgroundSends::add_awaited(std::set<int>& ranks) {
    const std::lock_guard lock(mutex_);
    for (auto& [send, op] : entries_) {
        if (op) std::ranges::copy(op->awaited(), std::inserter(ranks, ranks.end()));
    }
}

bool BackgroundSends::has_transfers() const noexcept {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(entries_,
                               [](auto& each) { return each.op && each.op->under_way(); });
}

void BackgroundSends::clear() noexcept {
    const std::lock_guard lock(mutex_);
    entries_.clear();
}

std::size_t BackgroundSends::count(std::uint32_t slot) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::count(entries_, slot, &Entry::slot);
}

}  // namespace faro::shuffle
