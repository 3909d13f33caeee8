#include "collectives/table/gpu/gpu_partitioner.hpp"

#include "collectives/gpu/host_side.hpp"
#include "collectives/table/row_order.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// A chunk takes a sixteenth of the GPU's limit, within these bounds. Each costs a wait for the GPU
/// and a round of grants, so chunks are large.
constexpr std::uint64_t least_gpu_chunk = MiB;
constexpr std::uint64_t largest_gpu_chunk = 256 * MiB;

/// The chunks that may be on their way when another is written.
constexpr std::size_t most_chunks_sending = 1;

std::optional<gpu::Key::Kind> gpu_kind(const KeyType& key) noexcept {
    using enum KeyType::Kind;
    if (key.kind == real) return gpu::Key::Kind::real;
    if (key.kind == bytes) return gpu::Key::Kind::bytes;
    if (key.kind == interval || key.kind == list || key.kind == structure) return std::nullopt;
    return gpu::Key::Kind::integer;
}

}  // namespace

struct GpuPartitioner::Counts {
    std::vector<std::uint64_t> results;
    std::size_t partitions;

    [[nodiscard]] bool fault() const noexcept { return results[0] != 0; }
    /// List 0 counts rows, and each later one the bytes of a string column.
    [[nodiscard]] std::uint64_t before(std::size_t list, std::size_t partition) const noexcept {
        return results[1 + list * (partitions + 1) + partition];
    }
    [[nodiscard]] std::uint64_t in(std::size_t list, std::size_t partition) const noexcept {
        return before(list, partition + 1) - before(list, partition);
    }
    [[nodiscard]] std::uint64_t total(std::size_t list) const noexcept {
        return before(list, partitions);
    }
};

bool GpuPartitioner::takes(const Producer& producer, const KeyHasher& keys) noexcept {
    return !producer.by_position().empty() && std::ranges::all_of(keys.keys(), [](const auto& key) {
        return gpu_kind(key).has_value();
    });
}

GpuPartitioner::GpuPartitioner(const Producer& producer, const KernelStream& stream,
                               const Type& schema, std::size_t type_number, const KeyHasher& keys,
                               SentSizes& sizes)
    : producer_(producer),
      stream_(stream),
      schema_(schema),
      type_number_(type_number),
      keys_(keys),
      sizes_(sizes),
      partitions_(static_cast<std::uint32_t>(producer.own_partition())),
      chunk_bytes_(
          std::clamp<std::uint64_t>(producer.account()->budget().gpu()->budget()->limit() / 16,
                                    least_gpu_chunk, largest_gpu_chunk)),
      outputs_(schema.nodes) {
    for (std::uint32_t number = 0; number < schema.children.size(); ++number) {
        if (schema.children[number].layout == ArrayLayout::binary)
            string_columns_.push_back(number);
    }
}

void GpuPartitioner::begin(std::vector<gpu::Column> columns, std::uint64_t rows) {
    columns_ = std::move(columns);
    batch_rows_ = rows;
    std::uint64_t row_bytes = 0;
    for (const auto& column : columns_)
        row_bytes += column.width + column.string_bytes / (column.offset + rows);
    const auto work_per_row = 14 + sizeof(std::uint64_t) * string_columns_.size();
    const auto most_rows =
        std::max<std::uint64_t>(chunk_bytes_ / std::max(row_bytes, work_per_row), 1);
    // Equal chunks, rather than a short last one.
    const auto chunks = (rows + most_rows - 1) / most_rows;
    chunk_rows_ = (rows + chunks - 1) / chunks;

    if (const auto bytes = place_work(nullptr); bytes > work_bytes_) {
        work_memory_.reset();
        work_memory_ = stream_.allocate(bytes);
        work_bytes_ = bytes;
    }
    std::ignore = place_work(work_memory_.get());
    sums_.assign(columns_.size(), {});
    for (std::size_t list = 0; const auto number : string_columns_) {
        sums_[number] = {&work_.sums_by_row[list * (chunk_rows_ + 1)],
                         &work_.results[1 + (list + 1) * (partitions_ + 1)]};
        ++list;
    }
    stream_.upload(work_.columns, columns_);
    stream_.upload(work_.keys, key_columns());
    stream_.upload(work_.sums, sums_);
}

std::uint64_t GpuPartitioner::send_some(std::uint64_t first) {
    for (auto rows = std::min(chunk_rows_, batch_rows_ - first);; rows /= 2) {
        const gpu::Chunk chunk{.first = first,
                               .rows = static_cast<std::uint32_t>(rows),
                               .partitions = partitions_,
                               .partition_of = std::as_writable_bytes(work_.partition_of).data(),
                               .order = work_.order.data(),
                               .starts = &work_.results[1],
                               .workspace = work_.workspace.data(),
                               .fault = work_.results.data()};
        const auto counts = sort(chunk);
        if (counts.fault()) return 0;
        std::uint64_t string_bytes = 0;
        for (std::size_t list = 1; list <= string_columns_.size(); ++list)
            string_bytes += counts.total(list);
        if (rows > 1 && string_bytes > 2 * chunk_bytes_) continue;
        write(chunk, counts);
        return rows;
    }
}

