#include "lib/arrow/conversion.hpp"

namespace faro::arrow {
namespace {

using Step = Conversion::Step;

Step between_dictionaries(const Type& from, const Type& to) noexcept {
    if (to.layout != ArrayLayout::dictionary) return Step::decode;
    // Nothing says in which order other values would be.
    if (to.is_ordered() && !from.is_ordered()) return Step::nulls;
    if (from.layout != ArrayLayout::dictionary) return Step::encode;
    return index_bits(to) < index_bits(from) ? Step::indices : Step::keep;
}

}  // namespace

/// `by_position` is as for pair_children().
Conversion::Conversion(const Type& source, const Type& target, bool by_position)
    : from(&source), to(&target) {
    step = choose_step();
    if (step != Step::nulls) add_children(by_position);
    keeps_buffers = step == Step::keep && from->width == to->width;
    if (step == Step::decode) spare_views = to->nodes;
    for (const auto& child : children) {
        spare_views += child.spare_views;
        keeps_buffers &= child.keeps_buffers;
        is_identity &= child.is_identity && child.from_at == child.to->at;
    }
    is_identity &= keeps_buffers;
    // Nulls need no conversion, and the unused values of their dictionaries need not fit.
    if (!keeps_buffers && !from->may_have_values) {
        step = Step::nulls;
        children.clear();
        spare_views = 0;
    }
}

Step Conversion::choose_step() {
    if (from->layout == ArrayLayout::null || to->layout == ArrayLayout::null)
        return from->layout == to->layout ? Step::keep : Step::nulls;
    const bool extended = !from->extension().first.empty() && !to->extension().first.empty();
    if (extended && from->extension() != to->extension()) return Step::nulls;
    if (from->layout == ArrayLayout::dictionary || to->layout == ArrayLayout::dictionary)
        return between_dictionaries(*from, *to);
    if (from->format == to->format) return Step::keep;

    if (to->kind == ValueKind::list) return from->kind == to->kind ? Step::lists : Step::nulls;
    if (from->kind == ValueKind::text || from->kind == ValueKind::bytes)
        return to->kind == from->kind || to->kind == ValueKind::bytes ? Step::strings : Step::nulls;
    numbers = NumberConversion::plan(*from, *to);
    return numbers ? Step::numbers : Step::nulls;
}

void Conversion::add_children(bool by_position) {
    const auto add = [&](const Type& source, const Type& target, std::size_t at) {
        children.push_back(Conversion(source, target, to->format == "+m"));
        children.back().from_at = at;
    };
    if (step == Step::decode) return add(from->children[0], *to, 1);
    if (step == Step::encode) return add(*from, to->children[0], 0);
    const auto matches = pair_children(*to, *from, by_position);
    if (!matches) step = Step::nulls;
    for (std::size_t child = 0; matches && child < to->children.size(); ++child) {
        const auto& source = from->children[(*matches)[child]];
        add(source, to->children[child], source.at);
    }
}

void Conversion::apply(const View* source, View* target) const {
    auto* spare = target + to->nodes;
    apply(source, target, spare);
}

void Conversion::apply(const View* source, View* target, View*& spare) const {
    *target = *source;
    target->absent |= step == Step::nulls;
    if (target->absent) return;
    if (step != Step::keep) target->conversion = this;
    // The values of a shared dictionary were converted when they arrived.
    if (source->dictionary != 0) return;
    if (from->layout != ArrayLayout::dictionary && step != Step::encode) {
        for (const auto& child : children)
            child.apply(source + child.from_at, target + child.to->at, spare);
        return;
    }
    auto* const values =
        step == Step::decode ? std::exchange(spare, spare + to->nodes) : target + 1;
    target->values = values;
    children[0].apply(source + children[0].from_at, values, spare);
}

}  // namespace faro::arrow
