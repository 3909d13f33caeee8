#include "lib/memory/budget.hpp"

#include "lib/base/error.hpp"
#include "lib/base/thread.hpp"
#include "lib/base/units.hpp"

#include <bit>

namespace faro {

Budget::Budget(std::shared_ptr<Heap> heap, std::size_t limit, Duration idle_time)
    : heap_(std::move(heap)), limit_(limit), idle_time_(idle_time) {}

Budget::~Budget() {
    {
        const std::lock_guard lock(mutex_);
        closing_ = true;
    }
    changed_.notify_one();
    if (drainer_.joinable()) drainer_.join();
}

std::size_t Budget::held() const {
    const std::lock_guard lock(mutex_);
    return held_;
}

std::size_t Budget::pooled() const {
    const std::lock_guard lock(mutex_);
    return pooled_;
}

std::size_t Budget::give_back(std::size_t bytes) {
    std::vector<Pages> evicted;
    std::size_t freed = 0;
    const std::lock_guard lock(mutex_);
    while (freed < bytes && !pool_.empty()) {
        auto largest = pool_.extract(std::prev(pool_.end()));
        pooled_ -= largest.key();
        freed += largest.key();
        evicted.push_back(std::move(largest.mapped()));
    }
    return freed;
}

std::size_t Budget::round_up(std::size_t bytes) noexcept {
    const auto step = std::max(Heap::alignment, std::bit_floor(bytes) / 16);
    return std::max(step, (bytes + step - 1) / step * step);
}

Budget::Pages Budget::take_pages(std::size_t bytes) {
    // Freed outside the lock, since giving pages back to the system is slow.
    std::vector<Pages> evicted;
    {
        const std::lock_guard lock(mutex_);
        last_use_ = Clock::now();
        if (auto warm = pool_.extract(bytes)) {
            pooled_ -= bytes;
            return std::move(warm.mapped());
        }
        while (pooled_ > limit_ - held_) {
            auto largest = pool_.extract(std::prev(pool_.end()));
            pooled_ -= largest.key();
            evicted.push_back(std::move(largest.mapped()));
        }
    }
    evicted.clear();
    return heap_->allocate(bytes);
}

void Budget::pool(Pages pages, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (pooled_ + bytes > limit_ - held_) return;
    if (!drainer_.joinable()) drainer_ = start_thread("faro-pool", [this] { drain_when_idle(); });
    if (pool_.empty()) changed_.notify_one();
    pool_.emplace(bytes, std::move(pages));
    pooled_ += bytes;
    last_use_ = Clock::now();
}

void Budget::drain_when_idle() {
    std::unique_lock lock(mutex_);
    while (!closing_) {
        if (pool_.empty()) {
            changed_.wait(lock);
        } else if (const auto due = last_use_ + idle_time_; Clock::now() < due) {
            changed_.wait_until(lock, due);
        } else {
            auto idle = pool_.extract(pool_.begin());
            pooled_ -= idle.key();
            lock.unlock();
            idle = {};
            lock.lock();
        }
    }
}

Block::~Block() {
    // First, so that the pool has room for the pages.
    if (account_) account_->refund(size_);
    memory_.reset();
}

void Block::swap(Block& other) noexcept {
    account_.swap(other.account_);
    memory_.swap(other.memory_);
    std::swap(size_, other.size_);
}

Block Account::try_take(std::size_t bytes) {
    Block block;
    if (bytes > limit()) return block;
    bytes = Budget::round_up(bytes);
    if (!charge(bytes)) return block;
    block.account_ = shared_from_this();
    block.size_ = bytes;

    auto pages = budget_->take_pages(bytes);
    auto* const data = pages.get();
    block.memory_ = {data, [pages = std::move(pages), bytes, budget = std::weak_ptr(budget_),
                            birthplace = Birthplace()](std::byte*) mutable {
                         if (birthplace.forked()) return;
                         try {
                             if (const auto home = budget.lock()) {
                                 home->pool(std::move(pages), bytes);
                             }
                         } catch (const std::exception&) {
                             // Pages that cannot be pooled go back to the system.
                         }
                     }};
    return block;
}

Block Account::take(std::size_t bytes, int rank) {
    if (auto block = try_take(bytes)) return block;
    const auto mine = held();
    if (cap_ <= budget_->limit() && Budget::round_up(bytes) > cap_ - mine) {
        blame(rank, ErrorCode::out_of_resources,
              "rank {} holds {} for this shuffle and needs {} more, but its memory_limit is {}; "
              "raise it, or use more ranks",
              rank, format_bytes(mine), format_bytes(bytes), format_bytes(cap_));
    }
    blame(rank, ErrorCode::out_of_resources,
          "rank {} holds {} for its shuffles and needs {} more, but its memory limit is {}; raise "
          "FARO_MEMORY_LIMIT, destroy finished shuffles, or use more ranks",
          rank, format_bytes(budget_->held()), format_bytes(bytes), format_bytes(budget_->limit()));
}

std::size_t Account::held() const {
    const std::lock_guard lock(budget_->mutex_);
    return held_;
}

std::size_t Account::peak() const {
    const std::lock_guard lock(budget_->mutex_);
    return peak_;
}

bool Account::charge(std::size_t bytes) {
    const std::lock_guard lock(budget_->mutex_);
    if (bytes > cap_ - held_ || bytes > budget_->limit_ - budget_->held_) return false;
    held_ += bytes;
    budget_->held_ += bytes;
    peak_ = std::max(peak_, held_);
    return true;
}

void Account::refund(std::size_t bytes) noexcept {
    const std::lock_guard lock(budget_->mutex_);
    held_ -= bytes;
    budget_->held_ -= bytes;
}

}  // namespace faro
