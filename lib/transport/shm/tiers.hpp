// Choosing how a block crosses shared memory.
#pragma once

#include <faro/arguments.hpp>

#include "lib/topology/machine.hpp"

namespace faro::shm {

enum class Tier : std::uint32_t {
    /// In the letter itself.
    mailbox,
    /// Through a ring in the sender's staging area, pipelined. The sender need not wait for the
    /// reader if the block fits.
    chunks,
    /// The reader copies from the sender's heap.
    shared,
    /// The reader copies from the sender's process with process_vm_readv.
    single_copy,
};

inline constexpr std::size_t tier_count = 4;

/// The payload of a letter, which has 32 bytes of header. The first 32 share its cache line.
inline constexpr std::size_t mailbox_bytes = 2 * KiB - 32;
inline constexpr std::size_t first_line_bytes = 32;

/// What is known of a block when its tier is chosen.
struct Shipment {
    std::size_t bytes = 0;
    /// How many ranks read these same bytes.
    std::size_t readers = 1;
    bool in_heap = false;
    /// Every reader may use process_vm_readv on the sender.
    bool readable = false;
    /// The call's data does not fit the last-level cache.
    bool streaming = false;
};

/// The thresholds for one group on one host.
class Tuning {
public:
    /// `ranks` is the group's count on this host. `crowded` says that ranks outnumber processors.
    Tuning(const Caches& caches, std::size_t ranks, bool crowded) noexcept;

    [[nodiscard]] Tier choose(const Shipment& shipment) const noexcept;

    /// Whether a call that reads and writes this much on each rank should bypass the cache.
    [[nodiscard]] bool streams(std::size_t bytes_touched) const noexcept {
        return bytes_touched > cache_share_;
    }

    /// The most that one reader's ring holds, and how much is written before the reader is told.
    [[nodiscard]] std::size_t ring_bytes() const noexcept { return ring_bytes_; }
    [[nodiscard]] std::size_t chunk_bytes() const noexcept { return chunk_bytes_; }

private:
    std::size_t cache_share_;
    std::size_t shared_from_;
    std::size_t single_copy_from_;
    std::size_t ring_bytes_;
    std::size_t chunk_bytes_;
};

}  // namespace faro::shm
