// Finding the rows of each partition.
#pragma once

#include "collectives/shuffle/producer.hpp"
#include "collectives/table/partitioning.hpp"

namespace faro::table {

/// A bump allocator over one block of memory. With no memory, it only counts the bytes.
class Arena {
public:
    explicit Arena(std::byte* memory = nullptr) noexcept : memory_(memory) {}

    template <class T>
    void take(std::span<T>& part, std::size_t count, std::size_t alignment = 64) noexcept {
        const auto align = [&] { bytes_ = (bytes_ + alignment - 1) / alignment * alignment; };
        align();
        if (memory_ != nullptr) part = {reinterpret_cast<T*>(memory_ + bytes_), count};
        bytes_ += count * sizeof(T);
        align();
    }
    [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

private:
    std::byte* memory_;
    std::size_t bytes_ = 0;
};

/// The numbers of some rows, sorted by partition within each *window* of them. Copying a column
/// window by window keeps what is read in the cache, however many rows there are.
class RowOrder {
public:
    /// The rows of one partition, which will be one piece.
    struct Group {
        shuffle::Position position;
        std::uint32_t rows;
        /// The group's index in each window's list of starts.
        std::uint32_t bucket;
    };

    /// Takes memory for a batch's `rows`.
    RowOrder(const Producer& producer, const Partitioning& partitioning, Rows rows,
             Arena& arena) noexcept;

    void sort(const Assign& assign);

    [[nodiscard]] std::size_t most_groups() const noexcept {
        return partitioning_.copies.empty() ? std::min(partitioning_.partitions + 1, rows_.count)
                                            : partitioning_.copies.size();
    }

    /// The groups that have rows, ascending by position.
    [[nodiscard]] std::span<const Group> groups() const noexcept { return groups_; }

    [[nodiscard]] std::size_t windows() const noexcept { return windows_; }
    [[nodiscard]] Rows window(std::size_t number) const noexcept {
        return rows_.part(number * window_rows_,
                          std::min(rows_.count, (number + 1) * window_rows_));
    }

    /// A group's rows in one window.
    [[nodiscard]] Rows rows_of(const Group& group, std::size_t number) const noexcept {
        const auto all = window(number);
        if (group.rows == rows_.count) return all;
        const auto* const start = &starts_[number * (buckets_ + 1) + group.bucket];
        return {all.base, start[1] - start[0], order_.data() + number * window_rows_ + start[0]};
    }

private:
    void sort_windows(const Assign& assign);
    void sort_by_digits(const Assign& assign);

    const Producer& producer_;
    const Partitioning& partitioning_;
    Rows rows_;
    /// Whether every partition has a bucket, or only those that have rows.
    bool dense_;
    std::size_t buckets_;
    std::size_t window_rows_;
    std::size_t windows_;

    std::span<Group> groups_;
    std::span<std::uint32_t> order_;
    std::span<std::uint32_t> starts_;
    std::span<std::uint32_t> partitions_;
    std::span<std::uint32_t> counts_;
    std::span<std::uint32_t> spare_;
};

}  // namespace faro::table
