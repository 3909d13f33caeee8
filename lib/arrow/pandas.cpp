// The format is in pandas' developer guide, "Storing pandas DataFrame objects in Apache Parquet".
#include "lib/arrow/pandas.hpp"

#include "lib/arrow/python_json.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace faro::arrow {
namespace {

constexpr std::string_view pandas_key = "pandas";
constexpr std::string_view generated_prefix = "__index_level_";
constexpr std::string_view arrow_dtype_suffix = "[pyarrow]";

/// Null unless `object` has such a member.
const Json& member_of(const Json& object, const char* name) {
    static const Json missing;
    const auto found = object.find(name);
    return found == object.end() ? missing : *found;
}

std::string text_member(const Json& object, const char* name) {
    const auto& value = member_of(object, name);
    return value.is_string() ? value.get<std::string>() : "";
}

/// The parsed metadata of one schema.
struct PandasMetadata {
    /// Nothing if the schema has none, or has other text under the key.
    static std::optional<PandasMetadata> of(const Type& schema) {
        const auto text = schema.find_metadata(pandas_key);
        if (!text) return std::nullopt;
        PandasMetadata metadata;
        metadata.document = parse_python_json(*text);
        const auto& columns = member_of(metadata.document, "columns");
        const auto& levels = member_of(metadata.document, "index_columns");
        if (!columns.is_array() || !levels.is_array()) return std::nullopt;
        for (const auto& entry : columns) {
            // Old writers give no field_name.
            const auto* key = entry.contains("field_name") ? "field_name" : "name";
            if (entry.is_object()) metadata.entries[text_member(entry, key)] = entry;
        }
        metadata.levels.assign(levels.begin(), levels.end());
        return metadata;
    }

    /// Leaves out the entries of columns that `schema` does not have.
    void write_to(Type& schema) {
        document["index_columns"] = levels;
        auto& columns = document["columns"] = Json::array();
        for (const auto& column : schema.children) {
            if (const auto* entry = entry_of(column)) columns.push_back(*entry);
        }
        erase_from(schema);
        schema.metadata.emplace_back(pandas_key, dump_python_json(document));
    }

    static void erase_from(Type& schema) {
        std::erase_if(schema.metadata, [](const auto& pair) { return pair.first == pandas_key; });
    }

    [[nodiscard]] const Json* entry_of(const Type& column) const {
        const auto found = entries.find(column.name);
        return found == entries.end() ? nullptr : &found->second;
    }

    [[nodiscard]] bool is_level(const Type& column) const {
        return std::ranges::find(levels, Json(column.name)) != levels.end();
    }

    /// A level whose name is also a column's lies in a column with a generated name.
    [[nodiscard]] bool is_unnamed_level(const Type& column) const {
        if (!is_level(column) || !column.name.starts_with(generated_prefix)) return false;
        const auto* entry = entry_of(column);
        return entry == nullptr || member_of(*entry, "name").is_null() ||
               text_member(*entry, "name") == column.name;
    }

