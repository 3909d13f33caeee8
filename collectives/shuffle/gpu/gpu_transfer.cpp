#include "collectives/shuffle/gpu/gpu_transfer.hpp"

#include "collectives/gpu/host_side.hpp"

#include <algorithm>

namespace faro::shuffle {
namespace {

using Outcome = DirectSend::Outcome;

constexpr std::size_t probe_bytes = 4 * KiB;

/// As for the staged collectives: a copy of this size takes far longer than starting it.
constexpr std::size_t largest_staged_parcel = 4 * MiB;

/// Parcels for different ranks, ascending, that are staged together.
struct StagedRound {
    std::vector<const GpuParcel*> parcels;
    std::size_t bytes = 0;
};

std::size_t room_for(const GpuParcel& parcel) noexcept {
    return (parcel.header.bytes() + packing_alignment - 1) / packing_alignment * packing_alignment;
}

/// Takes a parcel from each list in turn.
std::vector<StagedRound> plan_rounds(std::span<const std::vector<GpuParcel>> lists,
                                     std::size_t most_bytes) {
    std::vector<StagedRound> rounds;
    for (std::size_t turn = 0, found = 1; std::exchange(found, 0) > 0; ++turn) {
        for (const auto& list : lists) {
            if (turn >= list.size()) continue;
            const auto& parcel = list[turn];
            if (rounds.empty() || rounds.back().parcels.back()->rank >= parcel.rank ||
                rounds.back().bytes + room_for(parcel) > most_bytes) {
                rounds.emplace_back();
            }
            rounds.back().parcels.push_back(&parcel);
            rounds.back().bytes += room_for(parcel);
            ++found;
        }
    }
    return rounds;
}

/// Starts to copy a round to `target`, and returns its parcels as they will then lie there.
std::vector<PendingParcel> start_download(Device& device, Stream stream, const StagedRound& round,
                                          std::byte* target) {
    std::vector<PendingParcel> pending;
    for (const auto* parcel : round.parcels) {
        pending.push_back({.rank = parcel->rank,
                           .header = parcel->header,
                           .source = target,
                           .entries = parcel->entries,
                           .from_gpu = parcel->has_gpu_bytes()});
        auto* next = target;
        for (const auto from : parcel->sources())
            device.copy(std::exchange(next, next + from.size()), from.data(), from.size(), stream);
        std::ranges::copy(parcel->records[0].host, next);
        target += room_for(*parcel);
    }
    return pending;
}

}  // namespace

GpuTransfer::GpuTransfer(Channel& channel, Sender& sender, Receiver& receiver, GpuMemory& gpu,
                         const Config& config, std::uint32_t slot)
    : channel_(channel),
      sender_(sender),
      receiver_(receiver),
      gpu_(gpu),
      config_(config),
      slot_(slot),
      largest_parcel_(config.sizes.gpu_parcel(gpu.budget()->limit())),
      stream_(gpu.device()->create_stream()) {}

void GpuTransfer::send(std::vector<GpuRecord> records) {
    std::ranges::stable_sort(records, {}, &GpuRecord::position);
    std::vector<Backlog> backlogs;
    std::vector<int> unproven;
    for (const auto& record : records) {
        const int rank = config_.map.owner_at(record.position);
        if (backlogs.empty() || backlogs.back().rank != rank) {
            backlogs.push_back({rank, {}});
            if (!route_to(rank)) unproven.push_back(rank);
        }
        backlogs.back().records.push_back(record);
    }
    if (!unproven.empty()) probe(unproven);

    std::vector<Backlog*> direct;
    for (auto& backlog : backlogs) {
        if (const auto route = route_to(backlog.rank); route && route->direct)
            direct.push_back(&backlog);
    }
    send_directly(direct);
    stage(backlogs);
}

/// Nothing if the path has yet to prove itself.
std::optional<GpuMemory::Route> GpuTransfer::route_to(int rank) {
    if (rank == channel_.rank()) return GpuMemory::Route{largest_parcel_ > 0, true, {}};
    const int peer = channel_.peers()[rank];
    if (auto known = gpu_.route(peer); known && known->settled) return known;
    GpuMemory::Route staged;
    if (!channel_.runtime().settings().gpu_direct) {
        staged.reason = "FARO_GPU_DIRECT is off";
    } else if (largest_parcel_ == 0) {
        staged.reason = "FARO_DEVICE_MEMORY_LIMIT has no room for them";
    } else if (channel_.path(rank) != Path::shm && !channel_.takes_gpu_memory(rank)) {
        staged.reason = channel_.path(rank) == Path::ucx
                            ? "only UCX 1.19 or later, with cuda_copy in UCX_TLS, takes GPU memory"
                            : fmt::format("{} takes no GPU memory", name_of(channel_.path(rank)));
    } else {
        return std::nullopt;
    }
    gpu_.set_route(peer, staged);
    return staged;
}

/// Sends random bytes, so that no earlier contents of the receiver's memory can pass for them.
void GpuTransfer::probe(std::span<const int> ranks) {
    Bytes expected;
    while (expected.size() < probe_bytes)
        std::ranges::copy(random_secret(), std::back_inserter(expected));
    std::shared_ptr<std::byte> source;
    try {
        source = gpu_.budget()->borrow(probe_bytes);
    } catch (const Error& error) {
        // The next send tries again.
        if (error.code() == ErrorCode::out_of_resources) return;
        throw;
    }
    gpu_.copy(source.get(), expected.data(), probe_bytes);

    std::vector<GpuParcel> parcels;
    for (const int rank : ranks) {
        const GpuRecord record{
            config_.map.positions_of(rank).first, {source.get(), probe_bytes}, {}, probe_bytes};
        parcels.push_back(cut_into_parcels({&record, 1}, rank, slot_, probe_bytes).front());
    }
    std::vector<DirectSend::Part> parts;
    parts.reserve(parcels.size());
    for (const auto& parcel : parcels) parts.push_back({&parcel, expected});
    run(parts);
    for (const auto& part : parts) note(part);
}

/// Keeps what a probe or a failure has shown, for all of this rank's shuffles.
void GpuTransfer::note(const DirectSend::Part& part) {
    const int rank = part.parcel->rank;
    const int peer = channel_.peers()[rank];
    const auto known = gpu_.route(peer);
    if (part.outcome == Outcome::failed) {
        if (known && known->settled && !known->direct) return;
        gpu_.set_route(peer, {false, true, part.failure});
        channel_.runtime().log().warn("GPU records for {} go through host memory, because {}",
                                      channel_.name(rank), part.failure);
    } else if (known && known->settled) {
        return;
    } else if (part.outcome == Outcome::sent) {
        gpu_.set_route(peer, {true, true, "a test copy between the GPUs arrived intact"});
    } else {
        gpu_.set_route(peer, {false, false, "the receiver has offered no GPU memory yet"});
    }
}

void GpuTransfer::run(std::span<DirectSend::Part> parts) {
    sender_.await_background(slot_);
    DirectSend send(channel_, receiver_, gpu_, *stream_, parts);
    Waiter(channel_, send).wait();
}

/// Leaves in each backlog the records from the first parcel on that did not go directly.
void GpuTransfer::send_directly(std::span<Backlog* const> backlogs) {
    std::vector<std::vector<GpuParcel>> lists;
    for (auto* backlog : backlogs) {
        lists.push_back(cut_into_parcels(std::exchange(backlog->records, {}), backlog->rank, slot_,
                                         largest_parcel_));
    }
    std::vector<std::size_t> next(lists.size());
    for (bool any = true; std::exchange(any, false);) {
        std::vector<DirectSend::Part> parts;
        std::vector<std::size_t> list_of;
        for (std::size_t list = 0; list < lists.size(); ++list) {
            if (next[list] == lists[list].size()) continue;
            any = true;
            const auto& parcel = lists[list][next[list]];
            if (parcel.has_gpu_bytes()) {
                parts.push_back({&parcel});
                list_of.push_back(list);
            } else {
                const Backlog header{parcel.rank, parcel.records};
                stage({&header, 1});
                ++next[list];
            }
        }
        if (!parts.empty()) run(parts);
        for (std::size_t index = 0; index < parts.size(); ++index) {
            const auto& part = parts[index];
            const auto list = list_of[index];
            if (part.outcome == Outcome::sent) {
                sender_.count_direct(part.parcel->rank, part.parcel->header);
                ++next[list];
                continue;
            }
            if (part.outcome == Outcome::failed) note(part);
            for (; next[list] < lists[list].size(); ++next[list]) {
                std::ranges::copy(lists[list][next[list]].records,
                                  std::back_inserter(backlogs[list]->records));
            }
        }
    }
}

/// The next round is copied from the GPU while one is sent.
void GpuTransfer::stage(std::span<const Backlog> backlogs) {
    std::size_t wanted = 0;
    for (const auto& backlog : backlogs) {
        for (const auto& record : backlog.records)
            wanted += record.gpu.size() + record.host.size() + parcel_overhead(1, 2);
    }
    if (wanted == 0) return;
    wanted = std::min(std::bit_ceil(wanted), largest_staged_parcel);
    if (largest_parcel_ > 0) wanted = std::min(wanted, largest_parcel_);
    // Two rounds and the packing memory of one, as a power of two.
    const auto memory =
        sender_.take_staging(4 * std::min(wanted, config_.sizes.fragment), Pinning::wanted);
    const auto room = memory.size() / 4;

    std::vector<std::vector<GpuParcel>> lists;
    lists.reserve(backlogs.size());
    for (const auto& backlog : backlogs)
        lists.push_back(cut_into_parcels(backlog.records, backlog.rank, slot_, room));
    // Each rank starts with a different peer, so that not all send to rank 0 first.
    std::rotate(lists.begin(), lists.begin() + channel_.rank() % std::ssize(lists), lists.end());
    const auto rounds = plan_rounds(lists, room);
    auto& device = *gpu_.device();
    const auto start = [&](std::size_t round) {
        return start_download(device, *stream_, rounds[round], memory.data() + round % 2 * room);
    };
    try {
        auto next = start(0);
        for (std::size_t round = 0; round < rounds.size(); ++round) {
            device.wait(*stream_);
            const auto ready = std::exchange(next, {});
            if (round + 1 < rounds.size()) next = start(round + 1);
            sender_.send_borrowed(slot_, ready, {memory.bytes(), 2 * room});
        }
    } catch (...) {
        ignoring_errors([&] { device.wait(*stream_); });
        throw;
    }
}

}  // namespace faro::shuffle
