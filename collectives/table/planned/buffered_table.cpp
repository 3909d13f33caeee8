#include "collectives/table/planned/buffered_table.hpp"

#include "collectives/table/planned/steps.hpp"
#include "lib/base/units.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// About what faro and the stream's library keep for each array of a batch.
constexpr std::uint64_t node_overhead = 512;

/// A small batch is often a slice of a larger one, which it keeps alive.
constexpr std::uint64_t least_counted = MiB;

bool same_formats(const Type& one, const Type& other) {
    return one.format == other.format && one.is_ordered() == other.is_ordered() &&
           std::ranges::equal(one.children, other.children, same_formats);
}

/// The rows that were copied into a finished shuffle's own partition, as a stream.
struct CopiedRows {
    explicit CopiedRows(TableShuffleState& state)
        : input(open(state), state.producer().rank(), [] {}) {}

    ArrowArrayStream& open(TableShuffleState& state) {
        state.own_rows().export_stream(&stream);
        return stream;
    }

    Owned<ArrowArrayStream> stream;
    Input input;
};

}  // namespace

BufferedTable::BufferedTable(Communicator& comm, const detail::ShuffleParameters& options,
                             std::string description, std::shared_ptr<Account> account)
    : comm_(comm),
      options_(options),
      buffer_(std::make_shared<TableShuffleState>(
          comm, options,
          Partitioning{.partitions = options.partitions,
                       .by = {options.by.begin(), options.by.end()},
                       .copies = {static_cast<std::uint32_t>(options.partitions)},
                       .description = std::move(description)},
          std::move(account))) {}

void BufferedTable::fill(const NextStream& next) {
    buffer_->for_each_stream(next, [&](ArrowArrayStream& stream) {
        buffer_->insert([&](SendContext& context) { read(context, stream); });
    });
    finish_step(*buffer_);
    int rank = 0;
    for (const auto& blob : gather_blobs(producer(), [&](Writer& mine) { mine.put(local_); })) {
        if (rank++ == producer().rank()) first_row_ = total_.rows;
        total_ += Reader(blob).get<Size>();
    }
}

void BufferedTable::read(SendContext& context, ArrowArrayStream& stream) {
    Input input(stream, producer().rank(), [&] { context.schemas.poll(); });
    const auto& schema = input.schema();
    StreamSender sender(context, schema);
    HeldStream held{schema};
    while (auto batch = input.next()) {
        if (batch->rows() == 0) {
            sender.announce(*batch);
            continue;
        }
        const auto bytes = sizer_.measure(schema, batch->views.data());
        local_ += {batch->rows(), bytes.used};
        std::optional<Block> counted;
        if (!copying_ && (!held.batches.empty() || can_hold(schema, context.schemas.fixed())))
            counted = producer().account()->try_count(
                std::max(bytes.kept + schema.nodes * node_overhead, least_counted));
        copying_ = !counted;
        if (counted) {
            sender.announce(*batch);
            held.batches.push_back({std::move(batch), std::move(*counted)});
        } else {
            sizer_.forget_buffers();
            sender.send(std::move(batch));
        }
    }
    sender.finish();
    if (!held.batches.empty()) held_.push_back(std::move(held));
}

/// A KeyEncoder only widens. A fixed schema may narrow, so keys of other types are converted first.
bool BufferedTable::can_hold(const Type& schema, const Type* fixed) const {
    return fixed == nullptr || std::ranges::all_of(options_.by, [&](const std::string& name) {
               return same_formats(find_column(schema, name), find_column(*fixed, name));
           });
}

KeyType BufferedTable::key_type(const std::string& name) const try {
    return KeyType::of_column(schema(), name);
} catch (const Error& error) {
    throw producer().with_context(error);
}

void BufferedTable::scan(const Comparison& comparison,
                         const std::function<void(const KeyEncoder&, const View*)>& visit) {
    const auto visit_batch = [&](const KeyEncoder& encoder, const Batch& batch) {
        producer().run_wait_hook();
        visit(encoder, batch.views.data());
    };
    for (const auto& stream : held_) {
        const KeyEncoder encoder(stream.schema, comparison);
        for (const auto& each : stream.batches) visit_batch(encoder, *each.batch);
    }
    if (!copying_) return;
    CopiedRows copied(*buffer_);
    const KeyEncoder encoder(copied.input.schema(), comparison);
    while (const auto batch = copied.input.next()) visit_batch(encoder, *batch);
}

std::shared_ptr<TableShuffleState> BufferedTable::send(
    Partitioning rule, const std::function<PartitionFn(const Type&)>& route) {
    auto result =
        std::make_shared<TableShuffleState>(comm_, options_, std::move(rule), producer().account());
    const auto send_batch = [&](StreamSender& sender, std::unique_ptr<Batch> batch) {
        const auto rows = batch->rows();
        sender.send(std::move(batch));
        if (options_.sent_rows != nullptr) *options_.sent_rows += rows;
    };
    result->insert([&](SendContext& context) {
        // The copied rows have the settled schema, which a rank with no rows must pass on too.
        CopiedRows copied(*buffer_);
        const auto& settled = copied.input.schema();
        StreamSender last(
            context, settled, copying_ ? route(settled) : [](auto, auto) {});
        for (; !held_.empty(); held_.pop_front()) {
            auto& [schema, batches] = held_.front();
            StreamSender sender(context, schema, route(schema));
            for (; !batches.empty(); batches.pop_front())
                send_batch(sender, std::move(batches.front().batch));
            sender.finish();
        }
        while (auto batch = copied.input.next()) send_batch(last, std::move(batch));
        last.finish();
    });
    buffer_->release_own_rows();
    finish_step(*result);
    result->add_costs_of(*buffer_);
    return result;
}

}  // namespace faro::table
