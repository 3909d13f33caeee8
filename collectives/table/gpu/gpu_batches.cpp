#include "collectives/table/gpu/gpu_batches.hpp"

#include "collectives/table/row_order.hpp"
#include "lib/device/release_after.hpp"

#include <algorithm>

namespace faro::table {
namespace {

/// Pieces from host memory share blocks of GPU memory, each of at least this size.
constexpr std::size_t upload_block_bytes = 2 * MiB;

}  // namespace

bool GpuBatches::takes(const TableContents& contents) noexcept {
    return !contents.rest && has_kernels_for(contents.catalog->schema()) &&
           contents.catalog->converts_nothing();
}

GpuBatches::GpuBatches(const std::shared_ptr<const TableContents>& contents, const GpuMemory& gpu,
                       Stream reader)
    : catalog_(contents->catalog),
      gpu_(gpu),
      reader_(reader),
      stream_(gpu),
      pieces_(contents, stream_.stream()),
      host_reader_(schema(), catalog_->find()) {}

void GpuBatches::next(std::uint64_t most_bytes, ArrowArray* out) {
    auto collected = collect(most_bytes);
    const auto count = collected.pieces.size();
    const auto width = schema().children.size();
    std::span<gpu::Piece> pieces_there;
    std::span<gpu::Column> parts_there;
    std::span<std::uint64_t> starts_there;
    std::span<std::uint64_t> valid_there;
    const auto place = [&](Arena arena) {
        arena.take(pieces_there, count);
        arena.take(parts_there, width * count);
        arena.take(starts_there, (1 + width) * (count + 1));
        arena.take(valid_there, width);
        return arena.bytes();
    };
    const auto work = stream_.allocate(place(Arena()));
    place(Arena(work.get()));
    const auto parts = parse(collected, pieces_there, parts_there);

    // The rows before each piece, and then each column's string bytes.
    std::vector<std::uint64_t> starts{0};
    for (const auto& piece : collected.pieces) starts.push_back(starts.back() + piece.rows);
    const auto rows = starts.back();
    std::vector<gpu::Concatenation> columns;
    for (const auto& type : schema().children) {
        const auto first = columns.size() * count;
        const auto* const string_starts = starts_there.data() + starts.size();
        starts.push_back(0);
        for (const auto& part : std::span(parts).subspan(first, count))
            starts.push_back(starts.back() + part.string_bytes);
        if (type.layout == ArrayLayout::binary && type.width == 4 && starts.back() > INT32_MAX)
            refuse_one_batch(fmt::format(R"(the strings of column "{}" exceed 2 GiB)", type.name));
        const auto column = gpu_column(type);
        columns.push_back({column.layout,
                           column.width,
                           static_cast<std::uint32_t>(count),
                           parts_there.data() + first,
                           starts_there.data(),
                           string_starts,
                           rows,
                           starts.back(),
                           {}});
    }
    const auto memory = allocate_targets(columns, parts);
    // If a launch fails, the earlier kernels may still be writing.
    const auto in_use = for_stream(*gpu_.device(), stream_.stream(), memory);

    stream_.upload(starts_there, starts);
    stream_.upload(valid_there, std::vector<std::uint64_t>(width));
    for (std::size_t number = 0; const auto& column : columns) {
        stream_.launch(&gpu::Kernels::concatenate, column);
        if (const auto* bits = column.target.validity)
            stream_.launch(&gpu::Kernels::count_bits, bits, 0, rows, &valid_there[number]);
        ++number;
    }
    const auto valid = stream_.download(valid_there);

    std::vector<View> views(schema().nodes);
    views[0].length = rows;
    for (std::size_t number = 0; number < width; ++number) {
        const auto& target = columns[number].target;
        auto& view = views[1 + number];
        view.length = rows;
        view.validity = target.validity;
        view.first = target.first;
        view.second = target.second;
        view.absent = columns[number].layout == gpu::Layout::null;
    }
    export_array(schema(), views.data(), for_stream(*gpu_.device(), reader_, memory), out,
                 [&](const View& view) { return rows - valid[&view - &views[1]]; });
}

GpuBatches::Collected GpuBatches::collect(std::uint64_t most_bytes) {
    Collected collected;
    for (std::uint64_t bytes = 0; const auto* record = pieces_.peek(); pieces_.advance()) {
        const auto piece = record->data();
        if (bytes > 0 && piece.size() > most_bytes - std::min(bytes, most_bytes)) break;
        bytes += piece.size();
        collected.sources.push_back(record->source());
        for (const auto& type : schema().children) collected.parts.push_back(gpu_column(type));
        if (gpu_.device()->holds(piece.data())) {
            collected.pieces.push_back({piece.data(), piece.size()});
            collected.records.push_back(*record);
        } else {
            upload(*record, collected);
        }
    }
    return collected;
}

/// The host parses the piece, which may be packed.
void GpuBatches::upload(const Record& record, Collected& collected) {
    const auto piece = record.data();
    try {
        host_reader_.read(piece);
    } catch (const Malformed& fault) {
        blame_piece(record.source(), fault);
    }
    const auto size = padded(piece.size());
    if (size > collected.room.size()) {
        const auto bytes = std::max(size, upload_block_bytes);
        collected.room = {collected.uploads.emplace_back(stream_.allocate(bytes)).get(), bytes};
    }
    auto* const there = std::exchange(collected.room, collected.room.subspan(size)).data();
    gpu_.copy(there, piece.data(), piece.size());

    const auto* view = host_reader_.views();
    const auto rows = view->length;
    collected.pieces.push_back({nullptr, 0, rows, peek_type_number(piece)});
    const auto moved = [&](const std::byte* buffer) {
        return buffer != nullptr ? there + (buffer - piece.data()) : nullptr;
    };
    for (auto& part : std::span(collected.parts).last(schema().children.size())) {
        ++view;
        part.validity = moved(view->validity);
        part.first = moved(view->first);
        part.second = moved(view->second);
        if (part.layout == gpu::Layout::binary) part.string_bytes = view->string_bytes;
    }
}

/// Returns the parts by column, as they then are on the GPU too, and completes the pieces.
std::vector<gpu::Column> GpuBatches::parse(Collected& collected, std::span<gpu::Piece> pieces_there,
                                           std::span<gpu::Column> parts_there) const {
    const auto count = static_cast<std::uint32_t>(collected.pieces.size());
    const auto width = static_cast<std::uint32_t>(schema().children.size());
    std::vector<gpu::Column> parts(collected.parts.size());
    for (std::size_t index = 0; index < parts.size(); ++index)
        parts[index % width * count + index / width] = collected.parts[index];
    stream_.upload(pieces_there, collected.pieces);
    stream_.upload(parts_there, parts);
    stream_.launch(&gpu::Kernels::parse, pieces_there.data(), count, parts_there.data(), width);
    collected.pieces = stream_.download(pieces_there);
    for (std::size_t index = 0; const auto& piece : collected.pieces) {
        const int source = collected.sources[index++];
        if (piece.rows == 0 || catalog_->conversion(source, piece.type_number) == nullptr)
            blame_piece(source, Malformed(schema()));
    }
    return stream_.download(parts_there);
}

/// Each buffer is aligned and padded as one from cudaMalloc, which cuDF relies on.
std::shared_ptr<std::byte> GpuBatches::allocate_targets(std::span<gpu::Concatenation> columns,
                                                        std::span<const gpu::Column> parts) const {
    const auto place = [&](Arena arena) {
        const auto take = [&](std::uint64_t bytes) {
            std::span<std::byte> buffer;
            arena.take(buffer, bytes + 1, DeviceHeap::alignment);
            return buffer.data();
        };
        for (auto rest = parts; auto& column : columns) {
            const auto own = std::exchange(rest, rest.subspan(column.count)).first(column.count);
            if (column.layout == gpu::Layout::null) continue;
            const auto bit_bytes = (column.rows + 7) / 8;
            const bool binary = column.layout == gpu::Layout::binary;
            if (std::ranges::any_of(own, &gpu::Column::validity))
                column.target.validity = take(bit_bytes);
            column.target.first = take(column.layout == gpu::Layout::boolean
                                           ? bit_bytes
                                           : (column.rows + (binary ? 1 : 0)) * column.width);
            if (binary) column.target.second = take(column.string_bytes);
        }
        return arena.bytes();
    };
    auto memory = gpu_.borrow(place(Arena()));
    place(Arena(memory.get()));
    return memory;
}

}  // namespace faro::table