    Json document;
    /// What is known of each column, by its name in the schema.
    std::map<std::string, Json> entries;
    /// The levels of the index. Each is the name of a column, or an object that describes a range.
    std::vector<Json> levels;
};

bool has_column(const Type& schema, const Json& name) {
    return std::ranges::any_of(schema.children,
                               [&](const Type& column) { return name == column.name; });
}

/// One word for the names of dtypes and Arrow types that hold the same kind of value.
std::string_view kind_of_values(std::string_view name) {
    using Prefix = std::pair<std::string_view, std::string_view>;
    constexpr auto kinds = std::to_array<Prefix>({
        {"int", "integer"},
        {"uint", "integer"},
        {"Int", "integer"},
        {"UInt", "integer"},
        {"Float", "float"},
        {"halffloat", "float"},
        {"double", "float"},
        {"boolean", "bool"},
        {"str", "string"},
        {"large_string", "string"},
    });
    const auto word = name.substr(0, name.find_first_of("[<("));
    if (word == "interval" || word == "struct") return word;
    for (const auto& [prefix, kind] : kinds) {
        if (word.starts_with(prefix)) return kind;
    }
    return word;
}

/// The dtypes that pandas itself adds to NumPy's, for values that may be null.
bool is_nullable_dtype(std::string_view dtype) {
    return dtype.starts_with("Int") || dtype.starts_with("UInt") || dtype.starts_with("Float") ||
           dtype == "boolean" || dtype == "str" || dtype == "string" ||
           dtype.ends_with(arrow_dtype_suffix);
}

/// False if pandas would fail on reading `column` as `dtype`, or undo a cast that was made after
/// the metadata was written.
bool is_readable_as(const Type& column, std::string_view dtype) {
    if (!is_nullable_dtype(dtype) || column.layout == ArrayLayout::null) return true;
    // pandas cannot parse its own names for these Arrow types.
    if (!column.children.empty() || column.format.starts_with("w:") ||
        column.find_metadata("ARROW:extension:name")) {
        return false;
    }
    return kind_of_values(dtype) == kind_of_values(column.describe());
}

std::optional<RangeIndex> named_range(const Json& level) {
    if (member_of(level, "kind") != "range" || member_of(level, "name").is_null())
        return std::nullopt;
    std::array<std::int64_t, 3> numbers{};
    for (auto* next = numbers.data(); const auto* name : {"start", "stop", "step"}) {
        const auto& number = member_of(level, name);
        if (!number.is_number_integer()) return std::nullopt;
        *next++ = number.get<std::int64_t>();
    }
    const auto [start, stop, step] = numbers;
    if (step == 0) return std::nullopt;
    if (step > 0 ? start >= stop : start <= stop) return RangeIndex{start, step, 0};
    const auto distance = [](std::int64_t one, std::int64_t other) {
        return static_cast<std::uint64_t>(std::max(one, other)) -
               static_cast<std::uint64_t>(std::min(one, other));
    };
    return RangeIndex{start, step, (distance(start, stop) - 1) / distance(0, step) + 1};
}

/// The column is what pyarrow makes of any other int64 index, which another rank may have.
void add_range_column(Type& schema, PandasMetadata& metadata, const Json& name) {
    Type column;
    column.format = std::string("l");
    column.flags = ARROW_FLAG_NULLABLE;
    column.origin = schema.origin;
    column.name = name.is_string() ? name.get<std::string>() : dump_python_json(name);
    const Json label = name.is_primitive() ? name : Json(column.name);
    for (int number = 0; has_column(schema, column.name); ++number)
        column.name = fmt::format("{}{}__", generated_prefix, number);
    metadata.levels.emplace_back(column.name);
    metadata.entries[column.name] = {{"name", label},
                                     {"field_name", column.name},
                                     {"pandas_type", "int64"},
                                     {"numpy_type", "int64"},
                                     {"metadata", nullptr}};
    schema.children.push_back(std::move(column));
}

/// One column as one of two schemas has it.
struct ColumnDtype {
    ColumnDtype(const Type& schema, std::size_t number, const Json* its_entry, const Type& merged)
        : entry(its_entry),
          dtype(entry ? text_member(*entry, "numpy_type") : ""),
          has_rows(schema.may_have_rows) {
        const auto& column = schema.children[number];
        has_values = column.may_have_values && column.layout != ArrayLayout::null;
        is_changed = column.format != merged.format || column.layout != merged.layout ||
                     column.extension() != merged.extension();
        const bool same_kind = column.layout == merged.layout && column.kind == merged.kind;
        is_relevant = column.layout != ArrayLayout::null &&
                      (!is_changed || (has_values && (same_kind || column.children.empty())));
    }

