#include "lib/memory/budget.hpp"

#include "lib/base/error.hpp"
#include "lib/base/thread.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/gpu_memory.hpp"

#include <algorithm>
#include <bit>

namespace faro {
namespace {

/// A smaller block is not worth pinning, nor rounding to whole pages.
constexpr std::size_t least_pinned = 16 * KiB;

/// The smallest staging buffer, and its packing memory.
constexpr std::size_t least_staging_block = 2 * KiB;

std::size_t left_of(std::size_t whole, std::size_t used) noexcept {
    return whole - std::min(whole, used);
}

}  // namespace

Budget::Budget(std::shared_ptr<Heap> heap, std::size_t limit, std::shared_ptr<GpuMemory> gpu,
               Duration idle_time)
    : heap_(std::move(heap)),
      gpu_(std::move(gpu)),
      idle_time_(idle_time),
      total_{std::max(limit, least_limit), reserve(std::max(limit, least_limit))} {}

Budget::Budget(std::shared_ptr<PageSource> heap, OnGpu gpu)
    : heap_(std::move(heap)), idle_time_(usual_idle_time), total_{gpu.limit, 0} {}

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
    return total_.held;
}

std::size_t Budget::pooled() const {
    const std::lock_guard lock(mutex_);
    return pooled_;
}

std::size_t Budget::give_back(std::size_t bytes) {
    std::size_t freed = 0;
    // Running shuffles refill the room, so spill at most the bytes that are held now.
    for (auto left = held();;) {
        std::vector<Pages> evicted;
        {
            const std::lock_guard lock(mutex_);
            freed += evict(left_of(bytes, freed), evicted);
        }
        evicted.clear();
        heap_->trim();
        if (freed >= bytes || left == 0) return freed;
        const auto spilled = spiller_.reclaim({.limit = limit()});
        if (spilled == 0) return freed;
        left = left_of(left, spilled);
    }
}

std::shared_ptr<std::byte> Budget::borrow(std::size_t bytes) {
    const SizeClass size_class(Pinning::none, round_up(bytes));
    Pages pages;
    {
        const std::lock_guard lock(mutex_);
        last_use_ = Clock::now();
        if (auto warm = pool_.extract(size_class)) {
            pooled_ -= size_class.second;
            pages = std::move(warm.mapped());
        }
    }
    return pooling(pages ? std::move(pages) : allocate(size_class.second), size_class);
}

std::size_t Budget::round_up(std::size_t bytes) noexcept {
    const auto step = std::max(Heap::alignment, std::bit_floor(bytes) / 16);
    return std::max(step, (bytes + step - 1) / step * step);
}

std::size_t Budget::reserve(std::size_t limit) noexcept {
    return std::min(limit / 8, 16 * MiB);
}

std::size_t Budget::Counters::room(Use use) const noexcept {
    return left_of(use == Use::spilling ? limit : limit - reserve, held);
}

/// Staging may take half of the limit. The last eighth is for threads whose share is nothing.
std::size_t Budget::Counters::staging_room(std::size_t mine) const noexcept {
    return left_of(limit / 8 * 3, staged - mine);
}

std::vector<Shortage> Budget::shortages() const {
    const std::lock_guard lock(mutex_);
    std::vector<Shortage> all;
    for (const auto* reservation : waiting_) {
        if (reservation->awaits_scratch()) continue;
        const auto& account = reservation->account_;
        const bool capped = account.capped(reservation->bytes_);
        all.push_back({&account, capped, capped ? account.limit() : limit()});
    }
    return all;
}

bool Budget::has_shortages() const noexcept {
    const std::lock_guard lock(mutex_);
    return !std::ranges::all_of(waiting_, &Reservation::awaits_scratch);
}

void Budget::refuse(const Account* account, const Error& cause) noexcept {
    const std::lock_guard lock(mutex_);
    waiting_.remove_if([&](Reservation* reservation) {
        if (account != nullptr && &reservation->account_ != account) return false;
        reservation->refusal_ = cause;
        reservation->stage_.store(Reservation::Stage::refused, std::memory_order_release);
        reservation->wake_();
        return true;
    });
    grant_reservations();
}

