#include "lib/base/wire.hpp"

namespace faro {

void put_error(Writer& writer, const Error& error) {
    constexpr std::size_t longest_text = 4096;
    writer.put(error.code()).put(error.peer().value_or(-1));
    writer.put_text(std::string_view(error.what()).substr(0, longest_text));
}

Error get_error(Reader& reader) {
    const auto code = reader.get<int>();
    const auto peer = reader.get<int>();
    const bool known = code >= 0 && code <= static_cast<int>(ErrorCode::system);
    return {known ? static_cast<ErrorCode>(code) : ErrorCode::system, reader.get_text(),
            peer < 0 ? std::nullopt : std::optional(peer)};
}

}  // namespace faro
