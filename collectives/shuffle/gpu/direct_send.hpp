// Sending parcels from this rank's GPU straight into their owners' GPU heaps.
#pragma once

#include "collectives/shuffle/gpu/gpu_parcel.hpp"
#include "collectives/shuffle/send/receiver.hpp"

namespace faro::shuffle {

/// One send of a parcel to each of several ranks. Like a SendOp, it asks all at once and fills each
/// grant as it comes. It polls its copies, so no stream ever waits for another process.
class DirectSend final : public Waitable {
public:
    enum class Outcome : std::uint8_t {
        pending,
        sent,
        /// One side has no GPU memory for this parcel.
        declined,
        /// The path to the receiver does not work.
        failed,
    };
    struct Part {
        const GpuParcel* parcel = nullptr;
        /// If not empty, the parcel is a probe, and the receiver compares it with these bytes.
        ByteView expected{};
        Outcome outcome = Outcome::pending;
        std::string failure{};
    };

    /// `parts` ascend by rank. Their bytes are ready, and `stream` waits for no other stream.
    DirectSend(Channel& channel, Receiver& receiver, const GpuMemory& gpu, Stream stream,
               std::span<Part> parts);
    DirectSend(const DirectSend&) = delete;
    DirectSend& operator=(const DirectSend&) = delete;

    /// Returns once no copy or transfer is running.
    ~DirectSend();

    Progress advance() override;
    [[nodiscard]] std::vector<int> awaited() override;
    [[nodiscard]] std::string name() override { return "shuffle insert"; }

private:
    enum class Stage : std::uint8_t { asked, granted, copying, sending, awaiting_verdict };
    struct PeerCopy {
        Part* part = nullptr;
        Stage stage = Stage::asked;
        ChunkExchange::Address address;
        /// Keeps the receiver's memory mapped, even if the receiver dies. For a remote rank, it is
        /// memory of this rank's, in which scattered records are put together.
        std::shared_ptr<std::byte> target;
        std::unique_ptr<DeviceEvent> copied;
        Transfer transfer;

        [[nodiscard]] int rank() const noexcept { return part->parcel->rank; }
        [[nodiscard]] bool is_probe() const noexcept { return !part->expected.empty(); }
    };

    [[nodiscard]] bool try_prepare(PeerCopy& copy);
    void take_reply(const Message& message);
    [[nodiscard]] bool step(PeerCopy& copy);
    [[nodiscard]] bool start_copy(PeerCopy& copy);
    void start_transfer(PeerCopy& copy, const std::byte* data);
    void complete(PeerCopy& copy);
    [[nodiscard]] bool is_remote(const PeerCopy& copy) const;
    void give_up(PeerCopy& copy, const Error& error);
    void notify(const PeerCopy& copy, ShuffleMessage::Step step, ByteView more = {});

    Channel& channel_;
    Receiver& receiver_;
    const GpuMemory& gpu_;
    Stream stream_;
    std::vector<PeerCopy> copies_;
    Instant last_moved_ = Clock::now();
};

}  // namespace faro::shuffle
