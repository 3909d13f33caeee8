// The memory that a rank's shuffles may hold.
#pragma once

#include "lib/base/clock.hpp"
#include "lib/memory/heap.hpp"

#include <condition_variable>
#include <thread>
#include <vector>

namespace faro {

/// Counts blocks of the shared heap against a limit. Any thread may call.
///
/// Touching fresh pages costs more than filling them, so freed blocks wait in a pool. They leave it
/// when the limit needs their room, or when the pool has been idle for `idle_time`.
class Budget {
public:
    Budget(std::shared_ptr<Heap> heap, std::size_t limit, Duration idle_time = 5s);
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;
    ~Budget();

    [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
    [[nodiscard]] std::size_t held() const;
    [[nodiscard]] std::size_t pooled() const;

    /// Returns at least `bytes` to the system if it can, and says how much it did.
    std::size_t give_back(std::size_t bytes);

    /// What a block of `bytes` counts for: at most a sixteenth more, so that sizes recur.
    [[nodiscard]] static std::size_t round_up(std::size_t bytes) noexcept;

private:
    friend class Account;
    using Pages = std::shared_ptr<std::byte>;

    [[nodiscard]] Pages take_pages(std::size_t bytes);
    void pool(Pages pages, std::size_t bytes);
    void drain_when_idle();

    std::shared_ptr<Heap> heap_;
    std::size_t limit_;
    Duration idle_time_;

    mutable std::mutex mutex_;
    std::size_t held_ = 0;
    std::size_t pooled_ = 0;
    std::multimap<std::size_t, Pages> pool_;
    Instant last_use_;
    bool closing_ = false;
    std::condition_variable changed_;
    std::thread drainer_;
};

class Account;

/// Memory that counts against an account until this is destroyed.
class Block {
public:
    Block() = default;
    Block(Block&& other) noexcept { swap(other); }
    Block& operator=(Block&& other) noexcept {
        Block(std::move(other)).swap(*this);
        return *this;
    }
    ~Block();

    [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    explicit operator bool() const noexcept { return memory_ != nullptr; }

    /// A copy keeps the bytes alive, uncounted, and may outlive the budget.
    [[nodiscard]] const std::shared_ptr<std::byte>& memory() const noexcept { return memory_; }

private:
    friend class Account;
    void swap(Block& other) noexcept;

    std::shared_ptr<Account> account_;
    std::shared_ptr<std::byte> memory_;
    std::size_t size_ = 0;
};

/// One shuffle's part of a budget, with a further cap of its own. Any thread may call.
class Account : public std::enable_shared_from_this<Account> {
public:
    Account(std::shared_ptr<Budget> budget, std::size_t cap) noexcept
        : budget_(std::move(budget)), cap_(cap) {}

    /// At least `bytes`, of unspecified contents. Empty if the cap or the budget has no room.
    [[nodiscard]] Block try_take(std::size_t bytes);

    /// As try_take(), but throws out_of_resources, naming `rank` and the limit in the way.
    [[nodiscard]] Block take(std::size_t bytes, int rank);

    /// The cap, or the budget's limit if that is lower.
    [[nodiscard]] std::size_t limit() const noexcept { return std::min(cap_, budget_->limit()); }
    [[nodiscard]] std::size_t held() const;
    [[nodiscard]] std::size_t peak() const;

private:
    friend class Block;
    [[nodiscard]] bool charge(std::size_t bytes);
    void refund(std::size_t bytes) noexcept;

    std::shared_ptr<Budget> budget_;
    std::size_t cap_;
    /// Guarded by the budget's mutex.
    std::size_t held_ = 0;
    std::size_t peak_ = 0;
};

}  // namespace faro
