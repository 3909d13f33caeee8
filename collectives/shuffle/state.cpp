#include "collectives/shuffle/state.hpp"

#include "lib/base/units.hpp"
#include "lib/runtime/waiter.hpp"

#include <algorithm>

namespace faro {

using namespace shuffle;

ShuffleState::ShuffleState(CommunicatorState& group, const LocalConfig& mine)
    : group_(group.shared_from_this()),
      channel_(group.channel().shared_runtime(), group.channel().peers(), &group.channel()),
      account_(mine.account ? mine.account
                            : std::make_shared<Account>(group.budget(), mine.options.memory_limit)),
      config_(Config::agree(group, mine, account_->limit(), channel_.address())),
      owned_(config_.map.positions_of(channel_.rank())),
      store_(std::make_shared<RecordStore>(channel_, account_, owned_, config_.spill_paths,
                                           mine.allocator())),
      receiver_(channel_, *account_, *store_, owned_),
      sender_(channel_, *account_, receiver_, config_),
      gpu_sender_(channel_, sender_, receiver_, store_->gpu(), config_) {
    const auto& settings = channel_.runtime().settings();
    const auto asked =
        std::min(mine.options.memory_limit, settings.memory_limit.value_or(SIZE_MAX));
    if (asked < Budget::least_limit && !mine.account) {
        channel_.runtime().log().warn("a memory limit of {} counts as {}, the least that works",
                                      format_bytes(asked), format_bytes(Budget::least_limit));
    }
    channel_.connect(std::move(config_.addresses));
    try {
        // Records that arrive before this rank's first insert then have a GPU to go to.
        if (mine.allocator()) store_->gpu().open(nullptr);
    } catch (...) {
        fail_and_throw();
    }
    channel_.start_task(*this);
}

ShuffleState::~ShuffleState() {
    // First, since its threads wake the task.
    gpu_sender_.stop();
    channel_.runtime().progress_thread().remove(*this);
    abandon();
    store_->detach();
}

void ShuffleState::close() {
    if (finished_) return;
    if (channel_.failed()) throw_failure();
    try {
        sender_.close();
    } catch (...) {
        fail_and_throw();
    }
    channel_.wake_task();
}

bool ShuffleState::finish(const std::function<void()>& wait) {
    try {
        if (!finished_) wait ? wait() : Waiter(channel_, *this).wait();
    } catch (const Error&) {
        // The wait has failed the channel. The progress thread may have finished just before that.
        abandon();
        if (!finished_) throw_failure();
    } catch (...) {
        fail_and_throw();
    }
    return finished_;
}

void ShuffleState::drop(std::string_view action) noexcept {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    const auto rank = channel_.rank();
    channel_.fail(make_error([&] {
        return Error(ErrorCode::aborted, fmt::format("{} {}", channel_.name(rank), action), rank);
    }));
}

const std::vector<std::size_t>& ShuffleState::local_partitions() {
    listed_.run([this] {
        local_partitions_ = config_.map.partitions_of(channel_.rank());
        local_partitions_.resize(local_partitions_.size() - config_.hidden_partitions);
    });
    return local_partitions_;
}

std::shared_ptr<const detail::OpenPartition> ShuffleState::read(std::size_t partition,
                                                                std::optional<Stream> stream) {
    const auto position = readable_position("shuffle read", partition);
    if (lost_records()) throw in_context("shuffle read", channel_.rank(), channel_.failure());
    if (stream) open_gpu("shuffle read", nullptr, *stream);
    auto contents = store_->open(position, stream);
    if (!contents) refuse("shuffle read", fmt::format("partition {} was released", partition));
    return contents;
}

void ShuffleState::release(std::size_t partition) {
    store_->release(readable_position("shuffle release", partition));
}

std::map<std::string, std::uint64_t> ShuffleState::statistics() {
    std::map<std::string, std::uint64_t> numbers{
        {"held_bytes", account_->held()},
        {"peak_bytes", account_->peak()},
        {"limit_bytes", account_->limit()},
        {"wait_nanoseconds", channel_.state().waited_nanoseconds.load()}};
    store_->add_statistics(numbers);
    sender_.add_statistics(numbers);
    return numbers;
}

Progress ShuffleState::advance() {
    const std::lock_guard lock(mutex_);
    if (finished_) return Progress::done;
    if (channel_.failed()) throw Error(channel_.failure());
    try {
        const bool served = receiver_.serve();
        const auto sending = sender_.drain();
        if (sending != Progress::done || !receiver_.complete()) {
            return served || sending == Progress::moved ? Progress::moved : Progress::idle;
        }
        store_->seal();
    } catch (...) {
        // Fail under the lock, or another thread could miss the lost message and finish.
        channel_.fail(current_error());
        throw;
    }
    finished_ = true;
    channel_.wake_task();
    return Progress::done;
}

std::vector<int> ShuffleState::awaited() {
    auto ranks = receiver_.unended();
    sender_.add_awaited(ranks);
    return {ranks.begin(), ranks.end()};
}

Progress ShuffleState::work() noexcept {
    try {
        return advance();
    } catch (...) {
        // advance() throws only when the channel has failed.
        abandon();
        return Progress::done;
    }
}

/// Drops all records, so that other shuffles get the memory. Only after the channel has failed.
void ShuffleState::abandon() noexcept {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    sender_.abandon();
    receiver_.abandon();
    store_->clear();
}

/// True if a spill-file error on any rank has lost records.
bool ShuffleState::lost_records() {
    if (!channel_.failed() || channel_.state().failure_is_inherited) return false;
    const auto code = channel_.failure().code();
    return code == ErrorCode::system || code == ErrorCode::out_of_resources;
}

void ShuffleState::fail_and_throw() {
    channel_.fail(current_error());
    abandon();
    try {
        throw;
    } catch (const Error&) {
    } catch (const std::bad_alloc&) {
    }
    throw_failure();
}

void ShuffleState::throw_failure() {
    abandon();
    throw in_context("shuffle", channel_.rank(), channel_.failure());
}

void ShuffleState::insert_slowly(std::size_t partition, ByteView record) {
    check_range("shuffle insert", partition);
    if (!finished_ && channel_.failed()) throw_failure();
    try {
        if (sender_.insert(config_.map.position_of(partition), record)) return;
    } catch (...) {
        fail_and_throw();
    }
    refuse("shuffle insert", "this rank has called finish(), so it can insert no more");
}

void ShuffleState::refuse(std::string_view call, const std::string& reason) const {
    throw in_context(call, channel_.rank(), {ErrorCode::invalid_argument, reason, channel_.rank()});
}

void ShuffleState::check_range(std::string_view call, std::size_t partition) const {
    const auto partitions = config_.map.partitions();
    if (partition < partitions) return;
    refuse(call, fmt::format("partition is {}, but there are {} partitions, numbered from 0",
                             partition, partitions));
}

Position ShuffleState::readable_position(std::string_view call, std::size_t partition) {
    check_range(call, partition);
    const auto position = config_.map.position_of(partition);
    if (!owned_.has(position)) {
        refuse(call, fmt::format("partition {} belongs to rank {}; see local_partitions()",
                                 partition, config_.map.owner_at(position)));
    }
    if (!finished_) {
        if (channel_.failed()) throw_failure();
        refuse(call, "the shuffle has not finished; call finish() first");
    }
    return position;
}

}  // namespace faro
