#include "collectives/shuffle/producer.hpp"

#include "collectives/gpu/host_side.hpp"
#include "collectives/shuffle/state.hpp"

namespace faro {
namespace {

using namespace shuffle;

/// The most partitions that by_position() lists. A 32-bit counter for each fills 64 KiB.
constexpr std::size_t most_listed = 16384;

void require_open(bool open) {
    if (!open) fail(ErrorCode::invalid_argument, "it called finish() during an insert");
}

}  // namespace

Producer::Producer(Communicator& comm, const ShuffleParameters& parameters,
                   std::string_view fingerprint, std::shared_ptr<Account> account)
    : shuffle_(comm, LocalConfig{parameters, fingerprint, hidden_partitions, std::move(account)}),
      state_(shuffle_.state()),
      config_(state_.config_),
      rank_(state_.channel_.rank()),
      partitions_(parameters.partitions) {
    if (parameters.partitions > most_listed) return;
    for (std::uint32_t partition = 0; partition <= own_partition(); ++partition) {
        by_position_.emplace_back(position_of(partition), partition);
    }
    std::ranges::sort(by_position_);
}

detail::CommunicatorState& Producer::group() const noexcept {
    return *state_.group_;
}

bool Producer::spans_hosts() const noexcept {
    return state_.channel_.spans_hosts();
}

const std::shared_ptr<Account>& Producer::account() const noexcept {
    return state_.account_;
}

Block Producer::take_memory(std::size_t bytes) const {
    return state_.sender_.take_memory(bytes, Use::scratch);
}

void Producer::insert(Position position, ByteView record) const {
    auto& sender = state_.sender_;
    require_open(sender.try_insert(position, record) || sender.insert(position, record));
}

void Producer::place(std::span<const RecordEntry> entries, const FillFn& fill,
                     shuffle::PackingMemory packing) const {
    require_open(state_.sender_.place(entries, fill, packing));
}

void Producer::stream_record(Position position, std::size_t bytes, const StreamFn& produce) const {
    require_open(state_.sender_.stream_record(position, bytes, produce));
}

std::future<void> Producer::send_from_gpu(std::span<const std::pair<Position, ByteView>> records,
                                          std::shared_ptr<const void> memory, Stream stream) const {
    GpuSender::Insert insert{{}, std::move(memory)};
    for (const auto& [position, bytes] : records) insert.records.push_back({position, bytes});
    auto sent = state_.gpu_sender_.add(std::move(insert), stream);
    require_open(sent.valid());
    return sent;
}

void Producer::await(const std::future<void>& sent) const {
    state_.gpu_sender_.await(sent);
}

void Producer::await(DeviceEvent& event) const {
    poll_until(
        state_.channel_, [] { return "shuffle insert"; }, [&] { return event.reached(); });
}

Records Producer::in_place(const Records& records, Stream stream) {
    const auto contents = std::make_shared<OpenPartition>();
    contents->original = records.contents_;
    contents->store = records.contents_->store;
    contents->position = records.contents_->position;
    contents->stream = stream;
    Records placed;
    placed.contents_ = contents;
    return placed;
}

void Producer::broadcast_metadata(std::string head, std::size_t bytes,
                                  const StreamFn& produce) const {
    const bool staged = bytes <= most_staged;
    if (staged && bytes > 0) produce([&](ByteView part) { head += as_text(part); });
    for (int step = 0; step < ranks(); ++step) {
        const auto position = hidden_position(Hidden::metadata, (rank_ + step) % ranks());
        if (staged) {
            insert(position, as_bytes(head));
            continue;
        }
        stream_record(position, head.size() + bytes, [&](const auto& emit) {
            emit(as_bytes(head));
            produce(emit);
        });
    }
}

std::size_t Producer::hidden_partition(Hidden which) const noexcept {
    const auto start = partitions_ + static_cast<std::size_t>(which) * ranks();
    return start + (rank_ + ranks() - start % ranks()) % ranks();
}

void Producer::send_preview(ByteView message) const {
    state_.channel_.send((rank_ + 1) % ranks(), make_tag(shuffle::Kind::preview), message);
}

void Producer::poll(const std::function<void(int source, ByteView)>& on_preview) const {
    auto& channel = state_.channel_;
    if (channel.failed()) throw Error(channel.failure());
    const auto preview = channel.take(make_tag(shuffle::Kind::preview));
    if (preview) on_preview(preview->rank, preview->bytes);
    run_wait_hook();
}

void Producer::run_wait_hook() const {
    if (const auto& hook = state_.channel_.runtime().settings().on_wait) hook();
}

void Producer::finish(bool close) const {
    if (close) state_.close();
    state_.finish();
}

std::optional<Error> Producer::failure() const {
    return state_.channel_.failed() ? std::optional(state_.channel_.failure()) : std::nullopt;
}

Error Producer::with_context(const Error& error) const noexcept {
    return in_context("shuffle", rank_, error);
}

void Producer::fail_and_throw(std::string_view action) const {
    try {
        throw;
    } catch (const Error& error) {
        const auto blamed = [&] {
            return Error(error.code(), fmt::format("rank {} {}: {}", rank_, action, error.what()),
                         rank_);
        };
        if (!error.peer()) state_.channel_.fail(make_error(blamed));
        state_.fail_and_throw();
    } catch (...) {
        state_.fail_and_throw();
    }
}

}  // namespace faro
