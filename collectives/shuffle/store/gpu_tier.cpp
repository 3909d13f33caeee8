// The part of RecordStore that moves parcels between GPU memory and host memory.
#include "collectives/shuffle/store/record_store.hpp"
#include "lib/device/release_after.hpp"

namespace faro::shuffle {
namespace {

/// One spill action moves a sixteenth of the limit, up to this many bytes, so that a sender that
/// waits for room gets it within milliseconds.
constexpr std::size_t longest_gpu_spill = 64 * MiB;

Block wait_for_pinned(Account& account, std::size_t bytes, int rank) {
    std::atomic<bool> answered = false;
    const auto wake = [&] {
        answered = true;
        answered.notify_one();
    };
    Reservation reservation(account, bytes, Use::records, rank, wake, Pinning::wanted);
    if (auto block = reservation.take()) return block;
    answered.wait(false);
    return reservation.take();
}

}  // namespace

RecordStore::GpuTier::GpuTier(RecordStore& of)
    : store(of), account(std::make_shared<Account>(of.gpu().budget(), SIZE_MAX)) {
    account->spiller().add(*this);
}

RecordStore::GpuTier::~GpuTier() {
    account->spiller().remove(*this);
}

Holdings RecordStore::GpuTier::holdings() const {
    return {.account = account.get(),
            .spillable_bytes = store.memory_.gpu_bytes(),
            .finished = store.sealed_};
}

std::size_t RecordStore::GpuTier::spill() {
    std::unique_lock lock(store.mutex_);
    auto oldest = store.memory_.oldest_on_gpu(std::min(account->limit() / 16, longest_gpu_spill));
    lock.unlock();
    std::size_t moved = 0;
    for (auto& [number, parcel] : oldest) {
        moved += parcel->gpu().bytes;
        store.move_to_host(number, std::move(parcel));
    }
    return moved;
}

Account* RecordStore::gpu_account() {
    if (gpu().device() == nullptr) return nullptr;
    const std::lock_guard lock(gpu_tier_mutex_);
    if (!gpu_tier_) gpu_tier_.emplace(*this);
    return gpu_tier_->account.get();
}

void RecordStore::add_on_gpu(int source, const ParcelHeader& header, Block on_gpu, Block rest,
                             std::shared_ptr<DeviceEvent> uploaded) {
    auto parcel = std::make_shared<Parcel>(
        source, header, GpuPart{on_gpu.memory(), header.gpu_bytes(), std::move(uploaded)},
        rest.memory());
    add(std::move(parcel), std::move(rest), std::move(on_gpu));
    gpu_account()->spiller().wake_if_needed();
}

void RecordStore::add_staged(int source, const ParcelHeader& header, Block block, Block on_gpu) {
    const auto rest_bytes = header.bytes() - header.host_part_at();
    auto rest = on_gpu ? account_->try_take(rest_bytes) : Block();
    if (!rest) {
        gpu_spilled_bytes_ += header.gpu_bytes();
        return add(source, header, std::move(block));
    }
    std::memcpy(rest.data(), block.data() + header.host_part_at(), rest_bytes);
    auto& device = *gpu().device();
    const std::shared_ptr uploaded = device.create_event();
    const auto in_use = std::make_shared<std::pair<Block, std::shared_ptr<std::byte>>>(
        std::move(block), on_gpu.memory());
    device.copy(on_gpu.data(), in_use->first.data(), header.gpu_bytes(), gpu().stream());
    uploaded->record(gpu().stream());
    release_after(uploaded, gpu().stream(), in_use);
    add_on_gpu(source, header, std::move(on_gpu), std::move(rest), uploaded);
}

void RecordStore::move_to_host(std::uint64_t number, std::shared_ptr<const Parcel> parcel) {
    const auto header = parcel->header();
    const Trace::Range traced(disk_.trace(), "spill from GPU", "bytes", header.gpu_bytes());
    auto block = wait_for_pinned(*account_, header.bytes(), rank_);
    gpu().copy(block.data(), parcel->gpu().memory.get(), header.gpu_bytes());
    std::fill(block.data() + header.gpu_bytes(), block.data() + header.host_part_at(), std::byte{});
    std::ranges::copy(parcel->host_bytes(), block.data() + header.host_part_at());
    auto moved = std::make_shared<Parcel>(source_of(parcel->origin()), header, block.memory());
    {
        const std::lock_guard lock(mutex_);
        if (memory_.replace(number, std::move(moved), std::move(block)))
            gpu_spilled_bytes_ += header.gpu_bytes();
    }
    account_->spiller().wake_if_needed();
}

}  // namespace faro::shuffle
