// Arrow types, as far as moving their values needs to know them.
#pragma once

#include <faro/arrow.h>

#include "lib/base/wire.hpp"

#include <optional>
#include <utility>

namespace faro::arrow {

/// How an array's buffers and children hold its values. Types of one layout are copied alike.
enum class ArrayLayout : std::uint8_t {
    null,
    boolean,
    fixed,
    binary,
    view,
    list,
    list_view,
    fixed_list,
    structure,
    sparse_union,
    dense_union,
    run_end,
    dictionary,
};

/// What a type's values are. Types of one kind differ only in width or layout, `other` apart.
enum class ValueKind : std::uint8_t { other, integer, real, decimal, text, bytes, list };

/// A field, as a tree. A table's root is the struct of its columns. Views and Outputs have one
/// array element for each node of the tree, each parent before its children.
struct Type {
    std::string format = "+s";
    std::string name;
    std::vector<std::pair<std::string, std::string>> metadata;
    std::int64_t flags = 0;
    /// A dictionary's values are its one child.
    std::vector<Type> children;
    /// The rank whose stream declared this node, for error messages.
    int origin = 0;
    /// False only if its streams are known to hold nothing but nulls here.
    bool may_have_values = true;
    /// For a table's root: false only if its streams are known to have no rows.
    bool may_have_rows = false;

    // The rest follows from the above, by settle().

    ArrayLayout layout = ArrayLayout::structure;
    ValueKind kind = ValueKind::other;
    /// The bytes of a value, offset or dictionary index, or the values in a fixed-size list.
    std::size_t width = 0;
    /// The number of nodes in this tree, and this node's distance from its parent.
    std::size_t nodes = 1;
    std::size_t at = 0;
    /// For a union: the child for each of 256 type codes, or 255.
    std::vector<std::uint8_t> child_of_code;

    /// Throws unless the tree is a valid type.
    void settle();

    /// For a table's root: it has neither columns nor rows, so it says nothing about the table.
    [[nodiscard]] bool is_blank() const noexcept { return children.empty() && !may_have_rows; }
    [[nodiscard]] bool is_integer() const noexcept { return kind == ValueKind::integer; }
    [[nodiscard]] bool is_nullable() const noexcept {
        return (flags & ARROW_FLAG_NULLABLE) != 0 || layout == ArrayLayout::null;
    }
    /// For integers and dictionary indices.
    [[nodiscard]] bool is_signed() const noexcept;
    [[nodiscard]] bool is_ordered() const noexcept {
        return layout == ArrayLayout::dictionary && (flags & ARROW_FLAG_DICTIONARY_ORDERED) != 0;
    }
    [[nodiscard]] std::optional<std::string_view> find_metadata(std::string_view key) const;
    /// The categories of a Polars Enum, encoded. Polars reads any other value as null.
    [[nodiscard]] std::optional<std::string_view> enum_categories() const {
        return find_metadata("_PL_ENUM_VALUES2");
    }
    /// The name and parameters of an extension type. Both are empty for other types.
    [[nodiscard]] std::pair<std::string_view, std::string_view> extension() const;

    /// "int64", "list<string>", as pyarrow spells them where it can.
    [[nodiscard]] std::string describe() const;
    /// `"key" (int64), "name" (string)`.
    [[nodiscard]] std::string list_children() const;
};

/// The numbers after a format's colon: {10, 2} for "d:10,2".
[[nodiscard]] std::vector<std::int64_t> parameters_of(std::string_view format);

[[nodiscard]] Type import_type(const ArrowSchema& schema, int origin);
void export_type(const Type& type, ArrowSchema* out);

/// The bits of a dictionary's indices, none of which is negative.
[[nodiscard]] inline std::size_t index_bits(const Type& dictionary) noexcept {
    return 8 * dictionary.width - (dictionary.is_signed() ? 1 : 0);
}

[[nodiscard]] inline bool can_index(const Type& dictionary, std::uint64_t values) noexcept {
    return values == 0 || std::cmp_less_equal(std::bit_width(values - 1), index_bits(dictionary));
}

/// For each child of `ours`, the number of the child of `theirs` that has its name. Children of one
/// name are paired in order. Nothing if the names differ.
[[nodiscard]] std::optional<std::vector<std::size_t>> match_children(const Type& ours,
                                                                     const Type& theirs);

/// The same for two nested types of one kind. Only a struct's children are paired by name, and not
/// those that are paired `by_position`: the entries of a map, which each library names differently.
[[nodiscard]] std::optional<std::vector<std::size_t>> pair_children(const Type& ours,
                                                                    const Type& theirs,
                                                                    bool by_position);

/// A text that two types share only if the same buffers mean the same values in both.
[[nodiscard]] std::string storage_key(const Type& type);

void put_type(Writer& writer, const Type& type);
[[nodiscard]] Type get_type(Reader& reader);

/// Owns one of Arrow's structures.
template <class Arrow>
struct Owned : Arrow {
    Owned() noexcept : Arrow{} {}
    /// Takes over from `other`, which may be null.
    explicit Owned(Arrow* other) noexcept : Arrow(other ? *other : Arrow{}) {
        if (other) other->release = nullptr;
    }
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;
    ~Owned() { reset(); }

    void reset() noexcept {
        if (this->release) this->release(this);
        this->release = nullptr;
    }
};

}  // namespace faro::arrow
