#include "collectives/table/planned/batch_sizer.hpp"

#include <algorithm>

namespace faro::table {
namespace {

using namespace arrow;

/// Some rows of a child array, as many as `rows` of its parent can use.
std::uint64_t rows_used(const Type& type, const View* view, Rows slots, const View& child) {
    auto count = slots.count;
    if (type.layout == ArrayLayout::list_view) {
        count = 0;
        slots.each([&](auto, auto slot) { count += load_number(view->second, type.width, slot); });
    }
    return std::min(count, child.length);
}

std::uint64_t used_bytes(const Type& type, const View* view, Rows rows) {
    if (view->absent || rows.count == 0) return 0;
    rows.base += view->offset;
    auto bytes = rows.count * type.width + (view->validity != nullptr ? rows.count / 8 : 0);
    const auto spanned = [&](std::uint64_t size) {
        const auto begin = load_number(view->first, type.width, rows.base);
        const auto end = load_number(view->first, type.width, rows.base + rows.count);
        if (begin > end || end > size) throw Malformed(type);
        return Rows{begin, end - begin};
    };
    switch (type.layout) {
        case ArrayLayout::boolean: return bytes + rows.count / 8;
        case ArrayLayout::binary: return bytes + spanned(view->string_bytes).count;
        case ArrayLayout::view:
            if (view->blocks.empty()) return bytes;
            rows.each([&](auto, auto slot) {
                const auto length = load<StringView>(view->first, slot).length;
                bytes += length > StringView::longest_inline && view->valid(slot) ? length : 0;
            });
            return bytes;
        case ArrayLayout::list:
            return bytes + used_bytes(type.children[0], view + 1, spanned(view[1].length));
        case ArrayLayout::fixed_list:
            return used_bytes(type.children[0], view + 1,
                              {rows.base * type.width, rows.count * type.width});
        default: break;
    }
    for (const auto& child : type.children) {
        const Rows some{0, rows_used(type, view, rows, view[child.at])};
        bytes +=
            used_bytes(child, view + child.at, type.layout == ArrayLayout::structure ? rows : some);
    }
    return bytes;
}

}  // namespace

BatchSizer::Bytes BatchSizer::measure(const Type& schema, const View* batch) {
    Bytes bytes;
    for (const auto& column : schema.children) {
        const auto used = used_bytes(column, batch + column.at, {batch->offset, batch->length});
        bytes.used += used;
        bytes.kept += std::max(used, shared_bytes(column, batch + column.at));
    }
    return bytes;
}

/// The whole of the string blocks and dictionaries that no earlier batch had. A filter leaves them
/// as they were, however few rows pass it.
std::uint64_t BatchSizer::shared_bytes(const Type& type, const View* view) {
    std::uint64_t bytes = 0;
    if (view->absent || view->length == 0) return 0;
    for (std::size_t block = 0; block < view->blocks.size(); ++block) {
        if (seen_.insert(view->blocks[block]).second)
            bytes += load<std::uint64_t>(view->block_sizes, block);
    }
    if (type.layout == ArrayLayout::dictionary) {
        const bool known = !seen_.insert(view[1].first).second;
        return known ? 0 : used_bytes(type.children[0], view + 1, {0, view[1].length});
    }
    for (const auto& child : type.children) bytes += shared_bytes(child, view + child.at);
    return bytes;
}

}  // namespace faro::table
