// The public Shuffle: a handle that stays inert when moved from, or in a forked child.
#include "collectives/shuffle/state.hpp"
#include "lib/runtime/request_work.hpp"
#include "lib/runtime/waiter.hpp"

namespace faro {
namespace {

class Finishing final : public RequestWork {
public:
    explicit Finishing(std::shared_ptr<ShuffleState> state)
        : state_(std::move(state)), waiter_(state_->channel(), *state_) {}
    Finishing(const Finishing&) = delete;
    Finishing& operator=(const Finishing&) = delete;
    ~Finishing() override { state_->drop("dropped the request of start_finish() unfinished"); }

    bool test() override {
        return state_->finish([this] { std::ignore = waiter_.test(); });
    }
    void wait() override {
        state_->finish([this] { waiter_.wait(); });
    }

private:
    std::shared_ptr<ShuffleState> state_;
    Waiter waiter_;
};

}  // namespace

Shuffle::Shuffle(const detail::ShuffleParameters& parameters, Communicator& comm)
    : Shuffle(comm, shuffle::LocalConfig{shuffle::with_defaults(parameters)}) {}

Shuffle::Shuffle(Communicator& comm, const shuffle::LocalConfig& config)
    : state_(std::make_shared<ShuffleState>(comm.state(), config)) {}

Shuffle::Shuffle(Communicator& comm, std::size_t partitions, std::size_t memory_limit,
                 std::string_view spill_directory, std::span<const int> owners,
                 const std::shared_ptr<DeviceAllocator>& allocator)
    : Shuffle({sizeof(detail::ShuffleParameters), partitions, memory_limit, spill_directory, owners,
               &allocator},
              comm) {}

Shuffle::Shuffle(Shuffle&& other) noexcept = default;

Shuffle& Shuffle::operator=(Shuffle&& other) noexcept {
    Shuffle(std::move(other)).state_.swap(state_);
    return *this;
}

Shuffle::~Shuffle() {
    forget_if_forked(state_);
    if (state_) state_->drop("destroyed the shuffle before finishing it");
}

ShuffleState& Shuffle::state() const {
    if (!state_) fail(ErrorCode::invalid_argument, "this Shuffle was moved from");
    if (state_->forked()) {
        fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's Shuffle");
    }
    return *state_;
}

void Shuffle::insert(std::size_t partition, std::span<const std::byte> bytes) {
    state().insert(partition, bytes);
}

void Shuffle::insert(std::size_t partition, std::span<const std::byte> header,
                     std::span<const std::byte> device_bytes, Stream stream) {
    state().insert(partition, header, device_bytes, stream);
}

void Shuffle::insert(std::span<const std::size_t> partitions, std::span<const std::size_t> offsets,
                     std::span<const std::byte> device_bytes, Stream stream) {
    state().insert(partitions, offsets, device_bytes, stream);
}

void Shuffle::finish() {
    state().close();
    state_->finish();
}

Request Shuffle::start_finish() {
    state().close();
    return Request(std::make_unique<Finishing>(state_));
}

void Shuffle::abort(std::string_view reason) {
    state().drop(fmt::format("aborted the shuffle: {}", reason));
}

const std::vector<std::size_t>& Shuffle::local_partitions() const {
    return state().local_partitions();
}

Records Shuffle::read(std::size_t partition) const {
    Records records;
    records.contents_ = state().read(partition);
    return records;
}

Records Shuffle::read(std::size_t partition, Stream stream) const {
    Records records;
    records.contents_ = state().read(partition, stream);
    return records;
}

void Shuffle::release(std::size_t partition) {
    state().release(partition);
}

std::map<std::string, std::uint64_t> Shuffle::statistics() const {
    return state().statistics();
}

}  // namespace faro
