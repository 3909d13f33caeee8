#include "collectives/shuffle/send/parcel_compressor.hpp"

namespace faro::shuffle {
namespace {

/// The time of a smaller send is mostly latency, which compression does not shorten.
constexpr std::size_t least_timed = 128 * KiB;

/// About what a socket buffers. So much of a send crosses the network after the call has returned.
constexpr double buffered_bytes = 2 * MiB;

std::size_t total_bytes(std::span<const PendingParcel> parcels) noexcept {
    std::size_t bytes = 0;
    for (const auto& parcel : parcels) bytes += parcel.header.bytes();
    return bytes;
}

}  // namespace

std::vector<PendingParcel> ParcelCompressor::take_probe(std::vector<PendingParcel>& parcels,
                                                        int own_rank) {
    std::vector<PendingParcel> probe;
    if (sampler_.lz4 || parcels[0].header.is_fragment() ||
        total_bytes(parcels) < 4 * LinkMeter::window_bytes) {
        return probe;
    }
    // Each rank starts with a different peer, so that not all measure the link of rank 0.
    auto next = std::ranges::lower_bound(parcels, own_rank, {}, &PendingParcel::rank);
    for (std::size_t bytes = 0; bytes < LinkMeter::window_bytes && !parcels.empty();) {
        if (next == parcels.end()) next = parcels.begin();
        std::size_t count = 0;
        while (count < next->entries.size() && bytes < LinkMeter::window_bytes) {
            bytes += next->entries[count++].size;
        }
        if (count < next->entries.size()) {
            probe.push_back(next->split_off(count));
        } else {
            probe.push_back(*next);
            next = parcels.erase(next);
        }
    }
    std::ranges::sort(probe, {}, &PendingParcel::rank);
    return probe;
}

ParcelCompressor::Plan ParcelCompressor::plan(Compression setting,
                                              std::span<const PendingParcel> parcels, Instant now) {
    const auto bytes = total_bytes(parcels);
    work_.add(bytes, std::exchange(unbilled_work_, {}));
    const Costs costs{.output = link_.cost(now),
                      .work = work_.get().value_or(0),
                      .overlap = std::min(1.0, buffered_bytes / static_cast<double>(bytes)),
                      .compressed_overlap = 1,
                      .lz4 = sampler_.lz4,
                      .zstd = sampler_.zstd};
    sampling_ = setting == Compression::automatic && bytes >= least_timed;
    // A receipt is one more message, which data that does not compress should not pay for.
    const bool timed = sampling_ && data_may_compress();
    Plan plan{.codec = choose_codec(setting, costs), .meter = timed ? &link_ : nullptr};
    if (plan.codec == Codec::none) return plan;
    const auto workspace = plan.codec == Codec::zstd || sampling_ ? zstd_workspace_bytes() : 0;
    plan.memory_bytes = std::bit_ceil(std::max(bytes, workspace) + workspace);
    return plan;
}

void ParcelCompressor::observe(std::span<const PendingParcel> parcels,
                               std::span<std::byte> workspace) {
    if (!sampling_) return;
    for (const auto& parcel : parcels) sampler_.observe(parcel.contents(), workspace);
}

bool ParcelCompressor::compress(Codec codec, std::span<PendingParcel> parcels,
                                std::span<std::byte> memory) {
    const bool for_zstd =
        (codec == Codec::zstd || sampling_) && memory.size() >= 2 * zstd_workspace_bytes();
    const auto workspace = memory.first(for_zstd ? zstd_workspace_bytes() : 0);
    observe(parcels, workspace);
    Compressor compressor(codec, workspace);
    auto room = memory.subspan(workspace.size());
    for (auto& parcel : parcels) {
        std::size_t bytes = 0;
        const auto encoding = compressor.compress(parcel.contents(), [&](ByteView part) {
            if (bytes + part.size() <= room.size()) {
                std::memcpy(&room[bytes], part.data(), part.size());
            }
            bytes += part.size();
        });
        if (bytes > room.size()) return false;
        parcel.encoding = encoding;
        parcel.packed = room.data();
        parcel.enclosing = memory;
        room = room.subspan(bytes);
    }
    return true;
}

}  // namespace faro::shuffle
