// Seeing arrays of one type as arrays of another. append() does the copying.
#pragma once

#include "lib/arrow/numbers.hpp"

namespace faro::arrow {

/// The plan for making arrays of one type from those of another. It is a tree with a node for each
/// node of the target type, and one more above the values of a dictionary that is decoded.
struct Conversion {
    enum class Step : std::uint8_t {
        /// The node's own buffers are right.
        keep,
        /// The source has no values, or none that the target type could hold.
        nulls,
        numbers,
        /// Between layouts of strings, or of lists.
        strings,
        lists,
        /// To narrower dictionary indices.
        indices,
        /// From a dictionary to its values, and the reverse.
        decode,
        encode,
    };

    /// Both types must outlive this.
    Conversion(const Type& source, const Type& target) : Conversion(source, target, false) {}

    /// Makes views of the target type from those of the source type, which must stay alive.
    /// `target` needs room for `to->nodes + spare_views`. This must not move while they are in use.
    void apply(const View* source, View* target) const;

    const Type* from;
    const Type* to;
    Step step = Step::keep;
    std::vector<Conversion> children;
    /// How far `from` lies after the parent's.
    std::size_t from_at = 0;
    std::optional<NumberConversion> numbers;

    // These describe the whole tree.

    /// The views that the values of decoded dictionaries take.
    std::size_t spare_views = 0;
    /// Every buffer is right as it is, though the fields may be in another order.
    bool keeps_buffers = true;
    /// Views of the source type are views of the target type already, with no apply().
    bool is_identity = true;

private:
    Conversion(const Type& source, const Type& target, bool by_position);

    [[nodiscard]] Step choose_step();
    void add_children(bool by_position);
    void apply(const View* source, View* target, View*& spare) const;
};

}  // namespace faro::arrow
