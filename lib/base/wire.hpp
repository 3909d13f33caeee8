// Encoding values for a peer, and decoding them with every length checked.
#pragma once

#include "lib/base/error.hpp"

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace faro {

/// Must change with the format of any message or shared memory that ranks exchange.
inline constexpr std::uint32_t wire_version = 4;

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// A type with no padding, so that sending it leaks nothing.
template <class T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T>;

template <Plain T>
[[nodiscard]] ByteView bytes_of(const T& value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

[[nodiscard]] inline ByteView as_bytes(std::string_view text) noexcept {
    return std::as_bytes(std::span(text));
}

[[nodiscard]] inline std::string_view as_text(ByteView bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Writer {
public:
    template <Plain T>
    Writer& put(const T& value) {
        return put_bytes(bytes_of(value));
    }
    Writer& put_bytes(ByteView bytes) {
        if (!bytes.empty()) buffer_.append(as_text(bytes));
        return *this;
    }
    Writer& put_text(std::string_view text) {
        return put<std::uint64_t>(text.size()).put_bytes(as_bytes(text));
    }
    template <Plain T>
    Writer& put_list(const std::vector<T>& values) {
        return put<std::uint64_t>(values.size()).put_bytes(std::as_bytes(std::span(values)));
    }

    /// Overwrites a value that was put at `offset`.
    template <Plain T>
    void patch(std::size_t offset, const T& value) noexcept {
        std::memcpy(&buffer_[offset], &value, sizeof value);
    }

    /// Starts again, keeping the memory.
    void clear() noexcept { buffer_.clear(); }

    [[nodiscard]] std::size_t size() const noexcept { return buffer_.size(); }
    [[nodiscard]] ByteView bytes() const noexcept { return as_bytes(buffer_); }
    [[nodiscard]] const std::string& blob() const noexcept { return buffer_; }

private:
    std::string buffer_;
};

/// A decoder of Writer's output. It throws `mismatch` rather than read past the end.
class Reader {
public:
    explicit Reader(ByteView bytes) noexcept : rest_(bytes) {}
    explicit Reader(std::string_view blob) noexcept : rest_(as_bytes(blob)) {}

    template <Plain T>
    [[nodiscard]] T get() {
        T value;
        std::memcpy(&value, get_bytes(sizeof value).data(), sizeof value);
        return value;
    }
    [[nodiscard]] ByteView get_bytes(std::size_t count) {
        require(count, 1);
        const auto bytes = rest_.first(count);
        rest_ = rest_.subspan(count);
        return bytes;
    }
    [[nodiscard]] std::string get_text() {
        return std::string(as_text(get_bytes(get<std::uint64_t>())));
    }
    template <Plain T>
    [[nodiscard]] std::vector<T> get_list() {
        const auto count = get<std::uint64_t>();
        require(count, sizeof(T));
        std::vector<T> values(count);
        for (auto& value : values) value = get<T>();
        return values;
    }

    [[nodiscard]] ByteView rest() const noexcept { return rest_; }
    [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }

private:
    void require(std::size_t count, std::size_t each) const {
        if (count > rest_.size() / each) {
            fail(ErrorCode::mismatch,
                 "a peer's message is malformed: {} items of {} bytes in its last {} bytes", count,
                 each, rest_.size());
        }
    }

    ByteView rest_;
};

/// An Error with its code, peer and text.
void put_error(Writer& writer, const Error& error);
[[nodiscard]] Error get_error(Reader& reader);

}  // namespace faro