    /// Of two entries for one Arrow type, the one for which this is greater holds all values.
    [[nodiscard]] auto precedence() const {
        const Json none;
        const auto& categories =
            member_of(member_of(entry ? *entry : none, "metadata"), "num_categories");
        return std::tuple(entry != nullptr && is_relevant, entry != nullptr, has_rows,
                          dtype.ends_with(arrow_dtype_suffix), is_nullable_dtype(dtype),
                          categories.is_number_unsigned() ? categories.get<std::uint64_t>() : 0);
    }

    /// Whether it has a place for nulls that a NumPy integer lacks.
    [[nodiscard]] bool may_have_nulls() const {
        return has_rows && (!has_values || dtype == "object");
    }

    const Json* entry;
    std::string dtype;
    bool has_rows;
    bool has_values;
    /// The merged column has another type.
    bool is_changed;
    /// Its dtype is one for the merged column's values, though perhaps too narrow.
    bool is_relevant;
};

bool has_nullable_dtype(const Type& column) noexcept {
    return (column.is_integer() && column.width <= 8) ||
           (column.kind == ValueKind::real && column.width >= 4);
}

/// The nullable or Arrow-backed dtype that has the width of `column`, which holds numbers.
std::string nullable_dtype_of(const Type& column, bool arrow_backed) {
    if (arrow_backed) return column.describe().append(arrow_dtype_suffix);
    const auto* kind = !column.is_integer() ? "Float" : column.is_signed() ? "Int" : "UInt";
    return fmt::format("{}{}", kind, 8 * column.width);
}

/// Makes `entry` describe `column`, which was of another type. Its dtype stays of `dtype`'s sort.
void update_entry(Json& entry, const Type& column, const std::string& dtype) {
    const bool arrow_backed = dtype.ends_with(arrow_dtype_suffix);
    const bool numbers = has_nullable_dtype(column);
    const auto numpy =
        column.is_integer() ? column.describe() : fmt::format("float{}", 8 * column.width);
    entry["numpy_type"] = dtype;
    if (is_nullable_dtype(dtype) && numbers) {
        entry["numpy_type"] = nullable_dtype_of(column, arrow_backed);
    } else if (dtype != "object" && (numbers || column.layout == ArrayLayout::dictionary)) {
        // A categorical has the dtype of its codes.
        entry["numpy_type"] =
            numbers ? numpy
                    : fmt::format("{}int{}", column.is_signed() ? "" : "u", 8 * column.width);
    } else if (arrow_backed && !dtype.starts_with("string")) {
        entry["numpy_type"] = nullable_dtype_of(column, true);
    }
    if (column.layout == ArrayLayout::dictionary && dtype != "object") return;

    entry["pandas_type"] = numbers ? numpy : column.kind == ValueKind::text ? "unicode" : "object";
    entry["metadata"] = nullptr;
    if (column.kind != ValueKind::decimal) return;
    const auto parameters = parameters_of(column.format);
    entry["pandas_type"] = "decimal";
    entry["metadata"] = {{"precision", parameters[0]}, {"scale", parameters[1]}};
}

std::optional<Json> merge_entries(const Type& column, const ColumnDtype& first,
                                  const ColumnDtype& second) {
    const bool second_wins = second.precedence() > first.precedence();
    const auto& winner = second_wins ? second : first;
    if (winner.entry == nullptr) return std::nullopt;
    auto entry = *winner.entry;
    if (winner.is_changed)
        update_entry(entry, column, winner.is_relevant ? winner.dtype : "object");
    if (!(second_wins ? first : second).has_rows) return entry;

    const auto dtype = text_member(entry, "numpy_type");
    const bool integers = column.is_integer() && column.width <= 8;
    if (is_nullable_dtype(dtype)) {
        // A dtype from before a cast may be too narrow for the other schema's values.
        if (first.dtype != second.dtype && has_nullable_dtype(column))
            entry["numpy_type"] = nullable_dtype_of(column, dtype.ends_with(arrow_dtype_suffix));
    } else if (integers && first.may_have_nulls() != second.may_have_nulls()) {
        // pandas makes floats of NumPy integers that meet a null.
        entry["numpy_type"] = nullable_dtype_of(column, false);
    }
    return entry;
}

}  // namespace

