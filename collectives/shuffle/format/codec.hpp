// The compressed form of a parcel or a page.
//
//     blocks    the original in pieces of `codec_block_bytes`, each compressed or else as it was
//     lengths   16 bits for each block
//
// No block is longer than its original, and the whole is shorter than the original. So it can be
// received or read into the memory that the original needs, and decompressed there.
#pragma once

#include <faro/arguments.hpp>

#include "lib/base/wire.hpp"

#include <functional>

struct ZSTD_CCtx_s;

namespace faro::shuffle {

enum class Codec : std::uint32_t { none, lz4, zstd };

/// On TPC-H's lineitem, blocks of 512 KiB are at most 5% smaller, and are no faster.
inline constexpr std::size_t codec_block_bytes = 32 * KiB;

/// How some bytes are stored or sent.
struct Encoding {
    Codec codec = Codec::none;
    /// The length of the compressed form, or 0 if there is none.
    std::uint32_t compressed_bytes = 0;

    [[nodiscard]] std::size_t bytes(std::size_t original) const noexcept {
        return codec == Codec::none ? original : compressed_bytes;
    }
    [[nodiscard]] bool plausible(std::size_t original) const noexcept;
};

/// The working memory for compressing with zstd. LZ4 needs only the stack.
[[nodiscard]] std::size_t zstd_workspace_bytes() noexcept;

/// A compressor for one thread.
class Compressor {
public:
    /// zstd becomes LZ4 unless `workspace` has zstd_workspace_bytes(), aligned to 8.
    explicit Compressor(Codec codec, std::span<std::byte> workspace = {}) noexcept;

    [[nodiscard]] Codec codec() const noexcept { return codec_; }

    /// Passes the compressed form to `emit`, in parts that are valid during that call. If no block
    /// gets smaller, the parts are the original. `emit` may overwrite the start of `original`.
    Encoding compress(ByteView original, const std::function<void(ByteView)>& emit);

private:
    /// The length of the result, or 0 if it does not fit `target`.
    [[nodiscard]] std::size_t compress_block(ByteView block, std::span<std::byte> target) noexcept;

    Codec codec_;
    ZSTD_CCtx_s* zstd_ = nullptr;
};

/// Replaces the encoded bytes at the start of `memory` with their original, which fills `memory`.
/// False if they are malformed. It touches nothing outside `memory`, whatever the bytes are.
[[nodiscard]] bool decompress_in_place(Encoding encoding, std::span<std::byte> memory);

}  // namespace faro::shuffle
