// Choosing the path of GPU records to each rank, and sending them on it.
#pragma once

#include "collectives/shuffle/gpu/direct_send.hpp"
#include "collectives/shuffle/send/sender.hpp"

namespace faro::shuffle {

/// The sender of one writer slot's GPU records, on a thread that has borrowed the slot. Parcels go
/// from GPU to GPU where that path has proven itself and the receiver has room. The others are
/// staged: copied to pinned memory, and sent like any parcel.
class GpuTransfer {
public:
    GpuTransfer(Channel& channel, Sender& sender, Receiver& receiver, GpuMemory& gpu,
                const Config& config, std::uint32_t slot);

    /// Returns once nothing reads the records, whose bytes must be ready.
    void send(std::vector<GpuRecord> records);

private:
    /// The records that have yet to go to one rank, in order.
    struct Backlog {
        int rank;
        std::vector<GpuRecord> records;
    };

    [[nodiscard]] std::optional<GpuMemory::Route> route_to(int rank);
    void probe(std::span<const int> ranks);
    void note(const DirectSend::Part& part);
    void run(std::span<DirectSend::Part> parts);
    void send_directly(std::span<Backlog* const> backlogs);
    void stage(std::span<const Backlog> backlogs);

    Channel& channel_;
    Sender& sender_;
    Receiver& receiver_;
    GpuMemory& gpu_;
    const Config& config_;
    std::uint32_t slot_;
    /// The most bytes in a parcel, on either path. 0 if the GPU's limit has no room for parcels.
    std::size_t largest_parcel_;
    std::shared_ptr<const Stream> stream_;
};

}  // namespace faro::shuffle
