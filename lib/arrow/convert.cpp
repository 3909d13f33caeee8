// Appending rows whose buffers are those of another type.
#include "lib/arrow/append_parts.hpp"
#include "lib/arrow/conversion.hpp"

namespace faro::arrow {
namespace {

void put_view(ByteView bytes, Output& out) {
    StringView view{static_cast<std::uint32_t>(bytes.size()), 0, 0, 0};
    const bool is_inline = bytes.size() <= StringView::longest_inline;
    if (!is_inline) {
        view.block = static_cast<std::uint32_t>(out.extent.detail / StringView::block_bytes);
        view.offset = static_cast<std::uint32_t>(out.extent.detail % StringView::block_bytes);
        out.extent.detail += bytes.size();
        if (out.second) out.second.put(bytes);
    }
    if (!out.first) return;
    auto* const target = out.first.claim(sizeof view);
    store(target, 0, view);
    copy_short(target + sizeof view.length, bytes.data(),
               is_inline ? bytes.size() : sizeof view.prefix);
}

void convert_strings(const Type& type, const View& view, Rows slots, Output& out) {
    const auto& from = *view.conversion->from;
    const auto bytes_at = [&](std::uint64_t index) {
        return view.valid(slots[index]) ? view.bytes_at(from, slots[index]) : ByteView();
    };
    if (type.layout == ArrayLayout::binary) {
        return put_numbers(out.first, type.width, slots.count, [&](auto index) {
            const auto bytes = bytes_at(index);
            if (out.second) out.second.put(bytes);
            return out.extent.detail += bytes.size();
        });
    }
    for (std::uint64_t index = 0; index < slots.count; ++index) {
        const auto bytes = bytes_at(index);
        if (type.layout == ArrayLayout::view) {
            put_view(bytes, out);
        } else if (out.first && bytes.size() == type.width) {
            out.first.put(bytes);
        } else if (out.first) {
            std::memset(out.first.claim(type.width), 0, type.width);
        }
    }
}

void convert_lists(const Type& type, const View* view, Rows slots, Output* out) {
    const auto items_at = [&](std::uint64_t index) -> std::pair<std::uint64_t, std::uint64_t> {
        if (!view->valid(slots[index])) return {};
        return view->items_at(*view->conversion->from, slots[index]);
    };
    Picker items(type.children[0], view + 1, out + 1);
    if (type.layout == ArrayLayout::fixed_list) {
        for (std::uint64_t index = 0; index < slots.count; ++index) {
            const auto [first, count] = items_at(index);
            if (count == type.width) {
                items.add(first, count);
            } else {
                items.add_nulls(type.width);
            }
        }
        return items.finish();
    }
    put_numbers(out->first, type.width, slots.count, [&](auto index) {
        const auto [first, count] = items_at(index);
        items.add(first, count);
        return items.rows() - (type.layout == ArrayLayout::list_view ? count : 0);
    });
    items.finish();
    if (!out->second) return;
    put_numbers(out->second, type.width, slots.count,
                [&](auto index) { return items_at(index).second; });
}

void decode(const Type& type, const View& view, Rows slots, Output* out) {
    Picker values(type, view.values, out);
    slots.each([&](auto, auto slot) {
        if (!view.valid(slot)) return values.add_nulls(1);
        values.add(view.index_at(*view.conversion->from, slot), 1);
    });
    values.finish();
}

}  // namespace

void append_converted(const Type& type, const View* view, Rows slots, Output* out) {
    const auto& conversion = *view->conversion;
    if (conversion.step == Conversion::Step::decode) return decode(type, *view, slots, out);
    append_validity(*view, slots, *out);
    if (conversion.step == Conversion::Step::strings) {
        convert_strings(type, *view, slots, *out);
    } else if (conversion.step == Conversion::Step::lists) {
        convert_lists(type, view, slots, out);
    } else if (conversion.numbers && out->first) {
        conversion.numbers->convert(view->first, slots, out->first.claim(slots.count * type.width));
    }
    out->extent.rows += slots.count;
}

}  // namespace faro::arrow
