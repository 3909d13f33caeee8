#include "lib/arrow/view.hpp"

#include <algorithm>

namespace faro::arrow {

Malformed::Malformed(const Type& type)
    : std::runtime_error(
          fmt::format(R"(field "{}" is no valid array of {})", type.name, type.describe())) {}

std::pair<std::uint64_t, std::uint64_t> View::items_at(const Type& type, std::uint64_t slot) const {
    if (type.layout == ArrayLayout::fixed_list) return {slot * type.width, type.width};
    const auto begin = load_number(first, type.width, slot);
    const auto count = type.layout == ArrayLayout::list
                           ? load_number(first, type.width, slot + 1) - begin
                           : load_number(second, type.width, slot);
    const auto items = this[1].length;
    if (count > 0 && (begin > items || count > items - begin)) throw Malformed(type);
    return {begin, count};
}

std::uint64_t View::run_at(const Type& type, std::uint64_t slot,
                           std::uint64_t hint) const noexcept {
    const auto& ends = this[1];
    const auto end_of = [&](std::uint64_t run) {
        return load_number(ends.first, type.children[0].width, ends.offset + run);
    };
    // check() saw that the last run ends after every slot.
    std::uint64_t low = 0;
    std::uint64_t high = ends.length - 1;
    if (hint == 0 || end_of(hint - 1) <= slot) {
        low = hint;
        if (hint < high && end_of(hint + 1) > slot) high = hint + 1;
    }
    while (low < high) {
        const auto middle = low + (high - low) / 2;
        if (end_of(middle) > slot) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

void View::check(const Type& type) const {
    if (length == 0) return;
    const auto end = offset + length;
    const auto offsets_within = [&](std::uint64_t size) {
        const auto last = load_number(first, type.width, end);
        return load_number(first, type.width, offset) <= last && last <= size;
    };
    bool sound = true;
    switch (type.layout) {
        case ArrayLayout::binary: sound = offsets_within(string_bytes); break;
        case ArrayLayout::list: sound = offsets_within(this[1].length); break;
        case ArrayLayout::fixed_list:
            sound = type.width == 0 || end <= this[1].length / type.width;
            break;
        case ArrayLayout::structure:
        case ArrayLayout::sparse_union:
            for (const auto& child : type.children) sound &= end <= this[child.at].length;
            break;
        case ArrayLayout::run_end: {
            const auto& ends = this[1];
            sound = !ends.absent && ends.length > 0 && ends.length <= this[2].length &&
                    end <= load_number(ends.first, type.children[0].width,
                                       ends.offset + ends.length - 1);
            break;
        }
        default: break;
    }
    if (!sound) throw Malformed(type);
}

void check_shape(const Type& type, const ArrowArray* array) {
    if (array == nullptr || array->length < 0 || array->offset < 0) throw Malformed(type);
    if (type.layout == ArrayLayout::null) return;
    const auto children = type.layout == ArrayLayout::dictionary ? 0 : std::ssize(type.children);
    const int buffers = (has_validity(type.layout) ? 1 : 0) + count_buffers(type.layout);
    if ((type.layout == ArrayLayout::view ? array->n_buffers <= buffers
                                          : array->n_buffers != buffers) ||
        (buffers > 0 && array->buffers == nullptr) || array->n_children != children ||
        (children > 0 && array->children == nullptr)) {
        throw Malformed(type);
    }
}

void import_array(const Type& type, const ArrowArray* array, View* view) {
    check_shape(type, array);
    *view = {};
    view->length = array->length;
    view->offset = array->offset;
    view->absent = type.layout == ArrayLayout::null;
    if (view->absent) return;

    const auto* next = array->buffers;
    const auto take = [&] { return static_cast<const std::byte*>(*next++); };
    if (has_validity(type.layout)) view->validity = take();
    if (array->null_count == 0) view->validity = nullptr;
    if (count_buffers(type.layout) > 0) view->first = take();
    if (count_buffers(type.layout) > 1) view->second = take();
    if (type.layout == ArrayLayout::view) {
        view->blocks = {next, array->buffers + array->n_buffers - 1};
        next += view->blocks.size();
        view->block_sizes = take();
    }

    if (view->length > 0) {
        const bool holds_nothing = type.layout == ArrayLayout::fixed && type.width == 0;
        if ((count_buffers(type.layout) > 0 && view->first == nullptr && !holds_nothing) ||
            (count_buffers(type.layout) > 1 && view->second == nullptr &&
             type.layout != ArrayLayout::binary) ||
            (!view->blocks.empty() && view->block_sizes == nullptr)) {
            throw Malformed(type);
        }
        if (type.layout == ArrayLayout::binary && view->second != nullptr) {
            view->string_bytes = load_number(view->first, type.width, view->offset + view->length);
        }
    }
    if (type.layout == ArrayLayout::dictionary) {
        import_array(type.children[0], array->dictionary, view + 1);
        view->values = view + 1;
        view->index_width = static_cast<std::uint8_t>(type.width);
    }
    for (std::int64_t child = 0; child < array->n_children; ++child) {
        import_array(type.children[child], array->children[child], view + type.children[child].at);
    }
    view->check(type);
}

bool same_memory(const Type& type, const View* one, const View* other) noexcept {
    const auto same = [](const View& a, const View& b) {
        return std::tie(a.length, a.offset, a.validity, a.first, a.second) ==
                   std::tie(b.length, b.offset, b.validity, b.first, b.second) &&
               std::ranges::equal(a.blocks, b.blocks);
    };
    return std::equal(one, one + type.nodes, other, same);
}

}  // namespace faro::arrow
