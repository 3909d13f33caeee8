#include "lib/arrow/type.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <numeric>

namespace faro::arrow {
namespace {

/// Every walk over a type recurses.
constexpr int deepest = 64;

struct Format {
    /// If it ends in a colon, parameters follow.
    std::string_view code;
    std::string_view name;
    ArrayLayout layout;
    std::size_t width = 0;
    ValueKind kind = ValueKind::other;
};

constexpr auto formats = std::to_array<Format>({
    {"n", "null", ArrayLayout::null},
    {"b", "bool", ArrayLayout::boolean},
    {"c", "int8", ArrayLayout::fixed, 1, ValueKind::integer},
    {"C", "uint8", ArrayLayout::fixed, 1, ValueKind::integer},
    {"s", "int16", ArrayLayout::fixed, 2, ValueKind::integer},
    {"S", "uint16", ArrayLayout::fixed, 2, ValueKind::integer},
    {"i", "int32", ArrayLayout::fixed, 4, ValueKind::integer},
    {"I", "uint32", ArrayLayout::fixed, 4, ValueKind::integer},
    {"l", "int64", ArrayLayout::fixed, 8, ValueKind::integer},
    {"L", "uint64", ArrayLayout::fixed, 8, ValueKind::integer},
    {"_pli128", "int128", ArrayLayout::fixed, 16, ValueKind::integer},
    {"_plu128", "uint128", ArrayLayout::fixed, 16, ValueKind::integer},
    {"e", "halffloat", ArrayLayout::fixed, 2, ValueKind::real},
    {"f", "float", ArrayLayout::fixed, 4, ValueKind::real},
    {"g", "double", ArrayLayout::fixed, 8, ValueKind::real},
    {"d:", "decimal", ArrayLayout::fixed, 0, ValueKind::decimal},
    {"w:", "fixed_size_binary", ArrayLayout::fixed, 0, ValueKind::bytes},
    {"tdD", "date32[day]", ArrayLayout::fixed, 4},
    {"tdm", "date64[ms]", ArrayLayout::fixed, 8},
    {"tts", "time32[s]", ArrayLayout::fixed, 4},
    {"ttm", "time32[ms]", ArrayLayout::fixed, 4},
    {"ttu", "time64[us]", ArrayLayout::fixed, 8},
    {"ttn", "time64[ns]", ArrayLayout::fixed, 8},
    {"tss:", "timestamp[s]", ArrayLayout::fixed, 8},
    {"tsm:", "timestamp[ms]", ArrayLayout::fixed, 8},
    {"tsu:", "timestamp[us]", ArrayLayout::fixed, 8},
    {"tsn:", "timestamp[ns]", ArrayLayout::fixed, 8},
    {"tDs", "duration[s]", ArrayLayout::fixed, 8},
    {"tDm", "duration[ms]", ArrayLayout::fixed, 8},
    {"tDu", "duration[us]", ArrayLayout::fixed, 8},
    {"tDn", "duration[ns]", ArrayLayout::fixed, 8},
    {"tiM", "month_interval", ArrayLayout::fixed, 4},
    {"tiD", "day_time_interval", ArrayLayout::fixed, 8},
    {"tin", "month_day_nano_interval", ArrayLayout::fixed, 16},
    {"z", "binary", ArrayLayout::binary, 4, ValueKind::bytes},
    {"Z", "large_binary", ArrayLayout::binary, 8, ValueKind::bytes},
    {"u", "string", ArrayLayout::binary, 4, ValueKind::text},
    {"U", "large_string", ArrayLayout::binary, 8, ValueKind::text},
    {"vz", "binary_view", ArrayLayout::view, 16, ValueKind::bytes},
    {"vu", "string_view", ArrayLayout::view, 16, ValueKind::text},
    {"+l", "list", ArrayLayout::list, 4, ValueKind::list},
    {"+L", "large_list", ArrayLayout::list, 8, ValueKind::list},
    {"+m", "map", ArrayLayout::list, 4},
    {"+vl", "list_view", ArrayLayout::list_view, 4, ValueKind::list},
    {"+vL", "large_list_view", ArrayLayout::list_view, 8, ValueKind::list},
    {"+w:", "fixed_size_list", ArrayLayout::fixed_list, 0, ValueKind::list},
    {"+s", "struct", ArrayLayout::structure},
    {"+us:", "sparse_union", ArrayLayout::sparse_union},
    {"+ud:", "dense_union", ArrayLayout::dense_union},
    {"+r", "run_end_encoded", ArrayLayout::run_end},
});

const Format& format_of(const Type& type) {
    for (const auto& format : formats) {
        if (format.code.ends_with(':') ? type.format.starts_with(format.code)
                                       : type.format == format.code) {
            return format;
        }
    }
    fail(ErrorCode::unsupported,
         R"(field "{}" has the Arrow format "{}", which faro does not know)", type.name,
         type.format);
}

void require(bool sound, const Type& type) {
    if (sound) return;
    fail(ErrorCode::invalid_argument,
         R"(field "{}", of format "{}" with {} children, is no valid Arrow type)", type.name,
         type.format, type.children.size());
}

void limit_depth(int depth) {
    if (depth > deepest) fail(ErrorCode::unsupported, "a type is nested over {} deep", deepest);
}

void read_parameters(Type& type) {
    const auto numbers = parameters_of(type.format);
    if (type.format.starts_with("d:")) {
        require(numbers.size() == 2 || numbers.size() == 3, type);
        const auto bits = numbers.size() == 3 ? numbers[2] : 128;
        require(bits == 32 || bits == 64 || bits == 128 || bits == 256, type);
        require(std::in_range<int>(numbers[0]) && std::in_range<int>(numbers[1]), type);
        type.width = bits / 8;
        // One spelling, since formats are compared.
        if (bits == 128) type.format = fmt::format("d:{},{}", numbers[0], numbers[1]);
    } else if (type.format.starts_with("+u")) {
        require(numbers.size() == type.children.size(), type);
        type.child_of_code.assign(256, UINT8_MAX);
        for (std::size_t child = 0; child < numbers.size(); ++child) {
            const auto code = numbers[child];
            require(code >= 0 && code <= INT8_MAX && type.child_of_code[code] == UINT8_MAX, type);
            type.child_of_code[code] = static_cast<std::uint8_t>(child);
        }
    } else {
        require(numbers.size() == 1 && numbers[0] >= 0 && numbers[0] <= INT32_MAX, type);
        type.width = numbers[0];
    }
}

bool children_suit(const Type& type) {
    const auto& children = type.children;
    switch (type.layout) {
        case ArrayLayout::structure:
        case ArrayLayout::sparse_union:
        case ArrayLayout::dense_union: return true;
        case ArrayLayout::list:
        case ArrayLayout::list_view:
        case ArrayLayout::fixed_list:
        case ArrayLayout::dictionary: return children.size() == 1;
        case ArrayLayout::run_end:
            return children.size() == 2 && children[0].is_integer() && children[0].width <= 8;
        default: return children.empty();
    }
}

Type import_tree(const ArrowSchema* schema, int origin, int depth) {
    limit_depth(depth);
    if (schema == nullptr || schema->format == nullptr || schema->n_children < 0 ||
        (schema->n_children > 0 && schema->children == nullptr)) {
        fail(ErrorCode::invalid_argument, "its ArrowSchema is incomplete");
    }
    Type type;
    type.format = schema->format;
    type.name = schema->name ? schema->name : "";
    type.flags = schema->flags;
    type.origin = origin;
    if (const char* next = schema->metadata) {
        const auto number = [&] {
            std::int32_t value = 0;
            std::memcpy(&value, std::exchange(next, next + sizeof value), sizeof value);
            require(value >= 0, type);
            return static_cast<std::size_t>(value);
        };
        const auto text = [&] {
            const auto length = number();
            return std::string(std::exchange(next, next + length), length);
        };
        for (auto pairs = number(); pairs > 0; --pairs) {
            auto key = text();
            type.metadata.emplace_back(std::move(key), text());
        }
    }
    for (std::int64_t child = 0; child < schema->n_children; ++child) {
        type.children.push_back(import_tree(schema->children[child], origin, depth + 1));
    }
    if (schema->dictionary) {
        require(type.children.empty() && format_of(type).kind == ValueKind::integer, type);
        type.children.push_back(import_tree(schema->dictionary, origin, depth + 1));
    }
    return type;
}

Type get_tree(Reader& reader, int depth) {
    limit_depth(depth);
    Type type;
    type.format = reader.get_text();
    type.name = reader.get_text();
    type.flags = reader.get<std::int64_t>();
    type.origin = reader.get<int>();
    type.may_have_values = reader.get<std::uint8_t>() != 0;
    type.may_have_rows = reader.get<std::uint8_t>() != 0;
    for (auto pairs = reader.get<std::uint64_t>(); pairs > 0; --pairs) {
        auto key = reader.get_text();
        type.metadata.emplace_back(std::move(key), reader.get_text());
    }
    for (auto children = reader.get<std::uint64_t>(); children > 0; --children) {
        type.children.push_back(get_tree(reader, depth + 1));
    }
    return type;
}

bool same_names(const Type& one, const Type& other) {
    return std::ranges::equal(one.children, other.children, {}, &Type::name, &Type::name);
}

std::vector<std::size_t> child_numbers(const Type& type) {
    std::vector<std::size_t> numbers(type.children.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

void put_storage(Writer& writer, const Type& type) {
    const auto [extension, parameters] = type.extension();
    writer.put_text(type.format).put_text(type.name).put_text(extension).put_text(parameters);
    writer.put<std::uint8_t>(type.is_ordered() ? 1 : 0).put<std::uint64_t>(type.children.size());
    for (const auto& child : type.children) put_storage(writer, child);
}

/// What one exported node points to. Each has its own, since a consumer may move a child out.
struct ExportedType {
    explicit ExportedType(const Type& type)
        : format(type.format), name(type.name), children(type.children.size()) {
        metadata.put(static_cast<std::int32_t>(type.metadata.size()));
        for (const auto& [key, value] : type.metadata) {
            for (const auto* text : {&key, &value}) {
                metadata.put(static_cast<std::int32_t>(text->size())).put_bytes(as_bytes(*text));
            }
        }
        for (std::size_t child = 0; child < children.size(); ++child) {
            export_type(type.children[child], &children[child]);
            pointers.push_back(&children[child]);
        }
    }

    std::string format;
    std::string name;
    Writer metadata;
    std::vector<Owned<ArrowSchema>> children;
    std::vector<ArrowSchema*> pointers;
};

}  // namespace

void Type::settle() {
    nodes = 1;
    for (auto& child : children) {
        child.settle();
        child.at = nodes;
        nodes += child.nodes;
    }
    const auto& known = format_of(*this);
    layout = known.layout;
    width = known.width;
    kind = known.kind;
    if (known.code.ends_with(':') && width == 0) read_parameters(*this);
    if (is_integer() && width <= 8 && !children.empty()) {
        layout = ArrayLayout::dictionary;
        kind = ValueKind::other;
    }
    require(children_suit(*this), *this);
}

bool Type::is_signed() const noexcept {
    return format == "_pli128" || (format[0] >= 'a' && format[0] <= 'z');
}

std::optional<std::string_view> Type::find_metadata(std::string_view key) const {
    for (const auto& pair : metadata) {
        if (pair.first == key) return pair.second;
    }
    return std::nullopt;
}

std::pair<std::string_view, std::string_view> Type::extension() const {
    return {find_metadata("ARROW:extension:name").value_or(""),
            find_metadata("ARROW:extension:metadata").value_or("")};
}

std::string Type::describe() const {
    const auto& known = format_of(*this);
    std::string text(known.name);
    const auto parameters = format.substr(known.code.size());
    if (layout == ArrayLayout::dictionary) {
        text = fmt::format("dictionary<values={}, indices={}{}>", children[0].describe(), text,
                           is_ordered() ? ", ordered" : "");
    } else if (!children.empty()) {
        std::string inner;
        for (const auto& child : children) {
            inner +=
                fmt::format("{}{}: {}", inner.empty() ? "" : ", ", child.name, child.describe());
        }
        text += fmt::format("<{}>", inner);
    }
    if (format.starts_with("d:")) {
        const auto numbers = parameters_of(format);
        text += fmt::format("{}({}, {})", 8 * width, numbers[0], numbers[1]);
    } else if (format.starts_with("ts") && !parameters.empty()) {
        text.insert(text.size() - 1, ", tz=" + parameters);
    } else if (!parameters.empty()) {
        text += fmt::format("[{}]", parameters);
    }
    const auto extended = extension().first;
    return extended.empty() ? text : fmt::format("extension<{}, {}>", extended, text);
}

std::string Type::list_children() const {
    std::string text;
    for (const auto& child : children) {
        text +=
            fmt::format(R"({}"{}" ({}))", text.empty() ? "" : ", ", child.name, child.describe());
    }
    return text;
}

std::vector<std::int64_t> parameters_of(std::string_view format) {
    std::vector<std::int64_t> numbers;
    const char* end = format.data() + format.size();
    for (const char* next = format.data() + format.find(':'); end - next > 1;) {
        const auto [after, error] = std::from_chars(next + 1, end, numbers.emplace_back());
        if (error != std::errc() || (after != end && *after != ',')) {
            fail(ErrorCode::invalid_argument, R"("{}" is no valid Arrow format)", format);
        }
        next = after;
    }
    return numbers;
}

Type import_type(const ArrowSchema& schema, int origin) {
    auto type = import_tree(&schema, origin, 0);
    type.settle();
    return type;
}

void export_type(const Type& type, ArrowSchema* out) {
    auto kept = std::make_unique<ExportedType>(type);
    const bool dictionary = type.layout == ArrayLayout::dictionary;
    const auto release = [](ArrowSchema* self) {
        delete static_cast<ExportedType*>(self->private_data);
        self->release = nullptr;
    };
    *out = {.format = kept->format.c_str(),
            .name = kept->name.c_str(),
            .metadata = type.metadata.empty() ? nullptr : kept->metadata.blob().data(),
            .flags = type.flags,
            .n_children = dictionary ? 0 : std::ssize(kept->pointers),
            .children = dictionary ? nullptr : kept->pointers.data(),
            .dictionary = dictionary ? kept->pointers[0] : nullptr,
            .release = release,
            .private_data = kept.release()};
}

std::optional<std::vector<std::size_t>> match_children(const Type& ours, const Type& theirs) {
    if (ours.children.size() != theirs.children.size()) return std::nullopt;
    auto matches = child_numbers(ours);
    if (same_names(ours, theirs)) return matches;

    const auto by_name = [&](const Type& parent) {
        auto order = matches;
        std::ranges::stable_sort(order, {}, [&](std::size_t child) -> std::string_view {
            return parent.children[child].name;
        });
        return order;
    };
    const auto our_order = by_name(ours);
    const auto their_order = by_name(theirs);
    for (std::size_t place = 0; place < matches.size(); ++place) {
        if (ours.children[our_order[place]].name != theirs.children[their_order[place]].name)
            return std::nullopt;
        matches[our_order[place]] = their_order[place];
    }
    return matches;
}

std::optional<std::vector<std::size_t>> pair_children(const Type& ours, const Type& theirs,
                                                      bool by_position) {
    if (ours.layout == ArrayLayout::structure && !by_position) return match_children(ours, theirs);
    if (ours.children.size() != theirs.children.size() ||
        (ours.layout == ArrayLayout::run_end &&
         ours.children[0].format != theirs.children[0].format) ||
        (!ours.child_of_code.empty() && !same_names(ours, theirs))) {
        return std::nullopt;
    }
    return child_numbers(ours);
}

std::string storage_key(const Type& type) {
    Writer writer;
    put_storage(writer, type);
    return writer.blob();
}

void put_type(Writer& writer, const Type& type) {
    writer.put_text(type.format).put_text(type.name).put(type.flags).put(type.origin);
    writer.put<std::uint8_t>(type.may_have_values ? 1 : 0);
    writer.put<std::uint8_t>(type.may_have_rows ? 1 : 0);
    writer.put<std::uint64_t>(type.metadata.size());
    for (const auto& [key, value] : type.metadata) writer.put_text(key).put_text(value);
    writer.put<std::uint64_t>(type.children.size());
    for (const auto& child : type.children) put_type(writer, child);
}

Type get_type(Reader& reader) {
    auto type = get_tree(reader, 0);
    type.settle();
    return type;
}

}  // namespace faro::arrow
