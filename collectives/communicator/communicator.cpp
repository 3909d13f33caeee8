#include <faro/communicator.hpp>

#include "collectives/communicator/forked.hpp"
#include "collectives/communicator/state.hpp"
#include "lib/memory/budget.hpp"
#include "lib/memory/gpu_memory.hpp"

namespace faro {
namespace {

Duration duration_of(std::uint64_t milliseconds) {
    return std::chrono::milliseconds(std::min<std::uint64_t>(milliseconds, forever / 1ms));
}

}  // namespace

Communicator::Communicator(std::shared_ptr<CommunicatorState> state) noexcept
    : state_(std::move(state)) {}
Communicator::Communicator(Communicator&& other) noexcept = default;

Communicator& Communicator::operator=(Communicator&& other) noexcept {
    Communicator taken(std::move(other));
    state_.swap(taken.state_);
    return *this;
}

Communicator::~Communicator() {
    forget_if_forked(state_);
}

CommunicatorState& Communicator::state() const {
    if (!state_) fail(ErrorCode::invalid_argument, "this communicator has been moved from");
    if (state_->forked()) {
        fail(ErrorCode::invalid_argument,
             "a forked child cannot use its parent's communicator; make a new one after the fork");
    }
    return *state_;
}

int Communicator::rank() const {
    return state().channel().rank();
}

int Communicator::size() const {
    return state().channel().size();
}

void Communicator::run(const detail::Arguments& arguments) {
    state().run(arguments);
}

Request Communicator::start(const detail::Arguments& arguments) {
    return state().start(arguments);
}

Request Communicator::start(const detail::Arguments& arguments, std::shared_ptr<void>& memory) {
    return state().start(arguments, &memory);
}

std::shared_ptr<void> Communicator::receive_bytes(const detail::Arguments& arguments,
                                                  std::vector<std::size_t>& counts) {
    return state().run(arguments, &counts);
}

void Communicator::run(const detail::Arguments& arguments, Stream stream) {
    state().run_on_gpu(arguments, stream);
}

std::shared_ptr<void> Communicator::receive_bytes(const detail::Arguments& arguments,
                                                  std::vector<std::size_t>& counts, Stream stream) {
    return state().run_on_gpu(arguments, stream, &counts);
}

void Communicator::run(const detail::MessageArguments& arguments) {
    state().run(arguments);
}

Request Communicator::start(const detail::MessageArguments& arguments) {
    return state().start(arguments);
}

void Communicator::run(const detail::MessageArguments& arguments, Stream stream) {
    state().run_on_gpu(arguments, stream);
}

bool detail::Untyped::run(Communicator& comm, const Arguments& arguments,
                          const Extensions& extensions) {
    return comm.state().run(arguments, extensions);
}

Request detail::Untyped::start(Communicator& comm, const Arguments& arguments,
                               const Extensions& extensions) {
    return comm.state().start(arguments, nullptr, extensions);
}

void detail::Untyped::poll_while_waiting(Communicator& comm, const ForeignProgress& foreign) {
    comm.state().channel().runtime().set_foreign_progress(foreign);
}

void detail::Untyped::set_timeout(Communicator& comm, std::uint64_t milliseconds) {
    comm.state().channel().state().timeout = duration_of(milliseconds);
}

void detail::Untyped::set_deadline(Communicator& comm, std::uint64_t milliseconds) {
    comm.state().channel().state().deadline =
        milliseconds > 0 ? Clock::now() + duration_of(milliseconds) : Instant::max();
}

void Communicator::synchronize(Stream stream) {
    auto& self = state();
    try {
        self.gpu().synchronize(stream);
    } catch (...) {
        self.throw_failure("synchronize");
    }
}

std::shared_ptr<void> Communicator::allocate_bytes(std::size_t count, std::size_t element_size) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, element_size, &bytes)) {
        fail(ErrorCode::out_of_resources, "cannot allocate {} elements of {} bytes", count,
             element_size);
    }
    return state().channel().runtime().heap().allocate(bytes);
}

Communicator Communicator::shrink() {
    return Communicator(state().shrink());
}

std::vector<int> Communicator::parent_ranks() const {
    return state().parent_ranks();
}

std::size_t Communicator::spill(Memory memory, std::size_t bytes) {
    auto& budget = *state().budget();
    return memory == Memory::host ? budget.give_back(bytes) : budget.gpu()->give_back(bytes);
}

void Communicator::abort(std::string_view reason) {
    state().channel().fail(make_error([&] {
        return Error(ErrorCode::aborted, fmt::format("rank {} aborted: {}", rank(), reason),
                     rank());
    }));
}

}  // namespace faro
