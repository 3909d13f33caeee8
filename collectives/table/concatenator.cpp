#include "collectives/table/concatenator.hpp"

#include "lib/arrow/append.hpp"

#include <cstdlib>

#include <algorithm>

namespace faro::table {

void blame_piece(int source, const Malformed& fault) {
    blame(source, ErrorCode::mismatch, "shuffle: rank {} sent rows in which {}", source,
          fault.what());
}

/// Parses each part that has some of the first `rows`, and passes those rows to `visit` until it
/// returns false. Returns the number of rows before that.
template <class Visit>
std::uint64_t Concatenator::visit_parts(std::span<const PieceRows> parts, std::uint64_t rows,
                                        Visit visit) {
    std::uint64_t done = 0;
    for (const auto& part : parts) {
        if (done == rows) break;
        const auto some = part.rows.part(0, std::min(part.rows.count, rows - done));
        try {
            reader_.read(part.piece, part.conversion);
            if (!visit(some)) break;
        } catch (const Malformed& fault) {
            blame_piece(part.source, fault);
        }
        done += some.count;
    }
    return done;
}

Concatenator::Concatenated Concatenator::concatenate(std::span<const PieceRows> parts,
                                                     std::uint64_t rows, std::uint64_t most_bytes) {
    const auto append_parts = [&] {
        for (auto& [node, field] : fields_) {
            field.unifier.clear();
            if (field.mixed) outputs_[node].unifier = &field.unifier;
        }
        visit_parts(parts, rows, [&](Rows some) {
            append(type_, reader_.views(), some, outputs_.data());
            return true;
        });
    };
    bool overflowed = false;
    for (;; rows /= 2, overflowed = true) {
        list_fields(type_, 0, false);
        if (!fields_.empty())
            rows = visit_parts(parts, rows, [&](Rows) { return compare_dictionaries(type_, 0); });
        outputs_.assign(type_.nodes, {});
        append_parts();
        const bool too_large = rows > 1 && piece_bytes(type_, outputs_.data()) > most_bytes;
        if (!too_large && fits(type_, outputs_.data())) break;
        if (rows == 1)
            fail(ErrorCode::unsupported, "shuffle: one row overflows the offsets of its type");
    }

    const auto bytes = piece_bytes(type_, outputs_.data());
    const auto memory = allocate(bytes);
    lay_out(type_, outputs_.data(), memory.get());
    append_parts();
    fields_.clear();
    return {memory, {memory.get(), bytes}, rows, overflowed};
}

std::shared_ptr<std::byte> Concatenator::allocate(std::size_t bytes) const {
    // When a reader drops a partition's batches, malloc returns their pages to the system. Getting
    // them again for the next partition took as long as writing and reading the spill.
    constexpr std::size_t least_pooled = MiB;
    if (const auto account = bytes >= least_pooled ? account_.lock() : nullptr) {
        if (const auto block = account->try_take(bytes)) return block.memory();
    }
    static_assert(alignof(std::max_align_t) >= piece_alignment);
    auto* memory = static_cast<std::byte*>(std::malloc(bytes));
    if (memory == nullptr) {
        fail(ErrorCode::out_of_resources, "shuffle: no memory to read a batch of {}",
             format_bytes(bytes));
    }
    return {memory, std::free};
}

/// Lists the dictionary fields. One inside the values of another dictionary is never shared.
void Concatenator::list_fields(const Type& type, std::size_t node, bool nested) {
    const bool dictionary = type.layout == ArrayLayout::dictionary;
    if (dictionary) fields_[node] = {nullptr, nested, {}};
    for (const auto& child : type.children)
        list_fields(child, node + child.at, nested || dictionary);
}

/// Records the parsed part's dictionaries. False if an ordered one differs from earlier parts'.
bool Concatenator::compare_dictionaries(const Type& type, std::size_t node) {
    const auto& view = reader_.views()[node];
    if (view.absent || view.length == 0) return true;
    const auto step = view.conversion ? view.conversion->step : Conversion::Step::keep;
    if (step == Conversion::Step::decode) {
        list_fields(type, node, true);
        return true;
    }
    if (type.layout != ArrayLayout::dictionary) {
        return std::ranges::all_of(type.children, [&](const Type& child) {
            return compare_dictionaries(child, node + child.at);
        });
    }
    auto& field = fields_[node];
    if (view.dictionary != 0 && field.shared == nullptr) field.shared = view.values;
    if (view.dictionary != 0 && view.values != field.shared && type.is_ordered()) return false;
    field.mixed |= view.values != field.shared ||
                   (step == Conversion::Step::indices && !can_index(type, view.values->length));
    return true;
}

}  // namespace faro::table
