#include "collectives/shuffle/state.hpp"

#include <algorithm>

namespace faro {
namespace {

shuffle::Terms agree(Communicator::State& group, const shuffle::Proposal& mine) {
    const auto& channel = group.channel();
    bool swapping = false;
    try {
        return shuffle::Terms::agree(mine, channel.rank(), channel.size(), [&](const auto& blob) {
            swapping = true;
            auto blobs = group.swap_blobs(blob);
            swapping = false;
            return blobs;
        });
    } catch (const Error& error) {
        // A collective's error has its context already.
        if (swapping) throw;
        throw in_context("shuffle", channel.rank(), error);
    }
}

}  // namespace

Shuffle::State::State(Communicator::State& group, std::size_t partitions, std::size_t memory_limit,
                      std::string_view /*spill_directory*/, std::span<const int> owners,
                      std::string_view purpose)
    : group_(group.shared_from_this()),
      channel_(group.channel().shared_runtime(), group.channel().peers(), &group.channel()),
      account_(std::make_shared<Account>(group.budget(), memory_limit)),
      terms_(agree(group, {partitions, owners, account_->limit(), channel_.address(), purpose})),
      owned_(terms_.placement.positions_of(channel_.rank())),
      store_(*account_, owned_),
      inbox_(channel_, *account_, store_, owned_),
      outbox_(channel_, *account_, inbox_, terms_) {
    channel_.connect(std::move(terms_.addresses));
    channel_.runtime().worker().add(*this);
}

Shuffle::State::~State() {
    channel_.runtime().worker().remove(*this);
    abandon();
}

void Shuffle::State::start_finish() {
    if (finished_) return;
    if (channel_.failed()) throw_failure();
    try {
        outbox_.close();
    } catch (...) {
        fail_and_throw();
    }
    channel_.runtime().wake();
}

bool Shuffle::State::finish(const std::function<void()>& wait) {
    try {
        if (!finished_) wait();
    } catch (const Error&) {
        // The worker may have finished just before the failure.
        abandon();
        if (!finished_) throw_failure();
    } catch (...) {
        fail_and_throw();
    }
    return finished_;
}

void Shuffle::State::drop(std::string_view deed) noexcept {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    const auto rank = channel_.rank();
    channel_.fail({ErrorCode::aborted, fmt::format("{} {}", channel_.name(rank), deed), rank});
}

const std::vector<std::size_t>& Shuffle::State::local_partitions() {
    std::call_once(listed_,
                   [this] { local_partitions_ = terms_.placement.partitions_of(channel_.rank()); });
    return local_partitions_;
}

Records::Contents Shuffle::State::read(std::size_t partition) {
    auto contents = store_.find(readable_position("shuffle read", partition));
    if (!contents) refuse("shuffle read", fmt::format("partition {} was released", partition));
    return std::move(*contents);
}

void Shuffle::State::release(std::size_t partition) {
    store_.release(readable_position("shuffle release", partition));
}

std::map<std::string, std::uint64_t> Shuffle::State::statistics() const {
    std::map<std::string, std::uint64_t> numbers{{"received_bytes", store_.received_bytes()},
                                                 {"held_bytes", account_->held()},
                                                 {"peak_bytes", account_->peak()},
                                                 {"limit_bytes", account_->limit()},
                                                 {"spilled_bytes", 0}};
    outbox_.add_statistics(numbers);
    return numbers;
}

Progress Shuffle::State::advance() {
    const std::lock_guard lock(mutex_);
    if (finished_) return Progress::done;
    if (channel_.failed()) throw Error(channel_.failure());
    try {
        const bool served = inbox_.serve();
        const auto sending = outbox_.drain();
        if (sending != Progress::done || !inbox_.complete()) {
            return served || sending == Progress::moved ? Progress::moved : Progress::idle;
        }
        store_.seal();
    } catch (...) {
        // Under the lock, or another thread could go on past a lost message.
        channel_.fail(current_error());
        throw;
    }
    finished_ = true;
    channel_.runtime().wake();
    return Progress::done;
}

std::vector<int> Shuffle::State::awaited() {
    auto ranks = inbox_.unended();
    const auto receivers = outbox_.awaited();
    ranks.insert(ranks.end(), receivers.begin(), receivers.end());
    std::sort(ranks.begin(), ranks.end());
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    return ranks;
}

Progress Shuffle::State::work() noexcept {
    try {
        return advance();
    } catch (...) {
        abandon();
        return Progress::done;
    }
}

/// Other shuffles get the memory at once, however long the caller keeps this one.
void Shuffle::State::abandon() noexcept {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    outbox_.abandon();
    inbox_.abandon();
    store_.clear();
}

void Shuffle::State::fail_and_throw() {
    channel_.fail(current_error());
    abandon();
    try {
        throw;
    } catch (const Error&) {
    } catch (const std::bad_alloc&) {
    }
    throw_failure();
}

void Shuffle::State::throw_failure() {
    abandon();
    throw in_context("shuffle", channel_.rank(), channel_.failure());
}

void Shuffle::State::insert_slowly(std::size_t partition, ByteView record) {
    check_range("shuffle insert", partition);
    if (!finished_ && channel_.failed()) throw_failure();
    try {
        if (outbox_.insert(terms_.placement.position_of(partition), record)) return;
    } catch (...) {
        fail_and_throw();
    }
    refuse("shuffle insert", "this rank has called finish(), so it can insert no more");
}

void Shuffle::State::refuse(std::string_view call, const std::string& reason) const {
    throw in_context(call, channel_.rank(), {ErrorCode::invalid_argument, reason, channel_.rank()});
}

void Shuffle::State::check_range(std::string_view call, std::size_t partition) const {
    const auto partitions = terms_.placement.partitions();
    if (partition < partitions) return;
    refuse(call, fmt::format("partition is {}, but there are {} partitions, numbered from 0",
                             partition, partitions));
}

shuffle::Position Shuffle::State::readable_position(std::string_view call, std::size_t partition) {
    check_range(call, partition);
    const auto position = terms_.placement.position_of(partition);
    if (!owned_.has(position)) {
        refuse(call, fmt::format("partition {} belongs to rank {}; see local_partitions()",
                                 partition, terms_.placement.owner_at(position)));
    }
    if (!finished_) {
        if (channel_.failed()) throw_failure();
        refuse(call, "the shuffle has not finished; call finish() first");
    }
    return position;
}

}  // namespace faro