bool has_pandas_metadata(const Type& schema) {
    return schema.find_metadata(pandas_key).has_value();
}

PandasImport import_pandas(Type& schema, const std::function<bool(std::uint64_t)>& is_current) {
    PandasImport result;
    auto metadata = PandasMetadata::of(schema);
    auto columns = std::exchange(schema.children, {});
    for (std::size_t number = 0; number < columns.size(); ++number) {
        if (metadata && metadata->is_unnamed_level(columns[number])) continue;
        result.columns.push_back(number);
        schema.children.push_back(std::move(columns[number]));
    }
    PandasMetadata::erase_from(schema);
    if (metadata) {
        for (const auto& column : schema.children) {
            const auto* entry = metadata->entry_of(column);
            if (entry && !is_readable_as(column, text_member(*entry, "numpy_type")))
                metadata->entries[column.name]["numpy_type"] = "object";
        }
        for (const auto& level : std::exchange(metadata->levels, {})) {
            if (has_column(schema, level)) {
                metadata->levels.push_back(level);
            } else if (const auto range = named_range(level);
                       range && !result.range && is_current(range->length)) {
                result.range = range;
                add_range_column(schema, *metadata, member_of(level, "name"));
            }
        }
        metadata->write_to(schema);
    }
    schema.settle();
    return result;
}

bool is_empty_index(const Type& schema) {
    if (schema.may_have_rows) return false;
    const auto metadata = PandasMetadata::of(schema);
    return metadata && std::ranges::all_of(schema.children, [&](const Type& column) {
               return metadata->is_level(column);
           });
}

Type with_index_of(const Type& schema, const Type& other) {
    auto result = schema;
    if (auto ours = PandasMetadata::of(schema)) {
        std::erase_if(result.children, [&](const Type& column) { return ours->is_level(column); });
        ours->levels.clear();
        ours->write_to(result);
    }
    const auto theirs = PandasMetadata::of(other);
    for (std::ptrdiff_t number = 0; const auto& column : other.children) {
        if (theirs && theirs->is_level(column) && number <= std::ssize(result.children))
            result.children.insert(result.children.begin() + number, column);
        ++number;
    }
    result.settle();
    return result;
}

void merge_pandas(Type& merged, const Type& first, const Type& second,
                  std::span<const std::size_t> matches) {
    const auto unchanged = [&](const Type& schema) {
        const auto state = [](const Type& column) {
            return std::tie(column.format, column.may_have_values);
        };
        return std::ranges::equal(merged.children, schema.children, {}, state, state);
    };
    if (first.find_metadata(pandas_key) == second.find_metadata(pandas_key) && unchanged(first) &&
        unchanged(second)) {
        return;
    }
    const auto ours = PandasMetadata::of(first);
    const auto theirs = PandasMetadata::of(second);
    if (!ours && !theirs) return;

    // The column labels and `attrs` are those of the first frame that has rows.
    const bool second_leads = !ours || (theirs && second.may_have_rows && !first.may_have_rows);
    auto metadata = second_leads ? *theirs : *ours;
    // If frames with rows disagree on the index, its levels are plain columns.
    if (ours && theirs && first.may_have_rows && second.may_have_rows &&
        ours->levels != theirs->levels) {
        metadata.levels.clear();
        metadata.document["column_indexes"] = Json::array();
    }
    metadata.entries.clear();
    for (std::size_t number = 0; number < merged.children.size(); ++number) {
        const auto& column = merged.children[number];
        auto entry = merge_entries(
            column, {first, number, ours ? ours->entry_of(column) : nullptr, column},
            {second, matches[number], theirs ? theirs->entry_of(column) : nullptr, column});
        if (entry) metadata.entries[column.name] = std::move(*entry);
    }
    metadata.write_to(merged);
}

}  // namespace faro::arrow
