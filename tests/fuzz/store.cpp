// The store's parser finds the same frames however the stream is cut, and invents no bytes.
#include "bootstrap/store_wire.hpp"
#include "tests/fuzz/input.hpp"

#include <tuple>

namespace faro::fuzz {
namespace {

/// The frames before the first malformed one, encoded again.
std::string reframe(Input input, std::size_t slice) {
    StoreParser parser;
    Writer frames;
    try {
        while (!input.empty()) {
            parser.feed(input.take(slice));
            while (const auto frame = parser.next()) {
                put_frame(frames, frame->kind, as_bytes(frame->body));
                Reader reader(frame->body);
                if (frame->kind == StoreFrame::Kind::failure) std::ignore = get_error(reader);
            }
        }
    } catch (const Error& error) {
        require(error.code() == ErrorCode::mismatch);
    }
    return frames.blob();
}

}  // namespace
}  // namespace faro::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace faro::fuzz;
    Input input(data, size);
    const auto slice = 1 + input.choice();
    const auto frames = reframe(input, slice);
    require(frames == reframe(input, size));
    require(frames == faro::as_text(input.take(frames.size())));
    return 0;
}
