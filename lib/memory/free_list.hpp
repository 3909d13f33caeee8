// The unused ranges of a heap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace faro {

/// A best-fit list of gaps. The caller locks.
class FreeList {
public:
    struct Range {
        std::uint64_t start;
        std::uint64_t end;
        bool operator==(const Range&) const = default;
    };

    /// The start of `bytes` that are now in use. Nothing if no gap is so large.
    [[nodiscard]] std::optional<std::uint64_t> take(std::size_t bytes);

    /// Removes the gaps that touch `range` inside `bounds`, and returns it with them.
    [[nodiscard]] Range take_neighbours(Range range, Range bounds) noexcept;

    /// Changes nothing if it throws.
    void add(Range gap);

    /// The bytes of each gap, by its start.
    [[nodiscard]] const auto& gaps() const noexcept { return by_start_; }

private:
    void remove(std::uint64_t start, std::size_t bytes) noexcept;

    std::map<std::uint64_t, std::size_t> by_start_;
    std::set<std::pair<std::size_t, std::uint64_t>> by_size_;
};

}  // namespace faro
