// The Communicator's calls that take a Stream.
#include "collectives/state.hpp"

namespace faro {

void Communicator::run(const detail::Arguments& /*arguments*/, Stream stream) {
    synchronize(stream);
}

std::shared_ptr<void> Communicator::receive_bytes(const detail::Arguments& /*arguments*/,
                                                  std::vector<std::size_t>& /*counts*/,
                                                  Stream stream) {
    synchronize(stream);
    return nullptr;
}

void Communicator::synchronize(Stream /*stream*/) {
    fail(ErrorCode::unsupported, "this build of faro has no CUDA module");
}

}  // namespace faro
