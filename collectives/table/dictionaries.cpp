#include "collectives/table/dictionaries.hpp"

#include "lib/arrow/append.hpp"
#include "lib/arrow/hash.hpp"
#include "lib/arrow/pandas.hpp"

namespace faro::table {
namespace {

/// A dictionary within both sizes is always shared, and so keeps its unused values.
constexpr std::uint64_t small_bytes = 64 * KiB;
constexpr std::uint64_t small_length = 16384;

/// The most bytes of shared dictionaries that a receiver keeps, outside its limit. A field's first
/// dictionary, which every batch of the result holds anyway, may go beyond this.
constexpr std::uint64_t most_kept = 16 * MiB;
/// Ordered dictionaries must be shared, so each rank may send this much under any limit.
constexpr std::uint64_t least_ordered = MiB;
/// The memory that keeping a dictionary takes, apart from its values.
constexpr std::uint64_t overhead_bytes = KiB;

}  // namespace

bool Dictionaries::share(const Type& schema, std::size_t type_number, View* batch,
                         const View* before) {
    return visit(schema, batch, before,
                 {batch->length, batch, type_number, has_pandas_metadata(schema)});
}

bool Dictionaries::visit(const Type& type, View* view, const View* before, const BatchInfo& batch) {
    if (type.layout == ArrayLayout::dictionary) {
        const bool again = before && before->dictionary != 0 &&
                           same_memory(type.children[0], view + 1, before + 1);
        view->dictionary = again ? before->dictionary : number(type, view + 1, batch);
        // With many more rows than values, reading the dictionary again costs little.
        return view->dictionary != 0 && view[1].length > batch.rows / 4;
    }
    bool keep = false;
    for (const auto& child : type.children) {
        if (child.children.empty()) continue;
        keep |= visit(child, view + child.at, before ? before + child.at : nullptr, batch);
    }
    return keep;
}

/// A large dictionary is shared once the values sent with pieces may have come to half of it. An
/// ordered one always is, since its order means something, and pandas' is while there is room.
std::uint64_t Dictionaries::number(const Type& type, const View* values, const BatchInfo& batch) {
    const auto node = static_cast<std::uint64_t>(values - 1 - batch.root);
    const auto length = values->length;
    std::unique_lock lock(mutex_);
    auto& field = fields_[{batch.type_number, node}];
    if (std::exchange(field.length, length) != length) field.rows = 0;
    field.rows += batch.rows;
    const bool due = type.is_ordered() || batch.from_pandas || field.rows >= length / 2;
    const auto alike = field.numbers.lower_bound({length, {}});
    const bool same_length = alike != field.numbers.end() && alike->first.first == length;
    if (!due && !same_length && length > small_length) return 0;
    if (due) field.rows = 0;
    lock.unlock();

    const auto& values_type = type.children[0];
    const auto append_all = [&](Output* out) { append(values_type, values, {0, length}, out); };
    std::vector<Output> counted(values_type.nodes);
    append_all(counted.data());
    const auto bytes = piece_bytes(values_type, counted.data());
    const bool wanted = due || bytes <= small_bytes;
    if ((!wanted && !same_length) || !fits(values_type, counted.data())) return 0;
    const auto produce = [&](const std::function<void(ByteView)>& emit) {
        stream_piece(values_type, counted.data(), append_all, emit);
    };
    XXH3_state_t hash{};
    XXH3_128bits_reset(&hash);
    produce([&](ByteView part) { XXH3_128bits_update(&hash, part.data(), part.size()); });
    const auto digest = XXH3_128bits_digest(&hash);
    const std::pair key(length, Digest(digest.low64, digest.high64));

    lock.lock();
    if (const auto known = field.numbers.find(key); known != field.numbers.end())
        return known->second;
    const bool first = field.numbers.empty();
    const auto has_room = [&](std::uint64_t for_all, std::uint64_t least) {
        const auto share = std::min(for_all, producer_.largest_parcel()) / producer_.ranks();
        return bytes_ + bytes + overhead_bytes <= std::max(share, least);
    };
    if (!type.is_ordered()) {
        if (!wanted || !has_room(first ? UINT64_MAX : most_kept, 2 * small_bytes)) return 0;
    } else if (!first && !has_room(UINT64_MAX, least_ordered)) {
        fail(
            ErrorCode::out_of_resources,
            R"(field "{}" has had {} different ordered dictionaries, which every rank must keep whole; )"
            "give its batches one dictionary, make it unordered, or raise the memory limit",
            type.name, field.numbers.size() + 1);
    }
    bytes_ += bytes + overhead_bytes;
    // Small, since every packed piece holds it, and different on each rank.
    const auto given = ++count_ * producer_.ranks() + producer_.rank();
    field.numbers.emplace(key, given);
    lock.unlock();

    Writer head;
    head.put(MetadataHeader{given, batch.type_number, node});
    producer_.broadcast_metadata(padded_blob(head), bytes, produce);
    return given;
}

}  // namespace faro::table
