#include "bootstrap/callback.hpp"

#include "lib/base/error.hpp"

#include <utility>

namespace faro {
namespace {

class CallbackBootstrap final : public Bootstrap {
public:
    CallbackBootstrap(int rank, int size, AllgatherCallback callback)
        : Bootstrap(rank, size), callback_(std::move(callback)) {}

    std::vector<std::string> allgather(const std::string& mine) override {
        auto blobs = callback_(mine);
        if (std::cmp_not_equal(blobs.size(), size())) {
            fail(ErrorCode::invalid_argument,
                 "the allgather callback returned {} blobs, but size is {}; it must return one "
                 "for each rank",
                 blobs.size(), size());
        }
        if (blobs[rank()] != mine) {
            fail(ErrorCode::invalid_argument,
                 "the allgather callback did not return rank {0}'s own blob at index {0}; it must "
                 "keep rank order and every byte, zeros included",
                 rank());
        }
        return blobs;
    }

private:
    AllgatherCallback callback_;
};

}  // namespace

std::unique_ptr<Bootstrap> bootstrap_from_callback(int rank, int size, AllgatherCallback callback) {
    if (size < 1) fail(ErrorCode::invalid_argument, "size is {}, but must be at least 1", size);
    if (rank < 0 || rank >= size) {
        fail(ErrorCode::invalid_argument, "rank is {}, but must be from 0 to {} when size is {}",
             rank, size - 1, size);
    }
    if (!callback) fail(ErrorCode::invalid_argument, "the allgather callback is empty");
    return std::make_unique<CallbackBootstrap>(rank, size, std::move(callback));
}

}  // namespace faro
