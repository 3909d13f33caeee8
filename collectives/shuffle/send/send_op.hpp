// Sending one writer slot's parcels to their owners.
#pragma once

#include "collectives/shuffle/send/link_meter.hpp"
#include "collectives/shuffle/send/receiver.hpp"
#include "collectives/shuffle/send/staging_buffer.hpp"

namespace faro::shuffle {

/// One send of several parcels. It asks all receivers at once, and fills each grant as it comes. It
/// never keeps a grant long while it waits for another, so full receivers cannot deadlock.
class SendOp final : public Waitable {
public:
    /// `parcels` go to different ranks, ascending. `meter`, if any, times the remote ones. `fill`,
    /// if any, writes the records of the parcels that are not yet packed. Waits for grants can be
    /// `traced` only if one thread advances this and does nothing else.
    SendOp(Channel& channel, Receiver& receiver, std::span<const PendingParcel> parcels,
           LinkMeter* meter, const FillFn* fill = nullptr, bool traced = false);
    SendOp(const SendOp&) = delete;
    SendOp& operator=(const SendOp&) = delete;

    /// Returns once nothing reads the parcels' memory.
    ~SendOp();

    Progress advance() override;
    [[nodiscard]] std::vector<int> awaited() override;
    [[nodiscard]] std::string name() override { return "shuffle insert"; }

    /// Whether a parcel has been granted room, and has not been sent completely.
    [[nodiscard]] bool under_way() const noexcept { return !under_way_.empty(); }

private:
    struct PeerSend {
        PendingParcel parcel;
        bool granted = false;
        bool started = false;
        bool done = false;
        /// The receiver is on another host, so the parcel is packed on this rank first.
        bool remote = false;
        /// Where the parcel is written, once that is known, and how many bytes are there.
        std::byte* target = nullptr;
        std::size_t written = 0;
        /// Keeps a local receiver's memory mapped, even if the receiver dies.
        std::shared_ptr<Segment> segment;
        Transfer transfer;
    };

    [[nodiscard]] bool take_grants(Kind kind);
    void use_grant(const Message& grant, bool remote);
    [[nodiscard]] bool wait_for_grants();
    void call_fill();
    [[nodiscard]] bool step(PeerSend& send);
    void write_some(PeerSend& send);
    void notify(ShuffleMessage::Step step, const PendingParcel& parcel);

    Channel& channel_;
    Receiver& receiver_;
    LinkMeter* meter_;
    const FillFn* fill_;
    bool traced_;
    std::optional<Instant> fill_deadline_;
    std::vector<PeerSend> sends_;
    std::vector<PeerSend*> under_way_;
    std::size_t unfinished_;
    bool has_local_ = false;
    bool has_remote_ = false;
    PeerSend* own_ = nullptr;
    std::shared_ptr<std::byte> own_room_;
    std::optional<Trace::Range> waiting_;
};

}  // namespace faro::shuffle
