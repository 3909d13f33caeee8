// Making one piece of many small ones.
#pragma once

#include "lib/arrow/piece_reader.hpp"
#include "lib/arrow/unifier.hpp"
#include "lib/base/units.hpp"
#include "lib/memory/budget.hpp"

namespace faro::table {

using namespace arrow;

/// Whether a piece is sent packed, and concatenated with others, rather than exported as it is.
/// pyarrow takes about as long to import a batch as copying 4,096 rows of a few columns does.
[[nodiscard]] constexpr bool is_small_piece(std::uint64_t rows, std::uint64_t bytes) noexcept {
    return rows < 4096 && bytes < MiB;
}

/// Some rows of a piece that has arrived.
struct PieceRows {
    ByteView piece;
    Rows rows;
    int source = 0;
    /// From the piece's type. May be null if that is the wanted type.
    const Conversion* conversion = nullptr;
};

/// Throws `mismatch` for a malformed piece from `source`.
[[noreturn]] void blame_piece(int source, const Malformed& fault);

/// A builder of pieces that have exactly one type, with one dictionary for each field.
class Concatenator {
public:
    struct Concatenated {
        std::shared_ptr<const std::byte> memory;
        ByteView piece;
        std::uint64_t rows = 0;
        bool overflowed = false;
    };

    /// `type` and `find` must outlive this. Large pieces borrow pooled pages through `account`.
    Concatenator(const Type& type, const FindDictionary& find, std::weak_ptr<Account> account = {})
        : type_(type), account_(std::move(account)), reader_(type, find) {}

    /// Concatenates the first `rows` of `parts`. It takes fewer if the type's offsets or indices
    /// would overflow, an ordered dictionary changes, or several rows take over `most_bytes`.
    [[nodiscard]] Concatenated concatenate(std::span<const PieceRows> parts, std::uint64_t rows,
                                           std::uint64_t most_bytes = UINT64_MAX);

private:
    /// The dictionaries that the parts have for one field.
    struct Field {
        const View* shared = nullptr;
        bool mixed = false;
        Unifier unifier;
    };

    template <class Visit>
    std::uint64_t visit_parts(std::span<const PieceRows> parts, std::uint64_t rows, Visit visit);
    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const;
    void list_fields(const Type& type, std::size_t node, bool nested);
    [[nodiscard]] bool compare_dictionaries(const Type& type, std::size_t node);

    const Type& type_;
    std::weak_ptr<Account> account_;
    PieceReader reader_;
    std::vector<Output> outputs_;
    /// By node.
    std::unordered_map<std::size_t, Field> fields_;
};

}  // namespace faro::table