void Budget::grant_reservations() noexcept {
    for (auto next = waiting_.begin(); next != waiting_.end();) {
        auto& reservation = **next;
        if (reservation.lets_others_pass()) {
            ++next;
            continue;
        }
        if (!reservation.account_.try_charge(reservation.bytes_, reservation.use_)) return;
        next = waiting_.erase(next);
        reservation.stage_.store(Reservation::Stage::granted, std::memory_order_release);
        reservation.wake_();
    }
}

/// The caller frees `evicted` outside the lock, since giving pages back to the system is slow.
std::size_t Budget::evict(std::size_t bytes, std::vector<Pages>& evicted) {
    const auto before = pooled_;
    while (before - pooled_ < bytes && !pool_.empty()) {
        auto largest = pool_.extract(std::prev(pool_.end()));
        pooled_ -= largest.key().second;
        evicted.push_back(std::move(largest.mapped()));
    }
    return before - pooled_;
}

/// The program may have filled the GPU, while the pool holds blocks of other sizes.
Budget::Pages Budget::allocate(std::size_t bytes) {
    try {
        return heap_->allocate_to_fill(bytes);
    } catch (const Error& error) {
        std::vector<Pages> evicted;
        const std::lock_guard lock(mutex_);
        if (error.code() != ErrorCode::out_of_resources || evict(SIZE_MAX, evicted) == 0) throw;
    }
    return heap_->allocate_to_fill(bytes);
}

Budget::Pages Budget::pooling(Pages pages, SizeClass size_class) {
    auto* const data = pages.get();
    return {data, [pages = std::move(pages), size_class, home = weak_from_this(),
                   fork_guard = ForkGuard()](std::byte*) mutable {
                // Unpinning or unmapping would call CUDA, which does not survive a fork.
                // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
                if (fork_guard.forked()) return static_cast<void>(new Pages(std::move(pages)));
                try {
                    if (const auto alive = home.lock()) alive->pool(std::move(pages), size_class);
                } catch (const std::exception&) {
                    // Pages that cannot be pooled go back to the system.
                }
            }};
}

void Budget::pool(Pages pages, SizeClass size_class) {
    const auto bytes = size_class.second;
    std::vector<Pages> evicted;
    const std::lock_guard lock(mutex_);
    const auto room = limit() - total_.held;
    if (bytes > room) return;
    // Pages that were just used are more likely to be needed again than older ones.
    std::ignore = evict(left_of(pooled_ + bytes, room), evicted);
    if (!drainer_.joinable()) drainer_ = start_thread("faro-pool", [this] { drain_when_idle(); });
    if (pool_.empty()) changed_.notify_one();
    pool_.emplace(size_class, std::move(pages));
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
            pooled_ -= idle.key().second;
            const bool last = pool_.empty();
            lock.unlock();
            idle = {};
            if (last) heap_->trim();
            lock.lock();
        }
    }
}

Block::~Block() {
    // First, so that the pool has room for the pages.
    if (account_) {
        const std::lock_guard lock(account_->budget_->mutex_);
        account_->unstage(size_, use_);
        account_->refund(size_, use_);
    }
    memory_.reset();
}

void Block::swap(Block& other) noexcept {
    account_.swap(other.account_);
    memory_.swap(other.memory_);
    std::swap(size_, other.size_);
    std::swap(use_, other.use_);
}

Account::Account(std::shared_ptr<Budget> budget, std::size_t cap) noexcept
    : budget_(std::move(budget)), own_{budget_->limit(), budget_->total_.reserve} {
    cap = std::max(cap, Budget::least_limit);
    if (cap < own_.limit) own_ = {cap, Budget::reserve(cap)};
}

