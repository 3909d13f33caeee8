// The public TableShuffle, and allgather_table() as a special case of it.
#include "collectives/communicator/forked.hpp"
#include "collectives/table/report.hpp"

#include <numeric>

namespace faro {

using detail::ShuffleParameters;
using namespace table;

TableShuffle::TableShuffle(const ShuffleParameters& parameters, Communicator& comm) {
    const auto options = shuffle::with_defaults(parameters);
    state_ = std::make_shared<TableShuffleState>(comm, options, Partitioning::by_columns(options));
    // The ranks have agreed on the partitioning, so all of them throw or none does.
    if (options.by.empty() == (options.partition_column == nullptr))
        state_->refuse("give either key columns as `by`, or a `partition_column`");
}

TableShuffle::TableShuffle(Communicator& comm, std::span<const std::string> by,
                           const std::optional<std::string>& partition_column,
                           std::size_t partitions, std::size_t memory_limit,
                           std::string_view spill_directory, std::span<const int> owners)
    : TableShuffle({sizeof(ShuffleParameters), partitions, memory_limit, spill_directory, owners,
                    nullptr, by, partition_column ? &*partition_column : nullptr},
                   comm) {}

TableShuffle::TableShuffle(TableShuffle&& other) noexcept = default;

TableShuffle& TableShuffle::operator=(TableShuffle&& other) noexcept {
    TableShuffle(std::move(other)).state_.swap(state_);
    return *this;
}

TableShuffle::~TableShuffle() {
    forget_if_forked(state_);
}

TableShuffleState& TableShuffle::state() const {
    if (!state_) fail(ErrorCode::invalid_argument, "this TableShuffle was moved from");
    if (state_->forked())
        fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's TableShuffle");
    return *state_;
}

void TableShuffle::insert(ArrowArrayStream* stream) {
    Owned owned(stream);
    state().insert(owned);
}

void TableShuffle::insert_device_stream(ArrowDeviceArrayStream* stream) {
    Owned owned(stream);
    state().insert(owned);
}

void TableShuffle::abort(std::string_view reason) {
    state().shuffle().abort(reason);
}

void TableShuffle::finish() {
    state().finish();
}

const std::vector<std::size_t>& TableShuffle::local_partitions() const {
    return state().shuffle().local_partitions();
}

Table TableShuffle::read(std::size_t partition) const {
    return state().read(partition);
}

Table TableShuffle::read() const {
    return state().read(std::nullopt);
}

void TableShuffle::release(std::size_t partition) {
    state().release(partition);
}

std::map<std::string, std::uint64_t> TableShuffle::statistics() const {
    return state().statistics();
}

ShuffleReport TableShuffle::report() const {
    return make_report(state());
}

Table allgather_table(Communicator& comm, const NextStream& next) {
    const ShuffleParameters options{.partitions = static_cast<std::size_t>(comm.size())};
    Partitioning everywhere{.partitions = options.partitions,
                            .description = "a table to every rank"};
    everywhere.copies.resize(options.partitions);
    std::iota(everywhere.copies.begin(), everywhere.copies.end(), 0U);
    const auto state = std::make_shared<TableShuffleState>(comm, options, std::move(everywhere));
    state->for_each_stream(next, [&](ArrowArrayStream& stream) { state->insert(stream); });
    state->finish();
    return state->read(comm.rank());
}

Table allgather_table(Communicator& comm, ArrowArrayStream* stream) {
    return allgather_table(comm, detail::one_stream(stream));
}

NextStream detail::one_stream(ArrowArrayStream* stream) {
    return [owned = std::make_shared<Owned<ArrowArrayStream>>(stream),
            given = stream == nullptr](ArrowArrayStream* out) mutable {
        if (std::exchange(given, true)) return false;
        *out = std::exchange<ArrowArrayStream>(*owned, {});
        return true;
    };
}

}  // namespace faro
