#include "lib/arrow/piece.hpp"

#include <algorithm>

namespace faro::arrow {
namespace {

constexpr std::array writers{&Output::validity, &Output::first, &Output::second};

/// The bytes in each of `writers`.
std::array<std::uint64_t, 3> buffer_bytes(const Type& type, const Extent& extent) noexcept {
    const auto rows = extent.rows;
    const auto bits = (rows + 7) / 8;
    const auto validity = extent.nullable ? bits : 0;
    switch (type.layout) {
        case ArrayLayout::boolean: return {validity, bits, 0};
        case ArrayLayout::fixed: return {validity, rows * type.width, 0};
        case ArrayLayout::binary: return {validity, (rows + 1) * type.width, extent.detail};
        case ArrayLayout::view: return {validity, rows * type.width, extent.detail};
        case ArrayLayout::list: return {validity, (rows + 1) * type.width, 0};
        case ArrayLayout::list_view: return {validity, rows * type.width, rows * type.width};
        case ArrayLayout::sparse_union: return {0, rows, 0};
        case ArrayLayout::dense_union: return {0, rows, rows * sizeof(std::int32_t)};
        case ArrayLayout::dictionary: return {validity, rows * extent.index_width, 0};
        default: return {validity, 0, 0};
    }
}

bool is_shared(const Type& type, const Extent& extent) noexcept {
    return type.layout == ArrayLayout::dictionary && extent.detail != 0;
}

/// Visits the nodes that the piece holds, in its order.
template <class Out, class Visit>
void walk(const Type& type, Out* out, const Visit& visit) {
    const bool shared = is_shared(type, out->extent);
    visit(type, out);
    if (shared) return;
    for (const auto& child : type.children) walk(child, out + child.at, visit);
}

bool has_detail(const Type& type) noexcept {
    return type.layout == ArrayLayout::binary || type.layout == ArrayLayout::view ||
           type.layout == ArrayLayout::dictionary;
}

/// Gives `put` each byte of an Extent as a packed piece holds it: one or two LEB128 numbers.
template <class Put>
void pack(const Type& type, const Extent& extent, Put put) {
    const auto put_number = [&](std::uint64_t number) {
        for (; number >= 128; number /= 128) put(static_cast<std::byte>(number | 128));
        put(static_cast<std::byte>(number));
    };
    put_number(2 * extent.rows + (extent.nullable ? 1 : 0));
    if (!has_detail(type)) return;
    put_number(type.layout == ArrayLayout::dictionary ? 16 * extent.detail + extent.index_width
                                                      : extent.detail);
}

/// Resets the counts, but keeps the choices that the first pass made, such as `nullable`.
void rewind(const Type& type, Extent& extent) noexcept {
    extent.rows = 0;
    if (type.layout != ArrayLayout::dictionary) extent.detail = 0;
}

void put_first_offset(const Type& type, BufferWriter& first) {
    if (first && (type.layout == ArrayLayout::binary || type.layout == ArrayLayout::list)) {
        std::memset(first.claim(type.width), 0, type.width);
    }
}

/// Places one node of an aligned piece, and returns its end.
template <class Put>
std::byte* place_node(const Type& node, Output& out, std::byte* memory, const Put& put) {
    put(memory, NodeHeader::of(out.extent));
    memory += sizeof(NodeHeader);
    const auto sizes = buffer_bytes(node, out.extent);
    for (std::size_t buffer = 0; buffer < writers.size(); ++buffer) {
        const auto bytes = sizes[buffer];
        out.*writers[buffer] = {bytes > 0 ? memory : nullptr};
        memory += padded(bytes);
        static_assert(sizeof(NodeHeader) == piece_alignment);
        if (bytes != padded(bytes)) put(memory - piece_alignment, NodeHeader{});
    }
    return memory;
}

class Parser {
public:
    Parser(ByteView piece, const FindDictionary& find) noexcept : rest_(piece), find_(find) {}

    Parsed parse_all(const Type& type, View* view) {
        const auto header = load<NodeHeader>(take(type, sizeof(NodeHeader)));
        packed_ = header.has(NodeHeader::packed);
        if (packed_) {
            parse_packed_table(type, header.extent().rows, view);
        } else {
            parse_node(type, header.extent(), view);
        }
        if (rest_.size() >= (packed_ ? piece_alignment : 1)) throw Malformed(type);
        return parsed_;
    }

private:
    const std::byte* take(const Type& type, std::uint64_t bytes) {
        if (!packed_) bytes = padded(bytes);
        if (bytes > rest_.size()) throw Malformed(type);
        return std::exchange(rest_, rest_.subspan(bytes)).data();
    }

