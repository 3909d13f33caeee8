// The memory that a rank's shuffles may hold.
#pragma once

#include <faro/error.hpp>

#include "lib/base/clock.hpp"
#include "lib/memory/heap.hpp"
#include "lib/memory/spiller.hpp"

#include <list>

namespace faro {

class Account;
class Reservation;
class GpuMemory;

/// Pinned memory is copied to and from a GPU at full speed. It is given if the rank has a GPU.
enum class Pinning : bool { wanted, none };

/// The purpose of a block, which decides how much of a limit it may take. Only records can be
/// spilled, so the other uses are bounded, and a quarter is always left for records.
enum class Use : std::uint8_t {
    records,
    /// Kept for as long as the caller likes. Half at most; beyond that a reservation fails.
    staging,
    /// Freed before its call returns. An eighth at most; beyond that a reservation waits.
    scratch,
    /// May take the reserve.
    spilling,
};

/// A limit on the blocks of a heap. A rank has one for host memory and one for GPU memory. Any
/// thread may call.
///
/// Touching fresh pages costs more than filling them, so freed blocks wait in a pool. They leave it
/// when a limit needs their room, or when the pool has been idle for `idle_time`.
class Budget : public std::enable_shared_from_this<Budget> {
public:
    static constexpr Duration usual_idle_time = 5s;
    /// A lower limit on host memory has no room for one parcel beside the buffers, and counts as
    /// this.
    static constexpr std::size_t least_limit = 64 * KiB;

    /// For host memory. `gpu`, which may be null, pins the blocks that want it.
    Budget(std::shared_ptr<Heap> heap, std::size_t limit, std::shared_ptr<GpuMemory> gpu,
           Duration idle_time = usual_idle_time);

    /// Spilling from a GPU takes none of its memory, so this limit is exact and has no reserve.
    struct OnGpu {
        std::size_t limit;
    };
    Budget(std::shared_ptr<PageSource> heap, OnGpu gpu);
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;
    ~Budget();

    [[nodiscard]] std::size_t limit() const noexcept { return total_.limit; }
    [[nodiscard]] std::size_t held() const;
    [[nodiscard]] std::size_t pooled() const;
    [[nodiscard]] const std::shared_ptr<GpuMemory>& gpu() const noexcept { return gpu_; }
    /// Whether a reservation is waiting for the spiller.
    [[nodiscard]] bool has_shortages() const noexcept;

    /// Memory that is not counted. It comes from the pool if it can, and goes back there.
    [[nodiscard]] std::shared_ptr<std::byte> borrow(std::size_t bytes);

    /// Returns at least `bytes` to the system if it can, spilling if it must, and says how much.
    std::size_t give_back(std::size_t bytes);

    /// The size that is counted for `bytes`: at most a sixteenth more, so that sizes recur.
    [[nodiscard]] static std::size_t round_up(std::size_t bytes) noexcept;

    /// The part of `limit` that only spilling may use.
    [[nodiscard]] static std::size_t reserve(std::size_t limit) noexcept;

private:
    friend class Account;
    friend class Block;
    friend class Reservation;
    friend class Spiller;
    using Pages = std::shared_ptr<std::byte>;
    /// Pinned pages sort first, and so are evicted last.
    using SizeClass = std::pair<Pinning, std::size_t>;

    struct Counters {
        std::size_t limit;
        std::size_t reserve;
        std::size_t held = 0;
        /// Includes staging that is still being waited for.
        std::size_t staged = 0;

        [[nodiscard]] std::size_t room(Use use) const noexcept;
        [[nodiscard]] std::size_t staging_room(std::size_t mine) const noexcept;
    };

    /// The reservations that need the spiller, oldest first.
    [[nodiscard]] std::vector<Shortage> shortages() const;
    /// Fails the waiting reservations of `account`, or of every account if it is null.
    void refuse(const Account* account, const Error& cause) noexcept;

    /// Needs the lock.
    void grant_reservations() noexcept;
    [[nodiscard]] std::size_t evict(std::size_t bytes, std::vector<Pages>& evicted);

    [[nodiscard]] Pages allocate(std::size_t bytes);
    /// A pointer to `pages` that puts them in the pool when its last copy is gone.
    [[nodiscard]] Pages pooling(Pages pages, SizeClass size_class);
    void pool(Pages pages, SizeClass size_class);
    void drain_when_idle();

    std::shared_ptr<PageSource> heap_;
    std::shared_ptr<GpuMemory> gpu_;
    Duration idle_time_;

