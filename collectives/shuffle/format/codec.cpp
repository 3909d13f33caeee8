#include "collectives/shuffle/format/codec.hpp"

// For a context in memory that the caller gives, and so can count against its limit.
#define ZSTD_STATIC_LINKING_ONLY
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

namespace faro::shuffle {
namespace {

using BlockLength = std::uint16_t;
using BlockBuffer = std::array<std::byte, codec_block_bytes>;
static_assert(codec_block_bytes <= UINT16_MAX);

/// On TPC-H's lineitem, level 3 is 3% smaller and a fifth slower.
constexpr int zstd_level = 1;

std::size_t count_blocks(std::size_t original) noexcept {
    return (original + codec_block_bytes - 1) / codec_block_bytes;
}

template <class Byte>
std::span<Byte> nth_block(std::span<Byte> original, std::size_t number) noexcept {
    const auto rest = original.subspan(number * codec_block_bytes);
    return rest.first(std::min(rest.size(), codec_block_bytes));
}

class Decompressor {
public:
    explicit Decompressor(Codec codec) {
        if (codec != Codec::zstd) return;
        zstd_.reset(ZSTD_createDCtx());
        if (!zstd_) throw std::bad_alloc();
    }

    /// Whether `block` filled `target` exactly.
    [[nodiscard]] bool decompress(ByteView block, std::span<std::byte> target) noexcept {
        if (zstd_) {
            return ZSTD_decompressDCtx(zstd_.get(), target.data(), target.size(), block.data(),
                                       block.size()) == target.size();
        }
        const auto wanted = static_cast<int>(target.size());
        return LZ4_decompress_safe(as_text(block).data(), reinterpret_cast<char*>(target.data()),
                                   static_cast<int>(block.size()), wanted) == wanted;
    }

private:
    std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> zstd_{nullptr, ZSTD_freeDCtx};
};

}  // namespace

bool Encoding::plausible(std::size_t original) const noexcept {
    if (codec == Codec::none) return compressed_bytes == 0;
    return codec <= Codec::zstd && compressed_bytes < original &&
           compressed_bytes > sizeof(BlockLength) * count_blocks(original);
}

std::size_t zstd_workspace_bytes() noexcept {
    // zstd has other parameters for inputs of up to 16 KiB, which may need more memory.
    const auto needed = [](std::size_t input) {
        return ZSTD_estimateCCtxSize_usingCParams(ZSTD_getCParams(zstd_level, input, 0));
    };
    return std::max(needed(codec_block_bytes), needed(16 * KiB));
}

Compressor::Compressor(Codec codec, std::span<std::byte> workspace) noexcept : codec_(codec) {
    if (codec != Codec::zstd) return;
    if (workspace.size() >= zstd_workspace_bytes()) {
        zstd_ = ZSTD_initStaticCCtx(workspace.data(), workspace.size());
    }
    if (zstd_ == nullptr) codec_ = Codec::lz4;
}

Encoding Compressor::compress(ByteView original, const std::function<void(ByteView)>& emit) {
    std::vector<BlockLength> lengths(count_blocks(original.size()));
    const auto table = std::as_bytes(std::span(lengths));
    BlockBuffer buffer;
    std::size_t saved = 0;
    for (std::size_t number = 0; number < lengths.size(); ++number) {
        auto block = nth_block(original, number);
        // A smaller gain is not worth decompressing. The first gain must pay for the lengths.
        const auto least_gain = 1 + std::max(block.size() / 16, saved > 0 ? 0 : table.size());
        const auto room = block.size() - std::min(block.size(), least_gain);
        if (const auto bytes = compress_block(block, {buffer.data(), room}); bytes > 0) {
            saved += block.size() - bytes;
            block = {buffer.data(), bytes};
        }
        lengths[number] = static_cast<BlockLength>(block.size());
        emit(block);
    }
    if (saved == 0) return {};
    emit(table);
    return {codec_, static_cast<std::uint32_t>(original.size() - saved + table.size())};
}

std::size_t Compressor::compress_block(ByteView block, std::span<std::byte> target) noexcept {
    if (codec_ == Codec::none || target.empty()) return 0;
    if (codec_ == Codec::lz4) {
        return LZ4_compress_default(as_text(block).data(), reinterpret_cast<char*>(target.data()),
                                    static_cast<int>(block.size()),
                                    static_cast<int>(target.size()));
    }
    const auto bytes = ZSTD_compressCCtx(zstd_, target.data(), target.size(), block.data(),
                                         block.size(), zstd_level);
    return ZSTD_isError(bytes) != 0 ? 0 : bytes;
}

bool decompress_in_place(Encoding encoding, std::span<std::byte> memory) {
    if (!encoding.plausible(memory.size())) return false;
    if (encoding.codec == Codec::none) return true;
    std::vector<BlockLength> lengths(count_blocks(memory.size()));
    const auto table = std::as_writable_bytes(std::span(lengths));
    auto end = encoding.compressed_bytes - table.size();
    std::memcpy(table.data(), &memory[end], table.size());
    if (std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}) != end) return false;

    // From the last block back. A block's original then overwrites no block but itself and later
    // ones, which are done.
    Decompressor decompressor(encoding.codec);
    BlockBuffer buffer;
    for (auto number = lengths.size(); number-- > 0; end -= lengths[number]) {
        const auto target = nth_block(memory, number);
        ByteView block = memory.subspan(end - lengths[number], lengths[number]);
        if (block.size() > target.size()) return false;
        if (block.size() == target.size()) {
            std::memmove(target.data(), block.data(), block.size());
            continue;
        }
        if (end > number * codec_block_bytes) {
            std::memcpy(buffer.data(), block.data(), block.size());
            block = {buffer.data(), block.size()};
        }
        if (!decompressor.decompress(block, target)) return false;
    }
    return true;
}

}  // namespace faro::shuffle