void GpuPartitioner::await_sends(std::size_t most) {
    for (; sending_.size() > most; sending_.pop_front()) producer_.await(sending_.front());
}

/// Returns its size.
std::size_t GpuPartitioner::place_work(std::byte* memory) {
    const auto strings = string_columns_.size();
    Arena arena(memory);
    arena.take(work_.columns, columns_.size());
    arena.take(work_.keys, std::max<std::size_t>(keys_.keys().size(), 1));
    arena.take(work_.sums, columns_.size());
    arena.take(work_.partition_of, chunk_rows_);
    arena.take(work_.order, chunk_rows_);
    arena.take(work_.workspace, gpu::Chunk::workspace_bytes(chunk_rows_), DeviceHeap::alignment);
    arena.take(work_.sums_by_row, strings * (chunk_rows_ + 1));
    arena.take(work_.results, 1 + (strings + 1) * (partitions_ + 1));
    arena.take(work_.targets, partitions_ * columns_.size());
    arena.take(work_.stores, std::min<std::uint64_t>(partitions_, chunk_rows_) * schema_.nodes *
                                 most_stores_per_node);
    return arena.bytes();
}

std::vector<gpu::Key> GpuPartitioner::key_columns() const {
    const auto column_of = [&](const Type& field) {
        return columns_[&field - schema_.children.data()];
    };
    if (const auto* field = keys_.partition_column())
        return {{column_of(*field), gpu::Key::Kind::partition, field->is_signed()}};
    std::vector<gpu::Key> keys;
    for (const auto& key : keys_.keys()) {
        keys.push_back({column_of(*key.field), gpu_kind(key).value(), key.field->is_signed(),
                        KeyHasher::unit_of(key)});
    }
    return keys;
}

GpuPartitioner::Counts GpuPartitioner::sort(const gpu::Chunk& chunk) {
    stream_.launch(&gpu::Kernels::sort, chunk, work_.keys.data(),
                   static_cast<std::uint32_t>(work_.keys.size()));
    for (const auto number : string_columns_)
        stream_.launch(&gpu::Kernels::sum_strings, chunk, columns_[number], sums_[number]);
    return {stream_.download(work_.results), partitions_};
}

/// Gives `outputs_` the extents of one piece.
void GpuPartitioner::measure(const Counts& counts, std::uint32_t partition) {
    const auto rows = counts.in(0, partition);
    outputs_[0].extent = {rows, type_number_};
    for (std::size_t number = 0; number < columns_.size(); ++number)
        outputs_[1 + number].extent = {.rows = rows,
                                       .nullable = columns_[number].validity != nullptr};
    for (std::size_t list = 1; const auto number : string_columns_)
        outputs_[1 + number].extent.detail = counts.in(list++, partition);
}

void GpuPartitioner::write(const gpu::Chunk& chunk, const Counts& counts) {
    std::vector<std::uint32_t> partitions;
    std::vector<PartitionSize> sizes;
    std::uint64_t bytes = 0;
    for (const auto& [position, partition] : producer_.by_position()) {
        if (partition == partitions_ || counts.in(0, partition) == 0) continue;
        measure(counts, partition);
        ColumnBytes piece;
        piece.add(schema_, outputs_.data());
        partitions.push_back(partition);
        sizes.push_back({position, {outputs_[0].extent.rows, piece.buffers}});
        bytes += piece.aligned;
    }
    await_sends(most_chunks_sending);
    const auto memory = producer_.account()->budget().gpu()->borrow(bytes);

    std::vector<std::pair<shuffle::Position, ByteView>> records;
    std::vector<gpu::Target> targets(work_.targets.size());
    std::vector<gpu::Store> stores;
    const auto add_store = [&](std::byte* at, NodeHeader words) {
        stores.push_back({at, words.rows, words.rest});
    };
    for (auto* next = memory.get(); const auto partition : partitions) {
        measure(counts, partition);
        auto* const end = lay_out_elsewhere(schema_, outputs_.data(), next, add_store);
        records.emplace_back(producer_.position_of(partition), ByteView(next, end));
        next = end;
        for (std::size_t number = 0; number < columns_.size(); ++number) {
            const auto& out = outputs_[1 + number];
            targets[partition * columns_.size() + number] = {out.validity.at, out.first.at,
                                                             out.second.at};
        }
    }
    try {
        stream_.upload(work_.targets, targets);
        stream_.upload(work_.stores, stores);
        stream_.launch(&gpu::Kernels::store, work_.stores.data(), stores.size());
        const gpu::Gather job{chunk,
                              static_cast<std::uint32_t>(partitions.size()),
                              static_cast<std::uint32_t>(columns_.size()),
                              work_.columns.data(),
                              work_.sums.data(),
                              work_.targets.data()};
        stream_.launch(&gpu::Kernels::gather, job);
        for (std::size_t list = 1; const auto number : string_columns_)
            stream_.launch(&gpu::Kernels::gather_strings, job, number, counts.total(list++));
        sending_.push_back(producer_.send_from_gpu(records, memory, stream_.stream()));
    } catch (...) {
        // `memory` must be idle when it is freed.
        ignoring_errors([&] { stream_.wait(); });
        throw;
    }
    sizes_.add(sizes.size(), [&](std::size_t piece) { return sizes[piece]; });
}

}  // namespace faro::table
