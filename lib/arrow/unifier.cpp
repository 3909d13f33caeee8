#include "lib/arrow/unifier.hpp"

#include "lib/arrow/append.hpp"
#include "lib/arrow/conversion.hpp"

namespace faro::arrow {

std::pair<std::uint64_t, bool> Unifier::number(const Type& type, const View* values,
                                               std::uint64_t row) {
    const auto next = numbers_.size() + (null_ ? 1 : 0);
    const auto slot = values->offset + row;
    if (values->absent || !values->valid(slot)) {
        if (null_) return {*null_, false};
        return {null_.emplace(next), true};
    }

    const auto kept = copies_.size();
    const auto [known, fresh] = numbers_.try_emplace(key_of(type, values, row), next);
    if (!fresh) copies_.resize(kept);
    return {known->second, fresh};
}

/// Bytes that equal values share, whichever type they are being converted from.
std::string_view Unifier::key_of(const Type& type, const View* values, std::uint64_t row) {
    const bool flat = type.layout == ArrayLayout::fixed || type.layout == ArrayLayout::binary ||
                      type.layout == ArrayLayout::view;
    const auto* const conversion = values->conversion;
    if (flat && (!conversion || conversion->step == Conversion::Step::strings))
        return as_text(
            values->bytes_at(conversion ? *conversion->from : type, values->offset + row));

    std::vector<Output> out(type.nodes);
    append(type, values, {row, 1}, out.data());
    auto& piece = copies_.emplace_back(piece_bytes(type, out.data()), '\0');
    lay_out(type, out.data(), reinterpret_cast<std::byte*>(piece.data()));
    append(type, values, {row, 1}, out.data());
    if (!flat) return piece;
    View converted;
    parse(type, as_bytes(piece), {}, &converted);
    return converted.valid(0) ? as_text(converted.bytes_at(type, 0)) : piece;
}

void Unifier::clear() noexcept {
    numbers_.clear();
    null_.reset();
    copies_.clear();
}

}  // namespace faro::arrow
