// The configuration that the ranks agree on when they open a shuffle.
#pragma once

#include <faro/shuffle.hpp>

#include "collectives/shuffle/format/parcel.hpp"

namespace faro {

class Account;

/// What one rank asks for, not yet checked.
struct detail::LocalShuffleConfig {
    ShuffleParameters options;
    /// Must be equal on all ranks. It completes "rank 2 shuffles ...", or is empty for records.
    std::string_view fingerprint{};
    /// How many more partitions each rank owns, after the caller's. They are for Producer.
    std::size_t hidden_partitions = 0;
    /// The account of another shuffle, to share in place of a new one with `options.memory_limit`.
    std::shared_ptr<Account> account{};

    [[nodiscard]] auto allocator() const {
        return options.allocator ? *options.allocator : nullptr;
    }
};

}  // namespace faro

namespace faro::shuffle {

/// How a shuffle divides its memory.
struct Sizes {
    static constexpr std::size_t least_staging = KiB;

    /// `limit` is the lowest of any rank, so that every parcel is small for every receiver.
    [[nodiscard]] static Sizes plan(std::size_t limit, int ranks) noexcept;

    /// Threads beyond this many share writer slots.
    std::size_t slots = 0;
    /// A writer slot's staging buffer starts small and grows, so that a small shuffle holds little.
    std::size_t first_staging = 0;
    std::size_t full_staging = 0;
    /// A longer record goes straight from the caller's memory, in fragments.
    std::size_t longest_staged = 0;
    std::size_t fragment = 0;
    /// Fragments that may be compressed are shorter. Two then fit a writer slot's share of staging,
    /// and compressing one does not keep a failure or the wait hook waiting.
    std::size_t compressed_fragment = 0;

    /// The largest parcel in a GPU's memory, which must fit in host memory too. 0 for none.
    [[nodiscard]] std::size_t gpu_parcel(std::size_t gpu_limit) const noexcept {
        return gpu_limit < Budget::least_limit ? 0
                                               : std::min(fragment, std::bit_floor(gpu_limit / 8));
    }
};

/// A program's parameters, with defaults for the members that its release of faro did not have.
[[nodiscard]] detail::ShuffleParameters with_defaults(const detail::ShuffleParameters& given);

using LocalConfig = detail::LocalShuffleConfig;

struct Config {
    /// Collective. `limit` is this rank's memory limit, and `address` that of its channel. If any
    /// rank's LocalConfig is invalid, or two differ, every rank throws after the same number of
    /// exchanges, so the communicator stays usable.
    [[nodiscard]] static Config agree(detail::CommunicatorState& group, const LocalConfig& mine,
                                      std::size_t limit, std::uint64_t address);

    PartitionMap map;
    std::size_t hidden_partitions = 0;
    Sizes sizes;
    std::vector<std::uint64_t> addresses;
    /// This rank's own, as the user gave them. May be empty.
    std::string spill_paths;
};

}  // namespace faro::shuffle
