#include "collectives/shuffle/store/record_store.hpp"

#include "collectives/communicator/state.hpp"

#include <algorithm>

namespace faro::shuffle {
namespace {

/// About one for each thread that reads.
constexpr std::size_t most_idle_scans = 16;

/// A finished shuffle whose disk was full tries again after this long.
constexpr Duration retry_delay = 1s;

}  // namespace

RecordStore::RecordStore(Channel& channel, std::shared_ptr<Account> account, Positions owned,
                         std::string spill_paths, std::shared_ptr<DeviceAllocator> allocator)
    : account_(std::move(account)),
      owned_(owned),
      rank_(channel.rank()),
      disk_(*account_, std::move(spill_paths), channel.runtime().settings().compression,
            channel.runtime().shared_trace(), channel.runtime().log()),
      allocator_(std::move(allocator)),
      channel_(&channel),
      memory_(*account_, owned_, rank_),
      unreleased_(owned_.size()) {
    account_->spiller().add(*this);
}

RecordStore::~RecordStore() {
    disk_.stop();
    gpu_tier_.reset();
    account_->spiller().remove(*this);
}

void RecordStore::add(int source, const ParcelHeader& header, Block block) {
    auto parcel = std::make_shared<Parcel>(source, header, block.memory());
    add(std::move(parcel), std::move(block), {});
}

void RecordStore::add(std::shared_ptr<const Parcel> parcel, Block block, Block on_gpu) {
    {
        const std::lock_guard lock(mutex_);
        if (cleared_) return;
        received_bytes_ += parcel->header().data_bytes;
        memory_.add(std::move(parcel), std::move(block), std::move(on_gpu));
    }
    if (holdings().due) return account_->spiller().wake();
    account_->spiller().wake_if_needed();
}

void RecordStore::seal() {
    const std::lock_guard lock(mutex_);
    if (failure_) throw Error(*failure_);
    memory_.seal();
    sealed_ = true;
}

void RecordStore::clear() noexcept {
    disk_.stop();
    // Freed outside the lock, since closing a large file is slow.
    std::shared_ptr<const SortedRuns> runs;
    const std::lock_guard lock(mutex_);
    cleared_ = true;
    memory_.drop_oldest(UINT64_MAX);
    idle_scans_.clear();
    disk_.cache().clear();
    runs_.swap(runs);
}

void RecordStore::detach() noexcept {
    {
        const std::lock_guard lock(channel_mutex_);
        channel_ = nullptr;
    }
    std::unique_lock lock(mutex_);
    unreleased_ = 0;
    try {
        std::vector<Position> positions;
        for (const auto& [position, readers] : open_) positions.push_back(position);
        std::sort(positions.begin(), positions.end());
        if (!positions.empty()) memory_.keep_only(positions);
        lock.unlock();
        if (positions.empty()) clear();
    } catch (const std::exception&) {
        // The memory then comes back when the last open partition is closed.
    }
}

std::shared_ptr<const detail::OpenPartition> RecordStore::open(Position position,
                                                               std::optional<Stream> stream) {
    auto contents = std::make_shared<detail::OpenPartition>();
    const std::lock_guard lock(mutex_);
    if (released(position)) return nullptr;
    ++open_[position];
    contents->store = shared_from_this();
    contents->position = position;
    contents->stream = stream;
    return contents;
}

void RecordStore::close(Position position) noexcept {
    std::unique_lock lock(mutex_);
    const auto found = open_.find(position);
    if (--found->second > 0) return;
    open_.erase(found);
    if (released(position)) drop(position, lock);
}

void RecordStore::release(Position position) {
    std::unique_lock lock(mutex_);
    if (released(position)) return;
    const std::size_t nth = position - owned_.first;
    if (nth >= released_.size()) released_.resize(nth + 1);
    released_[nth] = true;
    --unreleased_;
    if (!open_.contains(position)) drop(position, lock);
}

RecordStore::View RecordStore::view(Position position) {
    const std::lock_guard lock(mutex_);
    View view{memory_.find(position), nullptr, frontier_};
    if (runs_->empty()) return view;
    if (idle_scans_.empty()) return {std::move(view.slices), disk_.scan(runs_), view.frontier};
    // The scan with the shortest way forward. For one that must go back, the distance wraps round.
    const auto nearest = std::ranges::min_element(
        idle_scans_, {}, [&](const auto& scan) { return Position{position - scan->floor()}; });
    view.scan = std::move(*nearest);
    idle_scans_.erase(nearest);
    return view;
}

std::shared_ptr<const Parcel> RecordStore::parcel_of(const ParcelSlice& slice) {
    const std::lock_guard lock(mutex_);
    return memory_.parcel_of(slice);
}

SortedRuns RecordStore::runs_from(std::uint64_t frontier) const {
    const std::lock_guard lock(mutex_);
    const auto first = std::ranges::lower_bound(*runs_, frontier, {}, &SortedRun::first_parcel);
    return {first, runs_->end()};
}

void RecordStore::keep_scan(std::unique_ptr<Scan> scan) {
    const std::lock_guard lock(mutex_);
    if (scan->runs() == runs_ && idle_scans_.size() < most_idle_scans) {
        idle_scans_.push_back(std::move(scan));
    }
}

Error RecordStore::read_error() {
    const auto error = current_error_with_rank();
    if (error.code() == ErrorCode::system) report_loss(error);
    return in_context("shuffle read", rank_, error);
}

void RecordStore::add_statistics(std::map<std::string, std::uint64_t>& numbers) const {
    disk_.add_statistics(numbers);
    numbers["device_spilled_bytes"] = gpu_spilled_bytes_;
    numbers["device_limit_bytes"] = gpu().device() != nullptr ? gpu().budget()->limit() : 0;
    {
        const std::lock_guard lock(gpu_tier_mutex_);
        numbers["device_held_bytes"] = gpu_tier_ ? gpu_tier_->account->held() : 0;
        numbers["device_peak_bytes"] = gpu_tier_ ? gpu_tier_->account->peak() : 0;
    }
    const std::lock_guard lock(mutex_);
    numbers["received_bytes"] = received_bytes_;
    numbers["spilled_bytes"] = spilled_bytes_;
}

Holdings RecordStore::holdings() const {
    const auto run_bytes = disk_.geometry().run_bytes;
    Holdings holdings{.account = account_.get(),
                      .spillable_bytes = memory_.parcel_bytes(),
                      .cached = memory_.lookup_bytes() + disk_.cache().bytes(),
                      .finished = sealed_};
    holdings.due = !holdings.finished && frontier_ > 0 && holdings.spillable_bytes >= run_bytes &&
                   account_->room() < run_bytes;
    // Freeing these takes their parcels off the GPU, so it is only for a caller that cannot go on.
    if (const auto bytes = memory_.host_part_bytes();
        bytes > 0 && account_->budget().has_shortages())
        holdings.spillable_bytes += bytes;
    return holdings;
}

std::size_t RecordStore::drop_cache() {
    const std::lock_guard lock(mutex_);
    const auto lookups = memory_.lookup_bytes();
    memory_.drop_lookups();
    return lookups + disk_.cache().clear();
}

std::size_t RecordStore::spill() {
    const auto bytes =
        std::min(memory_.parcel_bytes() + memory_.host_part_bytes(), disk_.geometry().run_bytes);
    {
        const std::lock_guard lock(mutex_);
        if (failure_ && Clock::now() < retry_at_) throw Error(*failure_);
    }
    try {
        const auto freed = write_run();
        merge_runs();
        return freed;
    } catch (...) {
        const auto error = current_error_with_rank();
        std::unique_lock lock(mutex_);
        if (cleared_) return bytes;
        failure_ = error;
        retry_at_ = Clock::now() + retry_delay;
        // A finished shuffle still has all its records, so only the caller that needs room fails.
        if (sealed_) throw Error(error);
        lock.unlock();
        report_loss(error);
    }
    clear();
    return bytes;
}

/// Returns the host memory that it has freed.
std::size_t RecordStore::write_run() {
    std::unique_lock lock(mutex_);
    auto [parcels, end, bytes, freed, from_gpu] = memory_.oldest(disk_.geometry().run_bytes);
    if (parcels.empty()) return 0;
    lock.unlock();
    auto run = disk_.write(std::move(parcels), bytes);
    run->first_parcel = frontier_;
    run->end_parcel = end;

    lock.lock();
    if (cleared_) return freed;
    auto runs = *runs_;
    runs.push_back(std::move(run));
    set_runs(std::move(runs));
    frontier_ = end;
    spilled_bytes_ += bytes;
    gpu_spilled_bytes_ += from_gpu;
    memory_.drop_oldest(end);
    return freed;
}

/// Does nothing after seal(), since readers look for a spilled parcel in the run that it went to.
void RecordStore::merge_runs() {
    const auto& geometry = disk_.geometry();
    std::unique_lock lock(mutex_);
    if (cleared_ || sealed_ || runs_->size() <= geometry.most_runs) return;
    auto runs = *runs_;
    lock.unlock();
    std::vector<unsigned> tiers;
    for (const auto& run : runs) tiers.push_back(run->tier);
    const auto plan = plan_merge(tiers, geometry.fan_in);
    const auto count = static_cast<std::ptrdiff_t>(geometry.fan_in);
    const auto first = runs.begin() + static_cast<std::ptrdiff_t>(plan.first);
    const SortedRuns inputs(first, first + count);
    const auto merged = disk_.merge(inputs);
    merged->tier = plan.tier;
    *first = merged;
    runs.erase(first + 1, first + count);

    const std::lock_guard again(mutex_);
    if (cleared_) return;
    set_runs(std::move(runs));
    for (const auto& input : inputs) input->superseded = true;
}

void RecordStore::set_runs(SortedRuns runs) {
    runs_ = std::make_shared<const SortedRuns>(std::move(runs));
    idle_scans_.clear();
}

bool RecordStore::released(Position position) const noexcept {
    const std::size_t nth = position - owned_.first;
    return unreleased_ == 0 || (nth < released_.size() && released_[nth]);
}

void RecordStore::drop(Position position, std::unique_lock<std::mutex>& lock) noexcept {
    const bool last = unreleased_ == 0 && open_.empty();
    try {
        memory_.drop(position);
    } catch (const std::exception&) {
        // Then the memory comes back with the last partition.
    }
    lock.unlock();
    if (last) clear();
}

Error RecordStore::current_error_with_rank() const noexcept {
    auto error = current_error();
    if (error.peer()) return error;
    const char* separator = ": ";
    try {
        throw;
    } catch (const StorageError&) {
        separator = " ";
    } catch (...) {
        // The text is a whole sentence.
    }
    return make_error([&] {
        return Error(error.code(), fmt::format("rank {}{}{}", rank_, separator, error.what()),
                     rank_);
    });
}

void RecordStore::report_loss(const Error& error) {
    const std::lock_guard lock(channel_mutex_);
    if (channel_ != nullptr) channel_->fail(error);
}

}  // namespace faro::shuffle
