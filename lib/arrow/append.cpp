#include "lib/arrow/append.hpp"

#include "lib/arrow/append_parts.hpp"
#include "lib/arrow/unifier.hpp"

#include <algorithm>

namespace faro::arrow {
namespace {

/// The rows that are copied at a time, so that their output fits in a ChunkedSink.
constexpr std::uint64_t block_rows = ChunkedSink::capacity / sizeof(StringView);

void fill_bits(BufferWriter& writer, std::uint64_t before, std::uint64_t count, bool value) {
    for (std::uint64_t done = 0; writer && done < count; done += BufferWriter::most_bits) {
        const auto bits = std::min(BufferWriter::most_bits, count - done);
        writer.put_bits(before + done, value ? ~std::uint64_t{0} >> (64 - bits) : 0, bits);
    }
}

void copy_bits(BufferWriter& writer, std::uint64_t before, const std::byte* source, Rows slots) {
    if (source == nullptr) return fill_bits(writer, before, slots.count, true);
    constexpr auto step = BufferWriter::most_bits;
    for (std::uint64_t done = 0; writer && done < slots.count; done += step) {
        const auto some = slots.part(done, std::min(done + step, slots.count));
        std::uint64_t word = 0;
        if (some.picks) {
            some.each(
                [&](auto bit, auto slot) { word |= std::uint64_t{load_bit(source, slot)} << bit; });
        } else {
            std::memcpy(&word, source + some.base / 8, (some.base % 8 + some.count + 7) / 8);
            word = word >> some.base % 8 & ((std::uint64_t{1} << some.count) - 1);
        }
        writer.put_bits(before + done, word, some.count);
    }
}

void copy_fixed(BufferWriter& writer, std::size_t width, const std::byte* source, Rows slots) {
    if (!writer) return;
    if (!slots.picks) return writer.put({source + slots.base * width, slots.count * width});
    switch (width) {
        case 1: return gather<std::uint8_t>(writer, source, slots);
        case 2: return gather<std::uint16_t>(writer, source, slots);
        case 4: return gather<std::uint32_t>(writer, source, slots);
        case 8: return gather<std::uint64_t>(writer, source, slots);
        case 16: return gather<std::array<std::uint64_t, 2>>(writer, source, slots);
        default: slots.each([&](auto, auto slot) { writer.put({source + slot * width, width}); });
    }
}

/// Whether slots of strings or lists must be copied one by one, rather than as one range.
bool scattered(const View& view, Rows slots) noexcept {
    return slots.picks != nullptr || (view.validity != nullptr && !view.trimmed);
}

/// Calls `use(index, begin, end)` with the contents of each slot, which for a null are none.
template <class Offset, class Use>
[[gnu::always_inline]] inline void each_range(const View& view, Rows slots, Use use) {
    const auto range = [&use, offsets = view.first](auto index, auto slot) {
        use(index, load<Offset>(offsets, slot), load<Offset>(offsets, slot + 1));
    };
    if (view.validity == nullptr) return slots.each(range);
    slots.each([&](auto index, auto slot) {
        if (load_bit(view.validity, slot)) return range(index, slot);
        use(index, 0, 0);
    });
}

/// Appends the offsets of strings or lists whose contents will follow `total` earlier ones, and
/// gives those contents, which end by `size`, to `use(first, count)`. Returns the new total.
template <class Offset, class Use>
std::uint64_t copy_offsets(const Type& type, const View& view, std::uint64_t size, Rows slots,
                           BufferWriter& writer, std::uint64_t total, Use use) {
    auto* const target = writer ? writer.claim(slots.count * sizeof(Offset)) : nullptr;
    const auto take = [&](std::uint64_t begin, std::uint64_t end) {
        if (begin > end || end > size) throw Malformed(type);
        use(begin, end - begin);
        total += end - begin;
    };
    if (scattered(view, slots)) {
        each_range<Offset>(view, slots, [&](auto index, std::uint64_t begin, std::uint64_t end) {
            take(begin, end);
            if (target) store(target, index, static_cast<Offset>(total));
        });
        return total;
    }
    const auto* const offsets = view.first + slots.base * sizeof(Offset);
    const auto shift = static_cast<Offset>(total - load<Offset>(offsets));
    for (std::uint64_t index = 0; target && index < slots.count; ++index) {
        store<Offset>(target, index, load<Offset>(offsets, index + 1) + shift);
    }
    take(load<Offset>(offsets), load<Offset>(offsets, slots.count));
    return total;
}

template <class Offset>
void copy_strings(const Type& type, const View& view, Rows slots, Output& out) {
    out.extent.detail = copy_offsets<Offset>(type, view, view.string_bytes, slots, out.first,
                                             out.extent.detail, [](auto, auto) {});
    if (!out.second) return;
    // In a loop of its own, once the offsets are in the cache: loads wait for a store's address.
    auto writer = out.second;
    const auto put = [&writer, strings = view.second](auto, std::uint64_t begin,
                                                      std::uint64_t end) {
        writer.put({strings + begin, end - begin});
    };
    if (scattered(view, slots)) {
        each_range<Offset>(view, slots, put);
    } else {
        put(0, load<Offset>(view.first, slots.base),
            load<Offset>(view.first, slots.base + slots.count));
    }
    out.second = writer;
}

void copy_views(const Type& type, const View view, Rows slots, Output& out) {
    auto* const target = out.first ? out.first.claim(slots.count * sizeof(StringView)) : nullptr;
    auto writer = out.second;
    std::uint64_t total = out.extent.detail;
    slots.each([&](auto index, auto slot) {
        // The view in a null slot may be invalid.
        auto string = view.valid(slot) ? load<StringView>(view.first, slot) : StringView{};
        if (string.length > StringView::longest_inline) {
            if (writer) writer.put(view.view_at(type, slot));
            string.block = static_cast<std::uint32_t>(total / StringView::block_bytes);
            string.offset = static_cast<std::uint32_t>(total % StringView::block_bytes);
            total += string.length;
        }
        if (target) store(target, index, string);
    });
    out.second = writer;
    out.extent.detail = total;
}

template <class Offset>
void copy_lists(const Type& type, const View* view, Rows slots, Output* out) {
    Picker items(type.children[0], view + 1, out + 1);
    copy_offsets<Offset>(type, *view, view[1].length, slots, out->first, items.rows(),
                         [&](auto first, auto count) { items.add(first, count); });
    items.finish();
}

void copy_list_views(const Type& type, const View* view, Rows slots, Output* out) {
    const auto size = [&](std::uint64_t index) {
        return view->valid(slots[index]) ? load_number(view->second, type.width, slots[index]) : 0;
    };
    Picker items(type.children[0], view + 1, out + 1);
    put_numbers(out->first, type.width, slots.count, [&](auto index) {
        const auto start = items.rows();
        items.add(load_number(view->first, type.width, slots[index]), size(index));
        return start;
    });
    items.finish();
    if (out->second) put_numbers(out->second, type.width, slots.count, size);
}

void copy_fixed_lists(const Type& type, const View* view, Rows slots, Output* out) {
    Picker items(type.children[0], view + 1, out + 1);
    slots.each([&](auto, auto slot) { items.add(slot * type.width, type.width); });
    items.finish();
}

void copy_dense_union(const Type& type, const View* view, Rows slots, Output* out) {
    std::vector<Picker> children;
    children.reserve(type.children.size());
    for (const auto& child : type.children)
        children.emplace_back(child, view + child.at, out + child.at);
    put_numbers(out->second, sizeof(std::int32_t), slots.count, [&](auto index) {
        const std::size_t child = type.child_of_code[load<std::uint8_t>(view->first, slots[index])];
        if (child >= children.size()) throw Malformed(type);
        children[child].add(load<std::uint32_t>(view->second, slots[index]), 1);
        return children[child].rows() - 1;
    });
    for (auto& child : children) child.finish();
}

void put_run_end(const Type& type, Output* out, std::uint64_t end) {
    put_numbers(out[1].first, type.children[0].width, 1, [&](auto) { return end; });
    ++out[1].extent.rows;
}

void copy_runs(const Type& type, const View* view, Rows slots, Output* out) {
    Picker values(type.children[1], view + 2, out + 2);
    std::uint64_t run = 0;
    slots.each([&](auto index, auto slot) {
        const auto before = std::exchange(run, view->run_at(type, slot, run));
        if (index > 0 && run == before) return;
        if (index > 0) put_run_end(type, out, out->extent.rows + index);
        values.add(run, 1);
    });
    put_run_end(type, out, out->extent.rows + slots.count);
    values.finish();
}

/// A shared dictionary needs only the indices. Otherwise the values in use are copied too.
void copy_dictionary(const Type& type, const View& view, Rows slots, Output* out) {
    const bool shared = view.dictionary != 0 && out->unifier == nullptr;
    // With no unifier a value may recur, more often than the type's own indices could count.
    const auto width = shared || out->unifier ? type.width : sizeof(std::uint32_t);
    out->extent.index_width = static_cast<std::uint8_t>(width);
    if (shared) {
        out->extent.detail = view.dictionary;
        if (view.index_width == width) return copy_fixed(out->first, width, view.first, slots);
        return put_numbers(out->first, width, slots.count, [&](auto index) {
            return load_number(view.first, view.index_width, slots[index]);
        });
    }

    // Open addressing, from an old index plus one to the new index.
    std::vector<std::pair<std::uint64_t, std::uint64_t>> seen(
        std::bit_ceil(2 * std::min(slots.count, view.values->length)));
    Picker values(type.children[0], view.values, out + 1);
    put_numbers(out->first, width, slots.count, [&](auto index) -> std::uint64_t {
        if (!view.valid(slots[index])) return 0;
        // A plain array that is being encoded has no indices, and is its own dictionary.
        const auto old =
            view.index_width == 0 ? slots[index] - view.offset : view.index_at(type, slots[index]);
        auto place = old * 0x9E3779B97F4A7C15 >> 40;
        while (seen[place &= seen.size() - 1].first != 0) {
            if (seen[place].first == old + 1) return seen[place].second;
            ++place;
        }
        const auto [number, fresh] = out->unifier
                                         ? out->unifier->number(type.children[0], view.values, old)
                                         : std::pair(values.rows(), true);
        if (fresh) values.add(old, 1);
        seen[place] = {old + 1, number};
        return number;
    });
    values.finish();
}

void put_nulls(const Type& type, std::uint64_t count, Output* out) {
    const auto repeat = [&](BufferWriter& writer, std::size_t width, std::uint64_t value) {
        if (writer) put_numbers(writer, width, count, [&](auto) { return value; });
    };
    const auto first_code = std::ranges::find(type.child_of_code, 0) - type.child_of_code.begin();
    if (has_validity(type.layout)) out->extent.nullable = true;
    fill_bits(out->validity, out->extent.rows, count, false);
    switch (type.layout) {
        case ArrayLayout::null: return;
        case ArrayLayout::boolean: return fill_bits(out->first, out->extent.rows, count, false);
        case ArrayLayout::dictionary:
            out->extent.index_width = static_cast<std::uint8_t>(type.width);
            [[fallthrough]];
        case ArrayLayout::fixed:
        case ArrayLayout::view:
            if (out->first)
                std::memset(out->first.claim(count * type.width), 0, count * type.width);
            return;
        case ArrayLayout::binary: return repeat(out->first, type.width, out->extent.detail);
        case ArrayLayout::list_view: repeat(out->second, type.width, 0); [[fallthrough]];
        case ArrayLayout::list: return repeat(out->first, type.width, out[1].extent.rows);
        case ArrayLayout::fixed_list:
            return append_nulls(type.children[0], count * type.width, out + 1);
        case ArrayLayout::sparse_union: repeat(out->first, 1, first_code); [[fallthrough]];
        case ArrayLayout::structure:
            for (const auto& child : type.children) append_nulls(child, count, out + child.at);
            return;
        case ArrayLayout::dense_union:
            if (type.children.empty()) throw Malformed(type);
            repeat(out->first, 1, first_code);
            repeat(out->second, sizeof(std::int32_t), out[1].extent.rows);
            return append_nulls(type.children[0], 1, out + 1);
        case ArrayLayout::run_end:
            put_run_end(type, out, out->extent.rows + count);
            return append_nulls(type.children[1], 1, out + 2);
    }
}

/// Out of line, so that a short visit to a fixed-width column does not pay for its frame.
[[gnu::noinline]] void copy_block(const Type& type, const View* view, Rows slots, Output* out) {
    switch (type.layout) {
        case ArrayLayout::null:
        case ArrayLayout::fixed: return;
        case ArrayLayout::boolean:
            return copy_bits(out->first, out->extent.rows, view->first, slots);
        case ArrayLayout::binary:
            return type.width == 4 ? copy_strings<std::uint32_t>(type, *view, slots, *out)
                                   : copy_strings<std::uint64_t>(type, *view, slots, *out);
        case ArrayLayout::view: return copy_views(type, *view, slots, *out);
        case ArrayLayout::list:
            return type.width == 4 ? copy_lists<std::uint32_t>(type, view, slots, out)
                                   : copy_lists<std::uint64_t>(type, view, slots, out);
        case ArrayLayout::list_view: return copy_list_views(type, view, slots, out);
        case ArrayLayout::fixed_list: return copy_fixed_lists(type, view, slots, out);
        case ArrayLayout::sparse_union:
            copy_fixed(out->first, 1, view->first, slots);
            [[fallthrough]];
        case ArrayLayout::structure:
            for (const auto& child : type.children)
                append(child, view + child.at, slots, out + child.at);
            return;
        case ArrayLayout::dense_union:
            copy_fixed(out->first, 1, view->first, slots);
            return copy_dense_union(type, view, slots, out);
        case ArrayLayout::run_end: return copy_runs(type, view, slots, out);
        case ArrayLayout::dictionary: return copy_dictionary(type, *view, slots, out);
    }
}

}  // namespace

void append_validity(const View& view, Rows slots, Output& out) {
    if (view.validity) out.extent.nullable = true;
    if (out.validity) copy_bits(out.validity, out.extent.rows, view.validity, slots);
}

void append_nulls(const Type& type, std::uint64_t count, Output* out) {
    if (count == 0) return;
    put_nulls(type, count, out);
    out->extent.rows += count;
}

void append(const Type& type, const View* view, Rows rows, Output* out) {
    if (view->absent) return append_nulls(type, rows.count, out);
    rows.base += view->offset;
    for (std::uint64_t done = 0; done < rows.count; done += block_rows) {
        const auto slots = rows.part(done, std::min(done + block_rows, rows.count));
        if (view->conversion && type.layout != ArrayLayout::dictionary) [[unlikely]] {
            append_converted(type, view, slots, out);
            continue;
        }
        append_validity(*view, slots, *out);
        if (type.layout == ArrayLayout::fixed) {
            copy_fixed(out->first, type.width, view->first, slots);
        } else {
            copy_block(type, view, slots, out);
        }
        out->extent.rows += slots.count;
    }
}

}  // namespace faro::arrow
