#include "collectives/table/planned/steps.hpp"

#include "collectives/communicator/state.hpp"

namespace faro::table {

std::vector<std::string> gather_blobs(const Producer& producer,
                                      const std::function<void(Writer&)>& write) {
    auto& group = producer.group();
    const int rank = producer.rank();
    // The last byte says whether the blob is an error.
    Writer mine;
    const auto put_failure = [&](ErrorCode code, const char* text) {
        mine.clear();
        put_error(mine, {code, fmt::format("rank {} cannot read its keys: {}", rank, text), rank});
        mine.put(std::uint8_t{1});
    };
    try {
        write(mine);
        mine.put(std::uint8_t{0});
    } catch (const Malformed& fault) {
        put_failure(ErrorCode::invalid_argument, fault.what());
    } catch (const Error& error) {
        put_failure(error.code(), error.what());
    } catch (...) {
        group.throw_failure("shuffle");
    }
    auto blobs = group.swap_blobs(mine.blob());
    for (auto& blob : blobs) {
        if (!blob.ends_with('\0')) {
            Reader reader(blob);
            throw producer.with_context(get_error(reader));
        }
        blob.pop_back();
    }
    return blobs;
}

void finish_step(TableShuffleState& state) {
    auto& channel = state.producer().group().channel();
    try {
        state.finish();
    } catch (const Error& error) {
        // A fault in the data comes before its rank's end, or after it on every rank.
        const auto code = error.code();
        const bool resources = code == ErrorCode::system || code == ErrorCode::out_of_resources;
        if (code == ErrorCode::timeout || (resources && error.peer() == channel.rank()))
            channel.fail(error);
        throw;
    } catch (...) {
        channel.fail(current_error());
        throw;
    }
}

}  // namespace faro::table
