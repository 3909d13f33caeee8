// Deciding whether compression saves time. All costs are nanoseconds for each byte.
#pragma once

#include "collectives/shuffle/format/codec.hpp"
#include "lib/base/settings.hpp"

#include <array>

namespace faro::shuffle {

struct CodecCost {
    /// The compressed size, as a fraction of the original.
    double size = 1;
    /// For compressing and decompressing.
    double time = 0;

    /// Whether the data gets clearly smaller.
    [[nodiscard]] bool compresses() const noexcept { return size < 0.9; }
};

/// The measurements for one output, which is a network or a disk. Empty means not yet measured.
struct Costs {
    /// For each byte that the output carries.
    std::optional<double> output{};
    /// The thread's other work, such as making the bytes.
    double work = 0;
    /// The share of the output's time during which the thread can go on working, from 0 to 1.
    double overlap = 0;
    double compressed_overlap = 0;
    std::optional<CodecCost> lz4{};
    std::optional<CodecCost> zstd{};
};

/// The codec that `setting` names. For `automatic`, the fastest, if its gain is clear.
[[nodiscard]] Codec choose_codec(Compression setting, const Costs& costs) noexcept;

/// A cost that is measured in windows of some bytes. The lowest of the last few windows counts,
/// since a thread that loses its core makes a window look slow, and nothing makes one look fast.
class RecentCost {
public:
    explicit RecentCost(std::size_t window_bytes) noexcept : window_bytes_(window_bytes) {}

    void add(std::size_t bytes, Duration time) noexcept;
    [[nodiscard]] std::optional<double> get() const noexcept;

private:
    std::size_t window_bytes_;
    std::size_t bytes_ = 0;
    Duration time_{};
    std::array<double, 4> costs_{};
    std::size_t windows_ = 0;
};

/// The cost of each codec on recent data, from samples.
class CodecSampler {
public:
    /// Counts `data`, and compresses a sample of it if one is due. zstd needs `workspace`.
    void observe(ByteView data, std::span<std::byte> workspace = {});

    std::optional<CodecCost> lz4;
    std::optional<CodecCost> zstd;

private:
    std::size_t bytes_until_sample_ = 0;
    /// Where the last slice was taken, as a fraction of 2^32.
    std::uint32_t phase_ = 0;
};

}  // namespace faro::shuffle
