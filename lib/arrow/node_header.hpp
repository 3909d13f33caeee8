// The start of each node of a piece. GPU kernels read it too, so this includes little.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faro::arrow {

/// Enough for every Arrow type.
inline constexpr std::size_t piece_alignment = 16;

[[nodiscard]] constexpr std::uint64_t padded(std::uint64_t bytes) noexcept {
    return (bytes + piece_alignment - 1) / piece_alignment * piece_alignment;
}

/// The size of one node of a piece.
struct Extent {
    std::uint64_t rows = 0;
    /// The bytes of its strings. For a dictionary, the number by which its values are shared, or 0
    /// if they follow as its child. For a table, the sender's number for its type. Below 2^56.
    std::uint64_t detail = 0;
    std::uint8_t index_width = 0;
    bool nullable = false;
};

/// An Extent as an aligned piece holds it.
struct NodeHeader {
    static constexpr int flags_at = 56;
    static constexpr std::uint64_t width_mask = 15;
    static constexpr std::uint64_t nullable = 16;
    static constexpr std::uint64_t packed = 32;

    static constexpr NodeHeader of(const Extent& extent, std::uint64_t flags = 0) noexcept {
        flags |= extent.index_width | (extent.nullable ? nullable : 0);
        return {extent.rows, flags << flags_at | extent.detail};
    }
    [[nodiscard]] constexpr bool has(std::uint64_t flag) const noexcept {
        return (rest >> flags_at & flag) != 0;
    }
    [[nodiscard]] constexpr Extent extent() const noexcept {
        return {rows, rest % (std::uint64_t{1} << flags_at),
                static_cast<std::uint8_t>(rest >> flags_at & width_mask), has(nullable)};
    }

    std::uint64_t rows;
    std::uint64_t rest;
};

inline constexpr std::size_t node_header_bytes = sizeof(NodeHeader);

}  // namespace faro::arrow
