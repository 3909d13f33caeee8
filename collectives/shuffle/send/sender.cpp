#include "collectives/shuffle/send/sender.hpp"

#include "collectives/shuffle/send/insert_wait.hpp"

#include <algorithm>
#include <thread>

namespace faro::shuffle {
namespace {

/// Packs remote parcels. Returns the places of the records that a FillFn must still write.
std::vector<FillTarget> pack(std::span<PendingParcel> parcels) {
    std::vector<FillTarget> targets;
    for (auto& parcel : parcels) {
        parcel.is_packed = true;
        if (parcel.header.is_fragment()) continue;
        parcel.pack(parcel.packed);
        if (parcel.source == nullptr) targets.push_back({parcel.entries, parcel.packed});
    }
    return targets;
}

}  // namespace

Sender::Sender(Channel& channel, Account& account, Receiver& receiver, const Config& config)
    : channel_(channel),
      account_(account),
      receiver_(receiver),
      map_(config.map),
      sizes_(config.sizes),
      compression_(channel.runtime().settings().compression),
      slots_(config.sizes.slots),
      background_(channel, receiver) {}

bool Sender::insert(Position position, ByteView record) {
    auto& slot = choose_slot();
    const SlotLock locked(*this, slot);
    if (stage(slot, position, record)) return true;
    if (!flush(slot)) return false;
    if (record.size() <= sizes_.longest_staged && grow(slot, record.size())) {
        return stage(slot, position, record);
    }
    send_fragments(slot, position, record.size(), record);
    return true;
}

bool Sender::place(std::span<const RecordEntry> entries, const FillFn& fill,
                   PackingMemory packing) {
    auto& slot = choose_slot();
    const SlotLock locked(*this, slot);
    if (!flush(slot)) return false;
    deliver(slot, make_parcels(entries, nullptr, map_, number_of(slot)), packing, &fill);
    return true;
}

bool Sender::stream_record(Position position, std::size_t bytes, const StreamFn& produce) {
    auto& slot = choose_slot();
    const SlotLock locked(*this, slot);
    if (!flush(slot)) return false;
    produce([&](ByteView part) { send_fragments(slot, position, bytes, part); });
    return true;
}

Block Sender::take_memory(std::size_t bytes, Use use, Pinning pinning) {
    Reservation reservation(
        account_, bytes, use, channel_.rank(), [this] { channel_.runtime().wake(); }, pinning);
    auto block = reservation.take();
    if (block) return block;
    const Trace::Range traced(channel_.runtime().trace(), "wait for memory", "bytes", bytes);
    wait_in_insert(channel_,
                   [&] { return (block = reservation.take()) ? Progress::done : Progress::idle; });
    return block;
}

Block Sender::take_staging(std::size_t bytes, Pinning pinning) {
    const auto share = std::bit_floor(account_.staging_share(0));
    return take_memory(std::max(std::min(bytes, share), 2 * Sizes::least_staging), Use::staging,
                       pinning);
}

bool Sender::lend_slot(const std::function<void(std::uint32_t)>& enqueue) {
    auto& slot = choose_slot();
    const SlotLock locked(*this, slot);
    if (!flush(slot)) return false;
    ++slot.loans;
    try {
        enqueue(number_of(slot));
    } catch (...) {
        --slot.loans;
        throw;
    }
    return true;
}

void Sender::return_slot(std::uint32_t slot, std::size_t loans) noexcept {
    slots_[slot].loans -= loans;
    channel_.wake_task();
}

void Sender::send_borrowed(std::uint32_t slot, const std::vector<PendingParcel>& parcels,
                           PackingMemory packing) {
    transmit(slots_[slot], parcels, packing, nullptr);
}

void Sender::count_direct(int rank, const ParcelHeader& header) {
    const std::lock_guard lock(mutex_);
    count(rank, header);
    if (rank != channel_.rank()) gpu_direct_bytes_ += header.gpu_bytes();
}

void Sender::close() {
    if (closed_.exchange(true)) return;
    std::vector<WriterSlot*> lent;
    for (auto& slot : slots_) {
        const SlotLock locked(*this, slot);
        if (slot.loans == 0) {
            send_last(slot);
        } else {
            // No insert may add to the staged records any more, but they must wait their turn.
            slot.staging.freeze();
            lent.push_back(&slot);
        }
    }
    const std::lock_guard lock(mutex_);
    lent_at_close_ = std::move(lent);
    stage_ = Stage::draining;
}

/// Leaves the staged records to the background. Waits for nothing.
void Sender::send_last(WriterSlot& slot) {
    if (!slot.memory) return;
    auto staging = std::exchange(slot.staging, {});
    BackgroundSends::Send last;
    last.staging = std::move(slot.memory);
    auto parcels =
        route(staging.seal(map_, number_of(slot)), {last.staging.bytes(), staging.capacity()});
    if (const auto plan = plan_compression(slot, parcels); plan.codec != Codec::none) {
        // start_finish() must not wait for a spill, so with no room these go uncompressed.
        last.compressed =
            Reservation(account_, plan.memory_bytes, Use::staging, channel_.rank(), [] {}).take();
        if (last.compressed) {
            pack(parcels.remote);
            std::ignore =
                slot.compressor.compress(plan.codec, parcels.remote, last.compressed.bytes());
        }
    }
    last.parcels = parcels.all();
    count(last.parcels);
    background_.add(std::move(last));
}

Progress Sender::drain() {
    take_receipts();
    std::unique_lock lock(mutex_);
    // Read first, since close() may add sends until it sets the stage.
    const auto stage = stage_;
    if (stage == Stage::ended) return Progress::done;
    lock.unlock();
    if (stage == Stage::draining && !send_returned()) return Progress::moved;
    if (const auto progress = background_.advance(); progress != Progress::done) return progress;
    if (stage == Stage::open || !lent_at_close_.empty()) return Progress::idle;
    // A borrower that gives up fails the channel before it returns the slot.
    if (channel_.failed()) throw Error(channel_.failure());

    lock.lock();
    for (int rank = 0; rank < channel_.size(); ++rank) {
        if (rank != channel_.rank())
            channel_.send(rank, make_tag(Kind::control), bytes_of(ShuffleMessage{}));
    }
    stage_ = Stage::ended;
    return Progress::done;
}

/// False if it must be called again at once, since a refused insert holds a writer slot.
bool Sender::send_returned() {
    for (auto next = lent_at_close_.begin(); next != lent_at_close_.end();) {
        auto& slot = **next;
        if (slot.loans > 0) {
            ++next;
            continue;
        }
        if (!slot.try_lock()) return false;
        const SlotLock locked(slot, std::adopt_lock);
        send_last(slot);
        next = lent_at_close_.erase(next);
    }
    return true;
}

void Sender::abandon() noexcept {
    for (auto& slot : slots_) {
        if (!slot.try_lock()) continue;
        slot.staging = {};
        slot.memory = {};
        slot.unlock();
    }
    const std::lock_guard lock(mutex_);
    stage_ = Stage::open;
    background_.clear();
}

void Sender::add_statistics(std::map<std::string, std::uint64_t>& numbers) const {
    const std::lock_guard lock(mutex_);
    numbers["sent_parcels"] = parcels_;
    numbers["sent_bytes"] = own_bytes_;
    numbers["device_direct_bytes"] = gpu_direct_bytes_;
    numbers["device_staged_bytes"] = gpu_staged_bytes_;
    numbers["network_uncompressed_bytes"] = network_uncompressed_bytes_;
    numbers["network_sent_bytes"] = network_sent_bytes_;
    const auto add = [&](Path path) {
        const auto bytes = path_bytes_[static_cast<std::size_t>(path)];
        numbers[fmt::format("{}_bytes", name_of(path))] = bytes;
        numbers["sent_bytes"] += bytes;
    };
    add(Path::shm);
    for (const auto& info : network_transports) add(info.path);
}

/// A thread gets the same writer slot every time, which is what keeps its records in order.
Sender::WriterSlot& Sender::choose_slot() noexcept {
    if (auto* slot = own_slot()) return *slot;
    for (std::size_t number = 0; number < slots_.size(); ++number) {
        const void* owner = owners_[number].load();
        if (owner == nullptr && owners_[number].compare_exchange_strong(owner, this_thread())) {
            return slots_[number];
        }
    }
    return slots_[std::hash<std::thread::id>()(std::this_thread::get_id()) % slots_.size()];
}

std::uint32_t Sender::number_of(const WriterSlot& slot) const noexcept {
    return static_cast<std::uint32_t>(&slot - slots_.data());
}

Sender::SlotLock::SlotLock(Sender& sender, WriterSlot& slot) : slot_(slot) {
    if (slot.try_lock()) return;
    wait_in_insert(sender.channel_, [&] {
        if (slot.try_lock()) return Progress::done;
        if (slot.sending.load()) return Progress::idle;
        std::this_thread::yield();
        return Progress::moved;
    });
}

/// Sends the staged records, which later records must not overtake. False once closed.
bool Sender::flush(WriterSlot& slot) {
    if (closed_.load()) return false;
    if (channel_.failed()) throw Error(channel_.failure());
    const auto parcels = slot.staging.seal(map_, number_of(slot));
    // Only the count is reset, so the records stay in place for the send.
    slot.staging.clear();
    deliver(slot, parcels, {slot.memory.bytes(), slot.staging.capacity()});
    return true;
}

void Sender::send_fragments(WriterSlot& slot, Position position, std::size_t whole, ByteView part) {
    const int owner = map_.owner_at(position);
    const bool compressible =
        part.size() > sizes_.fragment && compression_ != Compression::none && is_remote(owner);
    for (auto rest = part; !rest.empty();) {
        const auto most = compressible && slot.compressor.data_may_compress()
                              ? sizes_.compressed_fragment
                              : sizes_.fragment;
        const auto bytes = static_cast<std::uint32_t>(std::min(rest.size(), most));
        const auto header = ParcelHeader::fragment(whole, position, number_of(slot), bytes, {});
        deliver(slot, {{owner, header, rest.data(), {}}});
        rest = rest.subspan(bytes);
    }
}

/// Resizes an empty staging buffer. False if its share of the budget is too small for the record.
bool Sender::grow(WriterSlot& slot, std::size_t record_bytes) {
    const std::size_t copies = channel_.spans_hosts() ? 2 : 1;
    const auto wanted = std::bit_ceil(4 * std::max(slot.staging.capacity(), record_bytes));
    const auto share = std::bit_floor(account_.staging_share(slot.memory.size()) / copies);
    const auto capacity = std::clamp(std::min(std::max(wanted, sizes_.first_staging), share),
                                     Sizes::least_staging, sizes_.full_staging);
    if (record_bytes > capacity / 2) return false;
    if (capacity == slot.staging.capacity()) return true;
    slot.staging = {};
    slot.memory = {};
    slot.memory = take_memory(copies * capacity, Use::staging);
    slot.staging = StagingBuffer({slot.memory.data(), slot.memory.size() / copies});
    return record_bytes <= slot.staging.capacity() / 2;
}

void Sender::deliver(WriterSlot& slot, const std::vector<PendingParcel>& parcels,
                     PackingMemory packing, const FillFn* fill) {
    if (parcels.empty()) return;
    try {
        slot.sending.store(true);
        if (slot.loans > 0) {
            wait_in_insert(channel_,
                           [&] { return slot.loans > 0 ? Progress::idle : Progress::done; });
        }
        transmit(slot, parcels, packing, fill);
    } catch (...) {
        // Fail while the writer slot is locked, or another thread could finish without these
        // records. The failure also wakes the threads that wait for the slot.
        channel_.fail(current_error());
        throw;
    }
    slot.sending.store(false);
    channel_.runtime().wake();
}

void Sender::transmit(WriterSlot& slot, const std::vector<PendingParcel>& parcels,
                      PackingMemory packing, const FillFn* fill) {
    if (!channel_.spans_hosts()) return send_now(parcels, nullptr, fill);
    auto routed = route(parcels, packing);
    probe_network(slot, routed.remote, fill);
    deliver_across_hosts(slot, routed, fill);
}

std::vector<PendingParcel> Sender::Routed::all() const {
    std::vector<PendingParcel> parcels;
    std::ranges::merge(local, remote, std::back_inserter(parcels), {}, &PendingParcel::rank,
                       &PendingParcel::rank);
    return parcels;
}

/// Also gives each remote parcel its place in `packing`.
Sender::Routed Sender::route(const std::vector<PendingParcel>& parcels,
                             PackingMemory packing) const {
    Routed routed;
    for (auto parcel : parcels) {
        const bool remote = is_remote(parcel.rank);
        if (remote && !parcel.header.is_fragment()) {
            parcel.packed = packing.block.data() + packing.offset;
            parcel.enclosing = packing.block;
            packing.offset += parcel.packing_bytes();
        }
        (remote ? routed.remote : routed.local).push_back(parcel);
    }
    return routed;
}

void Sender::probe_network(WriterSlot& slot, std::vector<PendingParcel>& remote,
                           const FillFn* fill) {
    if (compression_ != Compression::automatic || remote.empty()) return;
    Routed probe{{}, slot.compressor.take_probe(remote, channel_.rank())};
    if (probe.remote.empty()) return;
    deliver_across_hosts(slot, probe, fill);
    if (!slot.compressor.data_compresses()) return;
    const auto step = [&] {
        take_receipts();
        return slot.compressor.link().awaits_receipts() ? Progress::idle : Progress::done;
    };
    wait_in_insert(channel_, step, [&](std::set<int>& ranks) {
        for (const auto& parcel : probe.remote) ranks.insert(parcel.rank);
    });
}

void Sender::deliver_across_hosts(WriterSlot& slot, Routed& parcels, const FillFn* fill) {
    if (parcels.remote.empty()) return send_now(parcels.local, nullptr, fill);
    if (slot.last_sent) slot.compressor.note_work(Clock::now() - *slot.last_sent);
    const FillFn timed_fill = [&](std::span<const FillTarget> targets) {
        const auto start = Clock::now();
        (*fill)(targets);
        slot.compressor.note_work(Clock::now() - start);
    };
    const auto* const filler = fill != nullptr ? &timed_fill : nullptr;
    if (const auto plan = plan_compression(slot, parcels); plan.codec != Codec::none) {
        deliver_compressed(slot, parcels, filler, plan);
    } else {
        background_.wait(number_of(slot), 0);
        send_now(parcels.all(), plan.meter, filler);
        slot.compressor.observe(parcels.remote);
    }
    slot.last_sent = Clock::now();
}

void Sender::deliver_compressed(WriterSlot& slot, Routed& parcels, const FillFn* fill,
                                const ParcelCompressor::Plan& plan) {
    // The remote parcels join the first pass over the source.
    auto unfilled = pack(parcels.remote);
    const FillFn fill_all = [&](std::span<const FillTarget> targets) {
        unfilled.insert(unfilled.end(), targets.begin(), targets.end());
        (*fill)(std::exchange(unfilled, {}));
    };
    send_now(parcels.local, nullptr, fill != nullptr ? &fill_all : nullptr);
    if (!unfilled.empty()) fill_all({});

    // One send may be on the network while this one is compressed.
    background_.wait(number_of(slot), 1);
    auto memory = take_memory(plan.memory_bytes, Use::staging);
    if (slot.compressor.compress(plan.codec, parcels.remote, memory.bytes())) {
        count(parcels.remote);
        background_.add({{}, std::move(memory), std::move(parcels.remote), plan.meter});
        channel_.runtime().hand_network_back();
    } else {
        background_.wait(number_of(slot), 0);
        send_now(parcels.remote, plan.meter, nullptr);
    }
}

void Sender::send_now(std::span<const PendingParcel> parcels, LinkMeter* meter,
                      const FillFn* fill) {
    if (parcels.empty()) return;
    count(parcels);
    SendOp op(channel_, receiver_, parcels, meter, fill, /*traced=*/true);
    Waiter(channel_, op).wait();
}

ParcelCompressor::Plan Sender::plan_compression(WriterSlot& slot, const Routed& parcels) {
    if (parcels.remote.empty()) return {};
    take_receipts();
    auto plan = slot.compressor.plan(compression_, parcels.remote, Clock::now());
    if (plan.codec == Codec::none) return plan;
    plan.memory_bytes = std::min(std::max(plan.memory_bytes, Sizes::least_staging),
                                 std::bit_floor(account_.staging_share(0)));
    if (plan.memory_bytes < Sizes::least_staging) plan.codec = Codec::none;
    return plan;
}

void Sender::take_receipts() {
    if (!channel_.spans_hosts()) return;
    while (const auto receipt = channel_.take(make_tag(Kind::receipt))) {
        const auto slot = Reader(receipt->bytes).get<std::uint32_t>();
        if (slot >= slots_.size() || !slots_[slot].compressor.link().note_receipt(Clock::now())) {
            blame(receipt->rank, ErrorCode::mismatch,
                  "{} broke the shuffle's protocol: it sent a receipt unasked",
                  channel_.name(receipt->rank));
        }
        // The slot's thread may be waiting in probe_network().
        channel_.runtime().wake();
    }
}

void Sender::count(std::span<const PendingParcel> parcels) {
    const std::lock_guard lock(mutex_);
    for (const auto& parcel : parcels) {
        count(parcel.rank, parcel.header);
        if (parcel.from_gpu && parcel.rank != channel_.rank())
            gpu_staged_bytes_ += parcel.header.gpu_bytes();
        if (!is_remote(parcel.rank)) continue;
        network_uncompressed_bytes_ += parcel.header.bytes();
        network_sent_bytes_ += parcel.contents().size();
    }
}

/// Needs the lock.
void Sender::count(int rank, const ParcelHeader& header) noexcept {
    ++parcels_;
    auto& total = rank == channel_.rank()
                      ? own_bytes_
                      : path_bytes_[static_cast<std::size_t>(channel_.path(rank))];
    total += header.data_bytes;
}

}  // namespace faro::shuffle