Block Account::try_take(std::size_t bytes, Use use, Pinning pinning) {
    if (bytes > limit()) return {};
    bytes = Budget::round_up(bytes);
    {
        const std::lock_guard lock(budget_->mutex_);
        const auto goes_first = [&](const Reservation* reservation) {
            return &reservation->account_ == this || !reservation->lets_others_pass();
        };
        if (use != Use::spilling && std::ranges::any_of(budget_->waiting_, goes_first)) return {};
        if (use == Use::staging ? !try_stage(bytes) : !try_charge(bytes, use)) return {};
    }
    return make_block(bytes, use, pinning);
}

std::optional<Block> Account::try_count(std::size_t bytes) {
    const std::lock_guard lock(budget_->mutex_);
    if (!budget_->waiting_.empty() || !try_stage(bytes)) return std::nullopt;
    std::optional<Block> block(std::in_place);
    block->account_ = shared_from_this();
    block->size_ = bytes;
    block->use_ = Use::staging;
    return block;
}

std::size_t Account::staging_share(std::size_t mine) const {
    const std::lock_guard lock(budget_->mutex_);
    return std::min(own_.staging_room(mine), budget_->total_.staging_room(mine)) / 3;
}

std::size_t Account::held() const {
    const std::lock_guard lock(budget_->mutex_);
    return own_.held;
}

std::size_t Account::peak() const {
    const std::lock_guard lock(budget_->mutex_);
    return peak_;
}

std::size_t Account::room() const {
    const std::lock_guard lock(budget_->mutex_);
    return std::min(own_.room(Use::records), budget_->total_.room(Use::records));
}

Shortage Account::shortage(std::size_t bytes) const {
    const std::lock_guard lock(budget_->mutex_);
    const bool by_cap = capped(Budget::round_up(bytes));
    return {this, by_cap, by_cap ? limit() : budget_->limit()};
}

bool Account::try_charge(std::size_t bytes, Use use) noexcept {
    if (bytes > own_.room(use) || bytes > budget_->total_.room(use)) return false;
    own_.held += bytes;
    budget_->total_.held += bytes;
    if (use == Use::scratch) budget_->scratch_ += bytes;
    peak_ = std::max(peak_, own_.held);
    return true;
}

bool Account::try_stage(std::size_t bytes) noexcept {
    const auto fits = [&](const Budget::Counters& counters) {
        return bytes <= left_of(counters.limit / 4, counters.staged);
    };
    if (!fits(own_) || !fits(budget_->total_) || !try_charge(bytes, Use::staging)) return false;
    own_.staged += bytes;
    budget_->total_.staged += bytes;
    return true;
}

void Account::refund(std::size_t bytes, Use use) noexcept {
    own_.held -= bytes;
    budget_->total_.held -= bytes;
    if (use == Use::scratch) budget_->scratch_ -= bytes;
    budget_->grant_reservations();
    if (use != Use::scratch) return;
    // Reservations that waited for this scratch may now need the spiller, and must wake it.
    for (auto* reservation : budget_->waiting_) {
        if (reservation->use_ == Use::scratch && reservation->announced_.exchange(false))
            reservation->wake_();
    }
}

void Account::unstage(std::size_t bytes, Use use) noexcept {
    if (use != Use::staging) return;
    own_.staged -= bytes;
    budget_->total_.staged -= bytes;
}

