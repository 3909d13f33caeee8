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
// A writer slot has at most one parcel under way to each rank, so its number names the parcel. No
// rank ends before all its parcels are granted, so a refusal stops every rank from finishing.
#pragma once

#include "collectives/shuffle/format/codec.hpp"
#include "collectives/shuffle/format/parcel.hpp"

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
};

struct ShuffleMessage {
    enum class Step : std::uint64_t { ask, filled, end, filled_wants_receipt };

    Step step = Step::end;
    ParcelHeader header{};
    /// Only a parcel for a remote rank may be compressed.
    Encoding encoding{};
};

}  // namespace faro::shuffle