    std::uint64_t take_number(const Type& type) {
        std::uint64_t number = 0;
        for (unsigned shift = 0; shift < 64; shift += 7) {
            const auto byte = std::to_integer<std::uint64_t>(*take(type, 1));
            number |= byte % 128 << shift;
            if (byte < 128) return number;
        }
        throw Malformed(type);
    }

    Extent take_extent(const Type& type) {
        if (!packed_) return load<NodeHeader>(take(type, sizeof(NodeHeader))).extent();
        const auto first = take_number(type);
        const auto second = has_detail(type) ? take_number(type) : 0;
        const bool nullable = first % 2 == 1;
        if (type.layout != ArrayLayout::dictionary) return {first / 2, second, 0, nullable};
        return {first / 2, second / 16, static_cast<std::uint8_t>(second % 16), nullable};
    }

    void parse_packed_table(const Type& type, std::uint64_t rows, View* view) {
        if (type.layout != ArrayLayout::structure) throw Malformed(type);
        parsed_.final = false;
        *view = {};
        view->length = rows;
        const auto* const nullable = take(type, (type.children.size() + 7) / 8);
        for (std::size_t number = 0; const auto& column : type.children) {
            const Extent flat{.rows = rows, .nullable = load_bit(nullable, number++)};
            parse_node(column, is_flat(column) ? flat : take_extent(column), view + column.at);
        }
        view->check(type);
    }

    void parse_node(const Type& type, const Extent& extent, View* view) {
        *view = {};
        view->length = extent.rows;
        view->trimmed = true;
        view->absent = type.layout == ArrayLayout::null;
        // So that no size below overflows.
        if (std::bit_width(extent.rows) + std::bit_width(type.width | 63) > 62 ||
            (extent.nullable && !has_validity(type.layout))) {
            throw Malformed(type);
        }

        const auto sizes = buffer_bytes(type, extent);
        const auto* validity = take(type, sizes[0]);
        if (extent.nullable) view->validity = validity;
        view->first = take(type, sizes[1]);
        view->second = take(type, sizes[2]);
        view->string_bytes = extent.detail;
        parsed_.bytes += sizes[0] + sizes[1] + sizes[2];

        if (type.layout == ArrayLayout::dictionary) parse_dictionary(type, extent, *view);
        if (is_shared(type, extent)) return;
        for (const auto& child : type.children)
            parse_node(child, take_extent(child), view + child.at);
        view->check(type);
    }

    void parse_dictionary(const Type& type, const Extent& extent, View& view) {
        view.index_width = extent.index_width;
        view.dictionary = extent.detail;
        view.values = view.dictionary != 0 ? find_(type.children[0], view.dictionary) : &view + 1;
        if (extent.rows == 0) return;
        if (!std::has_single_bit(view.index_width) || view.index_width > 8) throw Malformed(type);
        parsed_.final &= view.dictionary != 0 && view.index_width == type.width;
    }

