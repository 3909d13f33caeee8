// Compressing one writer slot's parcels for other hosts.
#pragma once

#include "collectives/shuffle/send/link_meter.hpp"
#include "collectives/shuffle/send/staging_buffer.hpp"

namespace faro::shuffle {

/// The compressor of a writer slot, with the measurements that turn it on and off. Only the holder
/// of the slot calls, but for link(). `parcels` are always those of one send for other hosts.
class ParcelCompressor {
public:
    /// What to do with one send.
    struct Plan {
        Codec codec = Codec::none;
        /// The memory that compress() can use, a power of two.
        std::size_t memory_bytes = 0;
        /// Set if the send is to be timed.
        LinkMeter* meter = nullptr;
    };

    [[nodiscard]] LinkMeter& link() noexcept { return link_; }

    /// Adds time that the thread spent on making parcels, rather than on sending them.
    void note_work(Duration time) noexcept { unbilled_work_ += time; }

    /// A slot's first send goes uncompressed, to measure the network. If that send is large, this
    /// takes a small part out of `parcels` to go first, so that the rest can be compressed.
    [[nodiscard]] std::vector<PendingParcel> take_probe(std::vector<PendingParcel>& parcels,
                                                        int own_rank);
    /// Whether the last samples got smaller.
    [[nodiscard]] bool data_compresses() const noexcept {
        return sampler_.lz4 && sampler_.lz4->compresses();
    }
    /// The same, and also true while there is no sample.
    [[nodiscard]] bool data_may_compress() const noexcept {
        return !sampler_.lz4 || data_compresses();
    }

    [[nodiscard]] Plan plan(Compression setting, std::span<const PendingParcel> parcels,
                            Instant now);

    /// Samples parcels that have been packed, and were not compressed.
    void observe(std::span<const PendingParcel> parcels, std::span<std::byte> workspace = {});

    /// Moves packed parcels into `memory`, compressed where that gains. False if some did not fit,
    /// and so still lie where they were.
    [[nodiscard]] bool compress(Codec codec, std::span<PendingParcel> parcels,
                                std::span<std::byte> memory);

private:
    LinkMeter link_;
    CodecSampler sampler_;
    RecentCost work_{MiB};
    Duration unbilled_work_{};
    bool sampling_ = false;
};

}  // namespace faro::shuffle
