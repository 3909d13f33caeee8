// Viewing pieces of several types as one type.
#pragma once

#include "lib/arrow/conversion.hpp"
#include "lib/arrow/piece.hpp"

namespace faro::arrow {

/// A parser of pieces that holds the views of the last one.
class PieceReader {
public:
    /// `type` and `find` must outlive this.
    PieceReader(const Type& type, const FindDictionary& find)
        : type_(type), find_(find), views_(type.nodes) {}

    /// `conversion` leads from the piece's type to the reader's, or is null if they are the same.
    Parsed read(ByteView piece, const Conversion* conversion = nullptr) {
        if (conversion == nullptr || conversion->is_identity)
            return parse(type_, piece, find_, views_.data());
        source_.resize(conversion->from->nodes);
        views_.resize(type_.nodes + conversion->spare_views);
        auto parsed = parse(*conversion->from, piece, find_, source_.data());
        conversion->apply(source_.data(), views_.data());
        parsed.final &= conversion->keeps_buffers;
        return parsed;
    }

    [[nodiscard]] const View* views() const noexcept { return views_.data(); }

private:
    const Type& type_;
    const FindDictionary& find_;
    std::vector<View> source_;
    std::vector<View> views_;
};

}  // namespace faro::arrow