    ByteView rest_;
    const FindDictionary& find_;
    bool packed_ = false;
    Parsed parsed_;
};

}  // namespace

std::byte* ChunkedSink::make_room(std::byte* at, std::size_t bytes) {
    if (static_cast<std::size_t>(at - start()) + bytes <= capacity) return at;
    if (at != start()) emit_({start(), at});
    return start();
}

std::byte* ChunkedSink::put(std::byte* at, ByteView bytes) {
    at = make_room(at, bytes.size());
    if (bytes.size() <= capacity) return std::copy(bytes.begin(), bytes.end(), at);
    emit_(bytes);
    return at;
}

std::uint64_t piece_bytes(const Type& type, const Output* out) {
    ColumnBytes bytes;
    bytes.add(type, out);
    return bytes.aligned;
}

bool fits(const Type& type, const Output* out) {
    bool all = true;
    walk(type, out, [&](const Type& node, const Output* its) {
        const auto hold = [&](std::size_t width, std::uint64_t number, bool is_signed = true) {
            all &= std::cmp_less_equal(std::bit_width(number) + (is_signed ? 1 : 0), 8 * width);
        };
        switch (node.layout) {
            case ArrayLayout::binary: return hold(node.width, its->extent.detail);
            case ArrayLayout::list:
            case ArrayLayout::list_view: return hold(node.width, its[1].extent.rows);
            case ArrayLayout::dense_union:
                for (const auto& child : node.children) hold(4, its[child.at].extent.rows);
                return;
            case ArrayLayout::run_end: return hold(node.children[0].width, its->extent.rows);
            case ArrayLayout::dictionary:
                if (its[1].extent.rows == 0) return;
                return hold(its->extent.index_width, its[1].extent.rows - 1, node.is_signed());
            default: return;
        }
    });
    return all;
}

std::byte* lay_out(const Type& type, Output* out, std::byte* memory) {
    walk(type, out, [&](const Type& node, Output* its) {
        memory = place_node(node, *its, memory,
                            [](std::byte* at, NodeHeader words) { store(at, 0, words); });
        rewind(node, its->extent);
        put_first_offset(node, its->first);
    });
    return memory;
}

std::byte* lay_out_elsewhere(const Type& type, Output* out, std::byte* memory,
                             const std::function<void(std::byte*, NodeHeader)>& put) {
    walk(type, out,
         [&](const Type& node, Output* its) { memory = place_node(node, *its, memory, put); });
    return memory;
}

void ColumnBytes::add(const Type& column, const Output* out) {
    walk(column, out, [&](const Type& node, const Output* its) {
        aligned += sizeof(NodeHeader);
        if (!is_flat(column)) pack(node, its->extent, [&](std::byte) { ++packed; });
        for (const auto bytes : buffer_bytes(node, its->extent)) {
            aligned += padded(bytes);
            packed += bytes;
            buffers += bytes;
        }
    });
}

std::byte* lay_out_packed(const Type& column, Output* out, std::byte* memory) {
    walk(column, out, [&](const Type& node, Output* its) {
        if (!is_flat(column)) pack(node, its->extent, [&](std::byte byte) { *memory++ = byte; });
        const auto sizes = buffer_bytes(node, its->extent);
        for (std::size_t buffer = 0; buffer < writers.size(); ++buffer) {
            its->*writers[buffer] = {sizes[buffer] > 0 ? memory : nullptr};
            memory += sizes[buffer];
        }
        rewind(node, its->extent);
        put_first_offset(node, its->first);
    });
    return memory;
}

TableHeader::TableHeader(const Type& schema, const View* batch, std::uint64_t type_number)
    : type_number_(type_number), nullable_((schema.children.size() + 7) / 8) {
    for (std::size_t column = 0; column < schema.children.size(); ++column) {
        if (batch[schema.children[column].at].validity != nullptr)
            nullable_[column / 8] |= std::byte{1} << column % 8;
    }
}

std::byte* TableHeader::write(std::uint64_t rows, bool packed, std::byte* memory) const noexcept {
    store(memory, 0, NodeHeader::of({rows, type_number_}, packed ? NodeHeader::packed : 0));
    memory += node_header_bytes;
    return packed ? std::ranges::copy(nullable_, memory).out : memory;
}

void stream_piece(const Type& type, const Output* counted,
                  const std::function<void(Output*)>& append,
                  const std::function<void(ByteView)>& emit) {
    ChunkedSink sink(emit);
    auto* at = sink.start();
    std::vector<Output> blank(counted, counted + type.nodes);
    walk(type, blank.data(), [](const Type& node, Output* its) { rewind(node, its->extent); });

    walk(type, counted, [&](const Type& node, const Output* its) {
        at = sink.put(at, bytes_of(NodeHeader::of(its->extent)));
        const auto sizes = buffer_bytes(node, its->extent);
        for (std::size_t buffer = 0; buffer < writers.size(); ++buffer) {
            if (sizes[buffer] == 0) continue;
            auto out = blank;
            auto& writer = out[its - counted].*writers[buffer];
            writer = {at, &sink};
            put_first_offset(node, out[its - counted].first);
            append(out.data());
            constexpr std::array<std::byte, piece_alignment> zeros{};
            at = sink.put(writer.at, {zeros.data(), padded(sizes[buffer]) - sizes[buffer]});
        }
    });
    std::ignore = sink.make_room(at, ChunkedSink::capacity);
}

std::uint64_t peek_type_number(ByteView piece) noexcept {
    return piece.size() < node_header_bytes ? 0 : load<NodeHeader>(piece.data()).extent().detail;
}

Parsed parse(const Type& type, ByteView piece, const FindDictionary& find, View* view) {
    return Parser(piece, find).parse_all(type, view);
}

}  // namespace faro::arrow
