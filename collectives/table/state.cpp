#include "collectives/table/state.hpp"

#include "collectives/communicator/state.hpp"
#include "collectives/table/gpu/device_insert.hpp"
#include "lib/base/units.hpp"

namespace faro {

using namespace table;
using Hidden = Producer::Hidden;

namespace {

constexpr std::string_view failed_action = "cannot send its table";

/// A partition draws a warning if it has this many bytes, and this many times the others' mean.
constexpr std::uint64_t least_skewed_bytes = 4 * MiB;
constexpr std::uint64_t skew_factor = 5;

}  // namespace

TableShuffleState::TableShuffleState(Communicator& comm, const ShuffleParameters& options,
                                     Partitioning partitioning, std::shared_ptr<Account> account)
    : producer_(comm, options, partitioning.description, std::move(account)),
      context_(producer_, std::move(partitioning)) {
    if (options.schema == nullptr) return;
    insert([&](SendContext& context) {
        if (options.schema->release == nullptr)
            fail(ErrorCode::invalid_argument, "`schema` was released");
        auto schema = import_type(*options.schema, producer_.rank());
        if (schema.layout != ArrayLayout::structure) {
            fail(ErrorCode::invalid_argument, "`schema` is a column of {}, not a table",
                 schema.describe());
        }
        schema.name.clear();
        schema.flags = 0;
        context.schemas.fix(schema);
    });
}

void TableShuffleState::for_each_stream(const NextStream& next,
                                        const std::function<void(ArrowArrayStream&)>& use) {
    for (;;) {
        Owned<ArrowArrayStream> stream;
        try {
            if (!next(&stream)) return;
        } catch (...) {
            shuffle().abort(current_error().what());
            throw;
        }
        use(stream);
    }
}

void TableShuffleState::insert(const std::function<void(SendContext&)>& send) {
    {
        const std::lock_guard lock(mutex_);
        if (closed_) refuse("this rank has called finish(), so it can insert no more");
        ++context_.threads;
    }
    try {
        try {
            send(context_);
        } catch (const Malformed& fault) {
            fail(ErrorCode::invalid_argument, "{}", fault.what());
        }
    } catch (...) {
        --context_.threads;
        producer_.fail_and_throw(failed_action);
    }
    --context_.threads;
}

void TableShuffleState::insert(ArrowArrayStream& stream) {
    insert([&](SendContext& context) { send_stream(context, stream); });
}

void TableShuffleState::insert(ArrowDeviceArrayStream& stream) {
    insert([&](SendContext& context) { send_device_stream(context, stream); });
}

void TableShuffleState::finish() {
    std::unique_lock lock(mutex_);
    const bool first = !std::exchange(closed_, true);
    lock.unlock();
    // Only the thread that sends the metadata may close, or the metadata could come too late.
    if (first) send_metadata();
    producer_.finish(/*close=*/first);

    lock.lock();
    if (catalog_) return;
    const auto sizes = producer_.hidden_partition(Hidden::sizes);
    const auto metadata = producer_.hidden_partition(Hidden::metadata);
    try {
        sizes_ = ReceivedSizes(shuffle().read(sizes));
        catalog_ = std::make_shared<Catalog>(shuffle().read(metadata));
    } catch (const Error& error) {
        throw producer_.with_context(error);
    }
    shuffle().release(sizes);
    shuffle().release(metadata);
    warn_of_skew();
}

void TableShuffleState::send_metadata() try {
    if (context_.threads > 0)
        fail(ErrorCode::invalid_argument, "it called finish() during an insert");
    context_.schemas.broadcast();
    context_.sizes.finish();
} catch (...) {
    producer_.fail_and_throw(failed_action);
}

/// Only the owner of the largest partition warns, so the job gets one warning.
void TableShuffleState::warn_of_skew() {
    const auto& rule = context_.partitioning;
    const auto position = sizes_.likely_largest();
    const auto size = sizes_.at(position);
    if (rule.skew_advice.empty() || rule.partitions == 1 || size.bytes < least_skewed_bytes) return;
    const auto others = (sizes_.total_bytes() - size.bytes) / (rule.partitions - 1);
    const auto index = position - producer_.map().positions_of(producer_.rank()).first;
    if (size.bytes < skew_factor * others || index >= shuffle().local_partitions().size()) return;
    producer_.group().channel().runtime().log().warn(
        "in the shuffle of {}, partition {} has {} in {} rows, and the others {} on average: {}",
        rule.description, shuffle().local_partitions()[index], format_bytes(size.bytes), size.rows,
        format_bytes(others), rule.skew_advice);
}

Table TableShuffleState::read(std::optional<std::size_t> partition) {
    require_finished(partition);
    TableContents contents{.rest = repeated_};
    if (partition) {
        contents.read = [records = shuffle().read(*partition)](std::size_t) { return records; };
        contents.size = sizes_.at(producer_.position_of(*partition));
    } else {
        contents.partitions = shuffle().local_partitions().size();
        contents.read = [self = shared_from_this()](std::size_t index) {
            return self->shuffle().read(self->shuffle().local_partitions()[index]);
        };
        const auto own = producer_.position_of(producer_.own_partition());
        for (const auto& each : sizes_.all()) {
            if (each.position != own) contents.size += each.size;
        }
    }
    return make_table(std::move(contents));
}

Table TableShuffleState::own_rows() {
    auto records = shuffle().read(producer_.hidden_partition(Hidden::own));
    return make_table({.read = [records](std::size_t) { return records; },
                       .size = sizes_.at(producer_.position_of(producer_.own_partition()))});
}

void TableShuffleState::release_own_rows() {
    shuffle().release(producer_.hidden_partition(Hidden::own));
}

Table TableShuffleState::make_table(TableContents contents) const {
    contents.catalog = catalog_;
    contents.account = producer_.account();
    contents.gpu = producer_.account()->budget().gpu();
    if (contents.size.rows > 0) contents.size.bytes += catalog_->dictionary_bytes();
    if (contents.rest) contents.size += contents.rest->size;
    return Table(std::make_shared<TableContents>(std::move(contents)));
}

Size TableShuffleState::size_of(std::size_t partition) const noexcept {
    auto size = sizes_.at(producer_.position_of(partition));
    return repeated_ ? size += repeated_->size : size;
}

void TableShuffleState::release(std::size_t partition) {
    require_finished(partition);
    shuffle().release(partition);
}

TableShuffleState::Statistics TableShuffleState::statistics() {
    auto numbers = shuffle().statistics();
    numbers["sent_rows"] = context_.sent_rows;
    numbers["device_partitioned_rows"] = context_.rows_partitioned_on_gpu;
    for (const auto& [name, value] : added_) numbers[name] += value;
    return numbers;
}

void TableShuffleState::add_costs_of(TableShuffleState& other) {
    // Rows that a rank only kept for itself would count twice.
    const auto& copies = other.context_.partitioning.copies;
    const bool kept = copies.size() == 1 && copies[0] == other.producer_.own_partition();
    for (const auto& [name, value] : other.shuffle().statistics()) {
        // The shuffles of one call share their memory, and so the figures about it.
        const bool level = name.ends_with("held_bytes") || name.ends_with("peak_bytes") ||
                           name.ends_with("limit_bytes");
        const bool traffic = name.starts_with("sent_") || name.starts_with("received_");
        if (!level && !(kept && traffic)) added_[name] += value;
    }
}

void TableShuffleState::require_finished(std::optional<std::size_t> partition) {
    if (partition >= context_.partitioning.partitions) {
        refuse(fmt::format("partition is {}, but there are {} partitions, numbered from 0",
                           *partition, context_.partitioning.partitions));
    }
    const std::lock_guard lock(mutex_);
    if (catalog_) return;
    if (const auto failure = producer_.failure()) throw producer_.with_context(*failure);
    refuse("the shuffle has not finished; finish() must return first");
}

void TableShuffleState::refuse(const std::string& reason) const {
    throw producer_.with_context({ErrorCode::invalid_argument, reason, producer_.rank()});
}

}  // namespace faro
