// Looking at the values that a batch's rows use. What lies under a null, or in no row, is skipped.
#pragma once

#include "lib/arrow/conversion.hpp"

#include <unordered_set>

namespace faro::arrow {

/// Makes `schema` that of a stream that has given no rows yet.
void forget_values(Type& schema) noexcept;

/// Records in `schema` that `batch` has rows, and which fields have values. Quick once all do.
void note_values(Type& schema, const View* batch);

/// Records in `type` the values that `other`, which has the same storage_key(), has noted.
void note_values(Type& type, const Type& other) noexcept;

/// A check that a stream's values fit a schema that was fixed beforehand. Not thread-safe.
class FitCheck {
public:
    /// Both must outlive this. Throws `mismatch` if their columns have other names.
    FitCheck(const Type& stream, const Type& fixed);

    /// Throws `mismatch` for a value or a null that does not fit. Call after sharing dictionaries.
    void check(const View* batch);

    /// Whether check() can throw for a batch, given which of the stream's columns may have nulls.
    [[nodiscard]] bool may_fail(const std::function<bool(const Type&)>& has_nulls) const;

private:
    void check_rows(const Conversion& field, const View* view, std::uint64_t first,
                    std::uint64_t count, bool takes_nulls);
    void check_values(const Conversion& field, const View* view, std::uint64_t begin,
                      std::uint64_t end);
    void check_dictionary(const Conversion& field, const View* view);
    bool list_risks(const Conversion& field);
    [[noreturn]] void refuse(std::string_view value) const;

    Conversion conversion_;
    /// The fields in which some value may not fit.
    std::unordered_set<const Conversion*> at_risk_;
    /// The shared dictionaries whose values all fit.
    std::unordered_set<std::uint64_t> dictionaries_;
    /// The column that is being checked.
    const Conversion* column_ = nullptr;
};

}  // namespace faro::arrow
