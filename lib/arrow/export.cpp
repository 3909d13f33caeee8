// Exporting a piece as an ArrowArray.
#include "lib/arrow/view.hpp"

#include <atomic>
#include <bit>

namespace faro::arrow {
namespace {

using NullsIn = std::function<std::uint64_t(const View&)>;

std::int64_t count_nulls(const View& view, const NullsIn& nulls_in) {
    if (view.absent) return static_cast<std::int64_t>(view.length);
    if (view.validity == nullptr) return 0;
    if (nulls_in) return static_cast<std::int64_t>(nulls_in(view));
    std::int64_t nulls = 0;
    for (std::uint64_t row = 0; row < view.length; row += 64) {
        const auto beyond = 64 - std::min<std::uint64_t>(64, view.length - row);
        nulls += std::popcount(~load<std::uint64_t>(view.validity, row / 64) << beyond);
    }
    return nulls;
}

/// The owner of all that the nodes of one array point to. A consumer may move a child out and
/// release it later, on any thread, so this is deleted with the last node.
class Exported {
public:
    Exported(const Type& type, const View* view, std::shared_ptr<const void> owner,
             const NullsIn& nulls_in)
        : owner_(std::move(owner)), arrays_(type.nodes), unreleased_(type.nodes) {
        std::size_t blocks = 0;
        count_blocks(type, view, blocks);
        // So that nothing moves once it is pointed to.
        children_.reserve(type.nodes);
        buffers_.reserve(3 * type.nodes + blocks);
        block_sizes_.reserve(blocks + 1);
        fill(type, view, arrays_.data(), nulls_in);
    }

    [[nodiscard]] const ArrowArray& root() const noexcept { return arrays_[0]; }

private:
    static const View* child_of(const Type& type, const View* view, const Type& child) noexcept {
        return type.layout == ArrayLayout::dictionary ? view->values : view + child.at;
    }

    static void count_blocks(const Type& type, const View* view, std::size_t& blocks) noexcept {
        if (type.layout == ArrayLayout::view)
            blocks += view->string_bytes / StringView::block_bytes + 1;
        for (const auto& child : type.children)
            count_blocks(child, child_of(type, view, child), blocks);
    }

    void fill(const Type& type, const View* view, ArrowArray* array, const NullsIn& nulls_in) {
        const auto buffers = buffers_.size();
        if (has_validity(type.layout)) buffers_.push_back(view->validity);
        if (count_buffers(type.layout) > 0) buffers_.push_back(view->first);
        if (count_buffers(type.layout) > 1) buffers_.push_back(view->second);
        if (type.layout == ArrayLayout::view) add_blocks(*view);

        const bool dictionary = type.layout == ArrayLayout::dictionary;
        *array = {.length = static_cast<std::int64_t>(view->length),
                  .null_count = count_nulls(*view, nulls_in),
                  .offset = 0,
                  .n_buffers = static_cast<std::int64_t>(buffers_.size() - buffers),
                  .n_children = dictionary ? 0 : std::ssize(type.children),
                  .buffers = buffers_.data() + buffers,
                  .children = children_.data() + children_.size(),
                  .dictionary = dictionary ? array + 1 : nullptr,
                  .release = release,
                  .private_data = this};
        for (const auto& child : type.children) children_.push_back(array + child.at);
        for (const auto& child : type.children)
            fill(child, child_of(type, view, child), array + child.at, nulls_in);
    }

    /// A string may run past the start of the next block, so each block reaches as far as it can.
    void add_blocks(const View& view) {
        const auto* const sizes = block_sizes_.data() + block_sizes_.size();
        for (std::uint64_t at = 0; at < view.string_bytes; at += StringView::block_bytes) {
            buffers_.push_back(view.second + at);
            block_sizes_.push_back(std::min<std::uint64_t>(view.string_bytes - at,
                                                           StringView::block_bytes + INT32_MAX));
        }
        buffers_.push_back(sizes);
    }

    static void release(ArrowArray* array) {
        for (auto* child : std::span(array->children, array->n_children)) {
            if (child->release) child->release(child);
        }
        if (auto* values = array->dictionary; values && values->release) values->release(values);
        array->release = nullptr;
        auto* const self = static_cast<Exported*>(array->private_data);
        if (--self->unreleased_ == 0) delete self;
    }

    std::shared_ptr<const void> owner_;
    std::vector<ArrowArray> arrays_;
    std::vector<ArrowArray*> children_;
    std::vector<const void*> buffers_;
    std::vector<std::uint64_t> block_sizes_;
    std::atomic<std::size_t> unreleased_;
};

}  // namespace

void export_array(const Type& type, const View* view, std::shared_ptr<const void> owner,
                  ArrowArray* out, const NullsIn& nulls_in) {
    *out = (new Exported(type, view, std::move(owner), nulls_in))->root();
}

}  // namespace faro::arrow