Block Account::make_block(std::size_t bytes, Use use, Pinning pinning) {
    Block block;
    block.account_ = shared_from_this();
    block.size_ = bytes;
    block.use_ = use;

    auto& budget = *budget_;
    auto* const device = budget.gpu_ ? budget.gpu_->device() : nullptr;
    if (device == nullptr || bytes < least_pinned) pinning = Pinning::none;
    Budget::Pages pages;
    std::vector<Budget::Pages> evicted;
    {
        const std::lock_guard lock(budget.mutex_);
        budget.last_use_ = Clock::now();
        const auto excess = [&] {
            // Under a cap, fresh pages replace pooled ones, or the process would grow past it.
            return std::max(left_of(budget.pooled_ + budget.total_.held, budget.limit()),
                            std::min(bytes, left_of(budget.pooled_ + own_.held, limit())));
        };
        // Rather than trade warm pages for fresh ones, waste a little.
        const auto slack = use == Use::records && excess() > 0 ? bytes / 4 : 0;
        const auto warm = budget.pool_.lower_bound({pinning, bytes});
        if (warm != budget.pool_.end() &&
            warm->first <= Budget::SizeClass(pinning, bytes + slack) &&
            try_charge(warm->first.second - bytes, use)) {
            block.size_ = warm->first.second;
            budget.pooled_ -= block.size_;
            pages = std::move(budget.pool_.extract(warm).mapped());
        } else {
            std::ignore = budget.evict(excess(), evicted);
        }
    }
    evicted.clear();
    const auto allocate = [&](std::size_t size) { return budget.heap_->allocate(size); };
    try {
        if (!pages && device != nullptr && pinning == Pinning::wanted)
            pages = device->allocate_pinned(bytes, allocate);
    } catch (const Error&) {
        // Pageable memory is slower, but works.
        pinning = Pinning::none;
    }
    if (!pages) pages = budget.allocate(bytes);
    block.memory_ = budget.pooling(std::move(pages), {pinning, block.size_});
    return block;
}

Reservation::Reservation(Account& account, std::size_t bytes, Use use, int rank,
                         std::function<void()> wake, Pinning pinning)
    : account_(account),
      bytes_(Budget::round_up(bytes)),
      use_(use),
      pinning_(pinning),
      wake_(std::move(wake)) {
    auto& budget = *account.budget_;
    const std::lock_guard lock(budget.mutex_);
    if (bytes > account.largest_block()) {
        blame(rank, ErrorCode::out_of_resources,
              "rank {} needs {} in one piece, which is too much for its memory limit of {}", rank,
              format_bytes(bytes), format_bytes(account.limit()));
    }
    // Several threads may have been offered the same share.
    while (use == Use::staging && bytes_ > least_staging_block &&
           bytes_ > std::min(budget.total_.staging_room(0), account.own_.staging_room(0))) {
        bytes_ /= 2;
    }
    const auto staged = use == Use::staging ? bytes_ : 0;
    for (const auto* counters : {&budget.total_, &account.own_}) {
        if (counters->staged + staged <= counters->limit / 2) continue;
        blame(rank, ErrorCode::out_of_resources,
              "rank {} inserts into too many shuffles at once, or from too many threads, for a "
              "memory limit of {}; raise it, or finish some first",
              rank, format_bytes(counters->limit));
    }
    if (budget.waiting_.empty() && !awaits_scratch() && account.try_charge(bytes_, use)) {
        stage_ = Stage::granted;
    } else {
        budget.waiting_.push_back(this);
        budget.grant_reservations();
    }
    account.own_.staged += staged;
    budget.total_.staged += staged;
}

Reservation::~Reservation() {
    // Locks even when taken, since the granting thread may still be inside `wake_`.
    const std::lock_guard lock(account_.budget_->mutex_);
    if (stage_ == Stage::taken) return;
    account_.budget_->waiting_.remove(this);
    account_.unstage(bytes_, use_);
    account_.refund(stage_ == Stage::granted ? bytes_ : 0, use_);
}

bool Reservation::awaits_scratch() const noexcept {
    const auto& budget = *account_.budget_;
    return use_ == Use::scratch && budget.scratch_ > 0 &&
           budget.scratch_ + bytes_ > budget.limit() / 8;
}

Block Reservation::take() {
    const auto stage = stage_.load(std::memory_order_acquire);
    if (stage == Stage::refused) throw Error(refusal_.value());
    if (stage == Stage::granted) {
        stage_ = Stage::taken;
        return account_.make_block(bytes_, use_, pinning_);
    }
    if (!announced_.exchange(true)) account_.spiller().wake();
    return {};
}

}  // namespace faro
