// The rows and bytes of each partition. Senders count them, so that a reader need not.
#pragma once

#include "collectives/shuffle/producer.hpp"

#include <mutex>

namespace faro::table {

struct Size {
    std::uint64_t rows = 0;
    /// Of the rows' Arrow buffers, without shared dictionaries.
    std::uint64_t bytes = 0;

    Size& operator+=(const Size& more) noexcept {
        rows += more.rows;
        bytes += more.bytes;
        return *this;
    }
};

struct PartitionSize {
    std::uint64_t position = 0;
    Size size;
};

/// What one rank has sent to each partition. Any thread may call add().
class SentSizes {
public:
    explicit SentSizes(const Producer& producer) noexcept : producer_(producer) {}

    /// Counts `size_of(piece)`, a PartitionSize, for each of `pieces`.
    template <class SizeOf>
    void add(std::size_t pieces, SizeOf size_of) {
        const std::lock_guard lock(mutex_);
        for (std::size_t piece = 0; piece < pieces; ++piece) add(size_of(piece));
    }

    /// Sends the counts to the partitions' owners. Call it once, after the last add().
    void finish();

private:
    void add(const PartitionSize& more);
    void flush();

    const Producer& producer_;
    std::mutex mutex_;
    std::vector<PartitionSize> unsent_;
    std::uint64_t bytes_ = 0;
    PartitionSize largest_;
};

/// The sizes of the partitions that one rank owns. Fixed once made.
class ReceivedSizes {
public:
    ReceivedSizes() = default;
    /// `records` is the rank's Hidden::sizes partition.
    explicit ReceivedSizes(const Records& records);

    [[nodiscard]] Size at(std::uint64_t position) const noexcept;
    /// The partitions that have rows, ascending by position.
    [[nodiscard]] std::span<const PartitionSize> all() const noexcept { return sizes_; }

    /// The bytes in all ranks' partitions.
    [[nodiscard]] std::uint64_t total_bytes() const noexcept { return total_bytes_; }
    /// The partition that is probably the largest of all. Every rank names the same one.
    [[nodiscard]] std::uint64_t likely_largest() const noexcept { return likely_largest_; }

private:
    std::vector<PartitionSize> sizes_;
    std::uint64_t total_bytes_ = 0;
    std::uint64_t likely_largest_ = 0;
};

}  // namespace faro::table