    mutable std::mutex mutex_;
    Counters total_;
    std::size_t scratch_ = 0;
    std::list<Reservation*> waiting_;
    std::size_t pooled_ = 0;
    std::multimap<SizeClass, Pages> pool_;
    Instant last_use_;
    bool closing_ = false;
    std::condition_variable changed_;
    std::thread drainer_;
    Spiller spiller_{*this};
};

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
    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data(), size_}; }
    explicit operator bool() const noexcept { return memory_ != nullptr; }

    /// A copy keeps the bytes alive, uncounted, and may outlive the budget.
    [[nodiscard]] const std::shared_ptr<std::byte>& memory() const noexcept { return memory_; }

private:
    friend class Account;
    void swap(Block& other) noexcept;

    std::shared_ptr<Account> account_;
    std::shared_ptr<std::byte> memory_;
    std::size_t size_ = 0;
    Use use_ = Use::records;
};

/// One call's part of a budget, for one or more shuffles, with a further cap of its own. Any thread
/// may call.
class Account : public std::enable_shared_from_this<Account> {
public:
    Account(std::shared_ptr<Budget> budget, std::size_t cap) noexcept;

    /// At least `bytes`, of unspecified contents. Empty if there is no room, or a Reservation is
    /// waiting for it, or staging would pass a quarter of a limit. Scratch needs a Reservation.
    [[nodiscard]] Block try_take(std::size_t bytes, Use use = Use::records,
                                 Pinning pinning = Pinning::none);

    /// Counts `bytes` of memory that is not faro's, but that faro keeps alive, as staging. The
    /// block has no data. Nothing if there is no room, or staging would pass a quarter of a limit.
    [[nodiscard]] std::optional<Block> try_count(std::size_t bytes);

    /// The largest staging buffer allowed to a thread whose present buffer has `mine` bytes. It
    /// shrinks as other threads take theirs, so that all of them get some.
    [[nodiscard]] std::size_t staging_share(std::size_t mine) const;

    /// The cap, or the budget's limit if that is lower.
    [[nodiscard]] std::size_t limit() const noexcept { return own_.limit; }
    [[nodiscard]] std::size_t held() const;
    [[nodiscard]] std::size_t peak() const;
    /// The bytes that are left for records.
    [[nodiscard]] std::size_t room() const;
    [[nodiscard]] Spiller& spiller() const noexcept { return budget_->spiller_; }
    [[nodiscard]] Budget& budget() const noexcept { return *budget_; }
    /// The most that a Reservation may ask for.
    [[nodiscard]] std::size_t largest_block() const noexcept { return limit() / 6; }

    /// What the spiller must do if this account needs `bytes`.
    [[nodiscard]] Shortage shortage(std::size_t bytes) const;

private:
    friend class Block;
    friend class Budget;
    friend class Reservation;

    /// These need the budget's lock.
    [[nodiscard]] bool capped(std::size_t bytes) const noexcept {
        return bytes > own_.room(Use::records) && limit() < budget_->limit();
    }
    [[nodiscard]] bool try_charge(std::size_t bytes, Use use) noexcept;
    [[nodiscard]] bool try_stage(std::size_t bytes) noexcept;
    void refund(std::size_t bytes, Use use) noexcept;
    void unstage(std::size_t bytes, Use use) noexcept;

    /// Finds pages for `bytes` that have been charged.
    [[nodiscard]] Block make_block(std::size_t bytes, Use use, Pinning pinning);

    std::shared_ptr<Budget> budget_;
    /// Guarded by the budget's mutex.
    Budget::Counters own_;
    std::size_t peak_ = 0;
};

/// A place in the queue for memory, which the spiller frees in the background. Reservations are
/// granted in order, except that others may pass one that waits for its own account's cap.
class Reservation {
public:
    /// `wake` runs under the budget's lock when take() should be called again. Throws
    /// out_of_resources, naming `rank`, if no spilling could ever make the room. For staging,
    /// `bytes` must be a power of two, and the block may be a lower one.
    Reservation(Account& account, std::size_t bytes, Use use, int rank, std::function<void()> wake,
                Pinning pinning = Pinning::none);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    /// Empty until granted. Throws if the spilling that it needs has failed.
    [[nodiscard]] Block take();

private:
    friend class Account;
    friend class Budget;
    enum class Stage { waiting, granted, refused, taken };

    /// These need the budget's lock.
    [[nodiscard]] bool awaits_scratch() const noexcept;
    [[nodiscard]] bool lets_others_pass() const noexcept {
        return account_.capped(bytes_) || awaits_scratch();
    }

    Account& account_;
    std::size_t bytes_;
    Use use_;
    Pinning pinning_;
    std::function<void()> wake_;
    /// Changed under the budget's lock. A release store publishes `refusal_`.
    std::atomic<Stage> stage_ = Stage::waiting;
    std::optional<Error> refusal_;
    std::atomic<bool> announced_ = false;
};

}  // namespace faro
