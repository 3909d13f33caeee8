#include "collectives/table/stream_sender.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// The bounds on the rows that are routed at a time. Each takes 4 bytes, outside the memory limit.
constexpr std::uint64_t shortest_slice = 65536;
constexpr std::uint64_t longest_slice = std::uint64_t{1} << 20;

}  // namespace

StreamSender::StreamSender(SendContext& context, const Type& schema, PartitionFn route)
    : context_(context), schema_(schema), route_(std::move(route)), seen_(schema) {
    forget_values(seen_);
    context.schemas.poll();
    // Such a stream adopts the other ranks' schema, so it need not have the key columns.
    if (route_ || schema.is_blank() || is_empty_index(schema)) return;
    const auto& rule = context.partitioning;
    for (const auto& name : rule.by) std::ignore = find_column(schema, name);
    if (rule.partition_column) std::ignore = find_column(schema, *rule.partition_column);
}

void StreamSender::announce(const Batch& batch) {
    note_values(seen_, batch.views.data());
    if (batch.rows() > 0 && !partitioner_) begin_rows();
    context_.schemas.poll();
}

void StreamSender::begin_rows() {
    if (const auto* fixed = context_.schemas.fixed()) fit_.emplace(schema_, *fixed);
    if (!route_) keys_.emplace(schema_, context_.partitioning);
    type_number_ = context_.schemas.begin_rows(seen_);
    partitioner_.emplace(context_.producer, schema_, type_number_, context_.partitioning,
                         context_.sizes);
}

void StreamSender::send(std::unique_ptr<Batch> batch) {
    announce(*batch);
    if (batch->rows() == 0) return;
    auto* const views = batch->views.data();
    const bool keep = context_.dictionaries.share(schema_, type_number_, views,
                                                  previous_ ? previous_->views.data() : nullptr);
    previous_.reset();
    if (fit_) fit_->check(views);
    if (route_) {
        send_slices(views);
    } else {
        send_rows(views,
                  [&](auto first, auto partitions) { keys_->assign(views, first, partitions); });
    }
    if (keep) previous_ = std::move(batch);
}

void StreamSender::finish() {
    previous_.reset();
    context_.schemas.add(seen_);
}

void StreamSender::send_rows(const View* batch, const Assign& assign) {
    for (std::uint64_t row = 0; row < batch->length;) {
        if (row > 0) context_.schemas.poll();
        const auto sent = partitioner_->send_some(batch, row, assign, context_.threads);
        context_.sent_rows += sent;
        row += sent;
    }
}

void StreamSender::send_slices(View* batch) {
    const auto whole = *batch;
    const auto most = std::clamp<std::uint64_t>(context_.producer.largest_parcel() / 16,
                                                shortest_slice, longest_slice);
    const auto slices = (whole.length + most - 1) / most;
    const auto length = (whole.length + slices - 1) / slices;
    for (std::uint64_t done = 0; done < whole.length; done += length) {
        if (done > 0) context_.schemas.poll();
        batch->offset = whole.offset + done;
        batch->length = std::min(length, whole.length - done);
        routed_.resize(batch->length);
        route_(batch, routed_);
        send_rows(batch, [&](std::uint64_t first, std::span<std::uint32_t> partitions) {
            std::copy_n(&routed_[first - batch->offset], partitions.size(), partitions.begin());
        });
    }
    *batch = whole;
}

void send_stream(SendContext& context, ArrowArrayStream& stream) {
    Input input(stream, context.producer.rank(), [&] { context.schemas.poll(); });
    StreamSender sender(context, input.schema());
    while (auto batch = input.next()) sender.send(std::move(batch));
    sender.finish();
}

}  // namespace faro::table
