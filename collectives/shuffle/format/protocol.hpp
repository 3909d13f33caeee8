// The messages of a shuffle.
//
//     sender                             receiver
//     ask(ParcelHeader, Encoding)   ->
//                                   <-   grant(place), once it has room, by spilling if need be
//     writes or sends the parcel
//     filled                        ->
//                                   <-   receipt, if the sender is timing the network
//     ...
//     end                           ->   has everything once every rank has ended
//
// GPU records go from GPU to GPU where they can. The path proves itself first, with an ask_probe.
//
//     ask_direct(ParcelHeader)      ->
//                                   <-   gpu_reply(place in its GPU heap), or no
//     copies or sends the data
//     filled(host part), or withdraw ->
//                                   <-   gpu_reply(whether the bytes were right), after a probe
//
// A writer slot has at most one parcel under way to each rank, so its number names the parcel. No
// rank ends before all its parcels are granted, so a refusal stops every rank from finishing.
#pragma once

#include "collectives/shuffle/format/codec.hpp"
#include "collectives/shuffle/format/parcel.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/chunk_exchange.hpp"

namespace faro::shuffle {

enum class Kind : std::uint8_t {
    /// A ShuffleMessage. All have one tag, so that they are taken in order.
    control,
    /// Tagged by writer slot. From a rank on this host. Holds an offset in that rank's heap.
    grant,
    /// Tagged by writer slot. The Transfer of a parcel to a remote rank.
    parcel,
    /// See Producer::send_preview().
    preview,
    /// Tagged by writer slot. From a remote rank, and empty. It is a kind of its own, since a slot
    /// may send to this host while its last parcels for other hosts are still under way.
    remote_grant,
    /// Holds the writer slot whose parcel has arrived.
    receipt,
    /// Tagged by writer slot. A GpuReply.
    gpu_reply,
};

struct ShuffleMessage {
    enum class Step : std::uint64_t {
        ask,
        filled,
        end,
        filled_wants_receipt,
        /// As `ask`, for GPU records, which the receiver copies to its GPU if it has room.
        ask_staged,
        ask_direct,
        ask_probe,
        /// Gives back a grant that the sender cannot reach.
        withdraw,
    };

    Step step = Step::end;
    ParcelHeader header{};
    /// Only a parcel for a remote rank may be compressed.
    Encoding encoding{};
};

/// The longest host part of a parcel that goes from GPU to GPU, since it travels in a message.
inline constexpr std::size_t longest_host_part = 64 * KiB;

struct GpuReply {
    std::uint64_t yes = 0;
    /// For a grant from a rank on this host.
    ChunkExchange::Address address{};
};

}  // namespace faro::shuffle
