// GPU collectives as host collectives, through pinned memory.
#pragma once

#include "collectives/gpu/host_side.hpp"

namespace faro {

/// Every block is cut into the same number of parts, so that one part of each fits a slot however
/// skewed the sizes are. A round brings those parts down from the GPU, exchanges them and takes
/// the result up. While the host exchanges one slot, the GPU empties and refills the other.
///
/// All copies go on the caller's stream, whose order keeps them off each other's memory.
class Staging {
public:
    Staging(HostSide& host, Device& device);
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;
    ~Staging();

    /// Returns when the last copy is on the stream. An allreduce's values are its own receive
    /// block.
    void run(const Plan& plan, Stream stream);

private:
    struct Slot {
        std::byte* memory = nullptr;
        /// By rank: where this round's parts lie.
        std::vector<std::size_t> send_counts, send_offsets, recv_counts, recv_offsets;
        std::unique_ptr<DeviceEvent> filled;
    };

    [[nodiscard]] std::size_t count_rounds(const Plan& plan);
    [[nodiscard]] ByteView part(ByteView block, std::size_t round) const noexcept;
    void bring_down(const Plan& plan, std::size_t round, Stream stream);
    void exchange(const Plan& plan, const Slot& slot);
    void take_up(const Plan& plan, std::size_t round, Stream stream);

    HostSide& host_;
    Device& device_;
    std::size_t capacity_;
    std::shared_ptr<std::byte> pinned_;
    std::array<Slot, 2> slots_;
    /// After the last copy that uses the slots.
    std::shared_ptr<DeviceEvent> emptied_;
    std::size_t rounds_ = 0;
};

}  // namespace faro
