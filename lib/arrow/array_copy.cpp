#include "lib/arrow/array_copy.hpp"

#include "lib/arrow/view.hpp"

#include <deque>

namespace faro::arrow {
namespace {

/// The private data of one node of a copy.
struct CopiedNode {
    std::vector<std::shared_ptr<std::byte>> memory;
    std::vector<const void*> buffers;
    std::deque<Owned<ArrowArray>> arrays;
    std::vector<ArrowArray*> children;
};

std::vector<std::uint64_t> sizes_of_buffers(const Type& type, const ArrowArray& array,
                                            const ArrayCopier& copier) {
    const std::uint64_t slots = array.offset + array.length;
    std::vector<std::uint64_t> sizes;
    if (has_validity(type.layout)) sizes.push_back((slots + 7) / 8);
    const auto number_at = [&](std::size_t buffer, std::size_t width, std::uint64_t index) {
        std::array<std::byte, sizeof(std::uint64_t)> number{};
        if (const auto* items = static_cast<const std::byte*>(array.buffers[buffer]))
            copier.copy(number.data(), items + index * width, width);
        return load_number(number.data(), width, 0);
    };
    const auto offsets = (slots + 1) * type.width;
    const auto add = [&](std::initializer_list<std::uint64_t> more) {
        for (const auto size : more) sizes.push_back(size);
    };
    switch (type.layout) {
        case ArrayLayout::boolean: add({(slots + 7) / 8}); break;
        case ArrayLayout::fixed:
        case ArrayLayout::dictionary: add({slots * type.width}); break;
        case ArrayLayout::binary:
            add({offsets, slots > 0 ? number_at(1, type.width, slots) : 0});
            break;
        case ArrayLayout::list: add({offsets}); break;
        case ArrayLayout::list_view: add({slots * type.width, slots * type.width}); break;
        case ArrayLayout::sparse_union: add({slots}); break;
        case ArrayLayout::dense_union: add({slots, slots * sizeof(std::int32_t)}); break;
        case ArrayLayout::view: {
            add({slots * type.width});
            const std::size_t blocks = array.n_buffers - 3;
            for (std::size_t block = 0; block < blocks; ++block)
                add({number_at(2 + blocks, sizeof(std::uint64_t), block)});
            add({blocks * sizeof(std::uint64_t)});
            break;
        }
        default: break;
    }
    return sizes;
}

}  // namespace

void copy_array(const Type& type, const ArrowArray* from, const ArrayCopier& copier,
                ArrowArray* out) {
    check_shape(type, from);
    auto node = std::make_unique<CopiedNode>();
    for (const auto bytes : sizes_of_buffers(type, *from, copier)) {
        // An empty array need not have even its first offset.
        static constexpr std::uint64_t zero = 0;
        const bool is_empty = node->buffers.size() == 1 && from->offset + from->length == 0;
        const auto* const source = is_empty ? &zero : from->buffers[node->buffers.size()];
        const auto memory = source != nullptr ? copier.allocate(bytes) : nullptr;
        if (memory && bytes > 0) copier.copy(memory.get(), source, bytes);
        node->memory.push_back(memory);
        node->buffers.push_back(memory.get());
    }
    const bool dictionary = type.layout == ArrayLayout::dictionary;
    for (const auto& child : type.children) {
        const auto* const source =
            dictionary ? from->dictionary : from->children[node->children.size()];
        node->children.push_back(&node->arrays.emplace_back());
        copy_array(child, source, copier, node->children.back());
    }
    *out = {.length = from->length,
            .null_count = from->null_count,
            .offset = from->offset,
            .n_buffers = std::ssize(node->buffers),
            .n_children = dictionary ? 0 : std::ssize(node->children),
            .buffers = node->buffers.data(),
            .children = node->children.data(),
            .dictionary = dictionary ? node->children[0] : nullptr,
            .release =
                [](ArrowArray* array) {
                    delete static_cast<CopiedNode*>(array->private_data);
                    array->release = nullptr;
                },
            .private_data = node.release()};
}

}  // namespace faro::arrow
