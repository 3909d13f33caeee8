#include "lib/transport/ucx/endpoint.hpp"

#include "lib/transport/ucx/log_capture.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

namespace faro::ucx {
namespace {

/// UCX can neither stop a request nor report its progress, and over TCP nothing overtakes one.
/// Sending transfers in pieces bounds the delay of a cancellation, a heartbeat or heard().
constexpr std::size_t rdma_piece_size = 4 * MiB;

/// Over TCP all pieces are eager, since the receive is posted already. With this size 4 MiB took
/// half as long as by rendezvous, and up to a sixth less than with pieces of 255 KiB.
constexpr std::size_t tcp_piece_size = 127 * KiB;

/// The most pieces in flight. It lets each piece's rendezvous overlap with other pieces' data.
constexpr std::size_t window = 4;

/// On RDMA an eager piece is copied on both sides. Reasoned, not measured: two copies of this size
/// take about as long as a round trip.
constexpr std::size_t rdma_eager_limit = 32 * KiB;

/// No channel has this number.
constexpr Envelope probe_envelope{UINT64_MAX, UINT64_MAX};

ucp_request_param_t request_for(const Header& header,
                                ucp_datatype_t datatype = ucp_dt_make_contig(1)) {
    ucp_request_param_t parameters{};
    // With no datatype named, 1.22 has been seen to report success and send nothing.
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    parameters.datatype = datatype;
    // UCX must look GPU memory up anyway, to learn which GPU has it.
    if (!header.on_gpu) parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    return parameters;
}

constexpr std::uint32_t with_callback = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;

}  // namespace

/// On RDMA, the two edges of a long transfer are pieces of their own. See Registrar::edge_bytes.
std::size_t Endpoint::piece_length(const Header& header) const noexcept {
    const auto rest = header.size - header.mark;
    if (header.on_gpu) return std::min(rdma_piece_size, rest);
    if (!rdma_) return std::min(tcp_piece_size, rest);
    if (header.size <= rdma_eager_limit) return rest;
    constexpr auto edge = Registrar::edge_bytes;
    return header.mark == 0 || rest <= edge ? std::min(edge, rest)
                                            : std::min(rdma_piece_size, rest - edge);
}

Endpoint::~Endpoint() {
    for (const Flow& flow : outbound_) flow.transfer->end(Transfer::State::failed);
    for (const Flow& flow : inbound_) flow.transfer->end(Transfer::State::failed);
}

bool Endpoint::connect() {
    if (closed_ || ending_) return false;
    if (ep_ != nullptr) return true;
    if (address_.empty()) {
        end(CloseReason::gone, "has no UCX transport");
        return false;
    }
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address_.data());
    // In any other mode, requests with a dead peer never complete.
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = {[](void* endpoint, ucp_ep_h, ucs_status_t status) {
                                  static_cast<Endpoint*>(endpoint)->on_error(status);
                              },
                              this};
    ucp_ep_h ep = nullptr;
    if (const auto status = ucp_ep_create(state_.worker, &parameters, &ep); status != UCS_OK) {
        on_error(status);
        return false;
    }
    ep_ = ep;
    return true;
}

bool Endpoint::connect_early() {
    wiring_up_ = connect();
    if (wiring_up_) post_flush();
    return ep_ != nullptr;
}

void Endpoint::add_peer(int known_as, std::string address, bool rdma) {
    rdma_ = rdma;
    // So that a failure to connect is reported.
    used_ = true;
    known_as_ = static_cast<std::uint32_t>(known_as);
    address_ = std::move(address);
    connect_early();
}

void Endpoint::probe() {
    if (!rdma_ || !probe_out_.is(Transfer::State::idle)) return;
    if (ep_ == nullptr) connect_early();
    probe_out_.envelope = probe_envelope;
    probe_out_.data = state_.probe_memory;
    start(probe_out_);
    probe_out_.state = Transfer::State::active;
}

void Endpoint::continue_probe() {
    if (probe_flushed_ || probe_in_.is(Transfer::State::idle) || !connect()) return;
    probe();
    if (!probe_in_.is(Transfer::State::done) || !probe_out_.is(Transfer::State::done)) return;
    // The peer still needs the acknowledgement of its probe, and this side may now stop polling.
    post_flush();
    probe_flushed_ = true;
}

void Endpoint::schedule() {
    if (!std::exchange(scheduled_, true)) state_.scheduled.push_back(this);
}

void Endpoint::end(CloseReason how, std::string reason) {
    if (!closed_ && !ending_) ending_ = {how, std::move(reason)};
    schedule();
}

// UCX reports a graceful close and a death in the same way.
void Endpoint::on_error(ucs_status_t status) noexcept {
    try {
        end(CloseReason::gone, "cannot be reached over UCX: " + LogCapture::explain(status));
    } catch (const std::bad_alloc&) {
        // Short enough for a string that allocates nothing.
        end(CloseReason::gone, "is unreachable");
    }
}

Endpoint::Operation& Endpoint::add_operation(std::list<Operation>& list, const Header& header,
                                             Flow* flow) {
    Operation& operation = list.emplace_back(Operation{this, header, flow, {}});
    if (flow != nullptr) {
        flow->issued += piece_length(header);
        flow->last_number = header.number;
        ++flow->in_flight;
    }
    return operation;
}

void Endpoint::track(Operation& operation, ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) finish(operation, UCS_PTR_STATUS(request));
}

void Endpoint::finish(Operation& operation, ucs_status_t status) {
    operation.finished = true;
    if (operation.flow != nullptr) {
        --operation.flow->in_flight;
        operation.flow->failed |= status != UCS_OK;
    }
    if (status == UCS_OK) {
        wiring_up_ = false;
    } else {
        on_error(status);
    }
    schedule();
}

/// For a piece that goes by rendezvous. The first call registers the transfer's memory.
bool Endpoint::must_bounce(Flow& flow) {
    if (flow.transfer->on_gpu) return false;
    if (!flow.registration) flow.registration = state_.registrar->acquire(*flow.transfer);
    return !Registrar::is_held(*flow.registration);
}

Endpoint::Payload Endpoint::payload_of(Operation& operation, bool bounce) {
    const Header& header = operation.header;
    const auto piece = operation.flow->transfer->data.subspan(header.mark, piece_length(header));
    if (!bounce) return {piece.data(), piece.size()};
    operation.bounced = piece;
    return {&operation.bounced, piece.size(), state_.registrar->bounced()};
}

void Endpoint::post(Operation& operation, const Payload& payload, std::uint32_t protocol) {
    auto parameters = request_for(operation.header, payload.datatype);
    parameters.op_attr_mask |= with_callback | UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = protocol;
    parameters.user_data = &operation;
    parameters.cb.send = on_complete;
    track(operation, ucp_am_send_nbx(ep_, message_id, &operation.header, sizeof(Header),
                                     payload.buffer, payload.count, &parameters));
}

void Endpoint::send(Envelope envelope, ByteView message) {
    used_ = true;
    if (!connect()) return schedule();
    const Header header{state_.job, known_as_, last_sent_ + 1, envelope, 0, last_done_ & INT64_MAX};
    auto at_once = request_for(header);
    at_once.op_attr_mask |= UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FIELD_FLAGS;
    at_once.flags = UCP_AM_SEND_FLAG_EAGER;
    // A variable, because the macro evaluates its argument twice.
    void* outcome = ucp_am_send_nbx(ep_, message_id, &header, sizeof header, message.data(),
                                    message.size(), &at_once);
    const auto status = UCS_PTR_STATUS(outcome);
    if (status == UCS_ERR_NO_RESOURCE) {
        Bytes copy(message.begin(), message.end());
        Operation& operation = add_operation(sends_, header, nullptr);
        operation.message = std::move(copy);
        post(operation, {operation.message.data(), message.size()}, UCP_AM_SEND_FLAG_EAGER);
    } else if (status != UCS_OK) {
        on_error(status);
    }
    ++last_sent_;
}

void Endpoint::start(Transfer& transfer) {
    used_ = true;
    outbound_.push_back({.transfer = &transfer, .failed = closed_});
    schedule();
}

void Endpoint::cancel(Transfer& transfer) {
    for (auto* flows : {&outbound_, &inbound_}) {
        const auto flow = std::ranges::find(*flows, &transfer, &Flow::transfer);
        if (flow == flows->end()) continue;
        flow->failed = true;
        return schedule();
    }
    // There was no memory for its flow, so UCX never had it.
    if (transfer.is(Transfer::State::active)) transfer.end(Transfer::State::failed);
}

// One transfer's pieces follow each other, so the receiver needs to know only the latest transfer.
void Endpoint::send_pieces() {
    const auto most_in_flight = window * (rdma_ ? rdma_piece_size : tcp_piece_size);
    for (Flow& flow : outbound_) {
        while (flow.wants_more()) {
            if (bytes_in_flight_ >= most_in_flight || wiring_up_ || !connect()) return;
            const Transfer& transfer = *flow.transfer;
            const Header header{state_.job,           known_as_,
                                last_sent_ + 1,       transfer.envelope,
                                transfer.data.size(), flow.issued & INT64_MAX,
                                transfer.on_gpu};
            const auto length = piece_length(header);
            const bool eager = !transfer.on_gpu && (!rdma_ || length <= rdma_eager_limit);
            const bool bounce = !eager && must_bounce(flow);
            Operation& operation = add_operation(sends_, header, &flow);
            ++last_sent_;
            bytes_in_flight_ += length;
            post(operation, payload_of(operation, bounce),
                 eager ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV);
        }
    }
}

ucs_status_t Endpoint::receive(const Header& header, void* data, std::size_t length,
                               bool rendezvous) noexcept try {
    // Not taking a rendezvous declines it, which completes the sender's request.
    if (receive_stopped_ || exception_) return UCS_OK;
    if (!std::exchange(used_, true)) schedule();
    wiring_up_ = false;
    const bool message = header.size == 0;
    const bool valid = message ? !rendezvous && length <= longest_message
                               : header.mark < header.size && length == piece_length(header);
    if (!valid || (header.on_gpu ? !rendezvous : rendezvous && !rdma_) ||
        header.number <= last_taken_ || pending_.contains(header.number)) {
        end(CloseReason::died,
            fmt::format("broke the protocol over UCX: item {} after {} has {} bytes, at {} of {}",
                        header.number, last_taken_, length, +header.mark, header.size));
        return UCS_OK;
    }
    const ByteView bytes(static_cast<const std::byte*>(data), rendezvous ? 0 : length);
    if (unordered_) {
        if (message) state_.handler.deliver(peer_, header.envelope, {bytes.begin(), bytes.end()});
        return UCS_OK;
    }
    if (rendezvous) {
        pending_[header.number] = {header, length, {}, data};
        schedule();
        return UCS_INPROGRESS;
    }
    if (!is_next(header)) {
        pending_[header.number] = {header, length, Bytes(bytes.begin(), bytes.end())};
    } else if (message) {
        ++last_taken_;
        state_.handler.deliver(peer_, header.envelope, Bytes(bytes.begin(), bytes.end()));
    } else {
        ++last_taken_;
        take_eager(header, bytes);
    }
    if (!pending_.empty()) schedule();
    return UCS_OK;
} catch (...) {
    exception_ = std::current_exception();
    schedule();
    return UCS_OK;
}

bool Endpoint::is_next(const Header& header) const {
    if (header.number != last_taken_ + 1) return false;
    return header.size != 0 || std::ranges::none_of(inbound_, [&](const Flow& flow) {
               return flow.last_number <= header.mark && !flow.wants_more();
           });
}

Transfer* Endpoint::claim(const Header& header) {
    if (header.envelope != probe_envelope) {
        return state_.handler.claim(peer_, header.envelope, header.size);
    }
    if (!rdma_ || header.size != probe_size || !probe_in_.is(Transfer::State::idle)) return nullptr;
    probe_in_.data = state_.probe_memory;
    probe_in_.state = Transfer::State::active;
    return &probe_in_;
}

Endpoint::Flow* Endpoint::flow_for(const Header& header) {
    state_.handler.heard(peer_);
    Flow* latest = !inbound_.empty() && inbound_.back().wants_more() ? &inbound_.back() : nullptr;
    if (header.mark != 0) {
        const bool fits = latest != nullptr && latest->issued == header.mark &&
                          latest->transfer->data.size() == header.size;
        return fits ? latest : nullptr;
    }
    // A new transfer begins, so the sender has cancelled any unfinished one.
    if (latest != nullptr) {
        latest->failed = true;
        schedule();
    }
    // Allocated first, because a transfer that has been claimed must not be lost.
    std::list<Flow> flow(1);
    flow.front().transfer = claim(header);
    if (flow.front().transfer == nullptr) return nullptr;
    inbound_.splice(inbound_.end(), flow);
    return &inbound_.back();
}

void Endpoint::take_eager(const Header& header, ByteView piece) {
    Flow* flow = flow_for(header);
    if (flow == nullptr) return;
    if (flow->transfer->on_gpu) return end(CloseReason::died, "sent host memory for a GPU");
    std::memcpy(&flow->transfer->data[header.mark], piece.data(), piece.size());
    flow->issued += piece.size();
    flow->last_number = header.number;
    schedule();
}

void Endpoint::fetch(const PendingItem& item) {
    Flow* flow = connect() ? flow_for(item.header) : nullptr;
    if (flow == nullptr) {
        ucp_am_data_release(state_.worker, item.rendezvous);
        return;
    }
    const bool bounce = must_bounce(*flow);
    Operation& operation = add_operation(receives_, item.header, flow);
    const auto payload = payload_of(operation, bounce);
    auto parameters = request_for(item.header, payload.datatype);
    parameters.op_attr_mask |= with_callback;
    parameters.user_data = &operation;
    parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* landed) {
        on_complete(request, status, landed);
    };
    track(operation, ucp_am_recv_data_nbx(state_.worker, item.rendezvous, payload.buffer,
                                          payload.count, &parameters));
}

void Endpoint::take_pending() {
    while (!pending_.empty() && is_next(pending_.begin()->second.header)) {
        PendingItem item = std::move(pending_.extract(pending_.begin()).mapped());
        ++last_taken_;
        if (item.rendezvous != nullptr) {
            fetch(item);
        } else if (item.header.size != 0) {
            take_eager(item.header, item.bytes);
        } else {
            state_.handler.deliver(peer_, item.header.envelope, std::move(item.bytes));
        }
    }
}

void Endpoint::reap() {
    sends_.remove_if([&](const Operation& sent) {
        if (sent.finished && sent.flow) bytes_in_flight_ -= piece_length(sent.header);
        return sent.finished;
    });
    if (receives_.remove_if(std::mem_fn(&Operation::finished)) > 0 && !receive_stopped_)
        state_.handler.heard(peer_);
    for (auto* flows : {&outbound_, &inbound_}) {
        flows->remove_if([&](Flow& flow) {
            if (flow.in_flight > 0 || flow.wants_more()) return false;
            if (flows == &outbound_ && !flow.failed) {
                last_done_ = std::max(last_done_, flow.last_number);
            }
            // First, since the owner may unmap the memory as soon as the transfer has ended.
            flow.registration.reset();
            flow.transfer->end(flow.failed ? Transfer::State::failed : Transfer::State::done);
            return true;
        });
    }
}

void Endpoint::advance() {
    scheduled_ = false;
    if (exception_ && !receive_stopped_) std::rethrow_exception(exception_);
    reap();
    // UCX makes an internal endpoint for a peer that connects first. connect() takes it over, so
    // that this object gets its errors and can close it.
    if (used_) (void)connect();
    take_pending();
    continue_probe();
    send_pieces();
    // on_close() waits until the work that the steps above scheduled has finished.
    if (ending_ && used_ && !scheduled_) {
        auto [how, reason] = *std::exchange(ending_, std::nullopt);
        const bool listening = !receive_stopped_;
        cut();
        if (listening) state_.handler.on_close(peer_, how, std::move(reason));
    }
}

void Endpoint::give_up_order() noexcept {
    unordered_ = true;
    exception_ = nullptr;
    fail_transfers();
    reap();
    // Only if the peer is closing, since otherwise advance() could fail in an endless loop.
    if (ending_) schedule();
}

void Endpoint::stop_receiving() {
    receive_stopped_ = true;
    fail_transfers();
    schedule();
}

void Endpoint::fail_transfers() noexcept {
    for (const auto& [number, item] : std::exchange(pending_, {})) {
        if (item.rendezvous != nullptr) ucp_am_data_release(state_.worker, item.rendezvous);
    }
    for (auto* flows : {&outbound_, &inbound_}) {
        for (Flow& flow : *flows) flow.failed = true;
    }
}

void Endpoint::flush() {
    stop_receiving();
    if (connected()) post_flush();
}

void Endpoint::post_flush() {
    Operation& operation = add_operation(sends_, {}, nullptr);
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = with_callback;
    parameters.user_data = &operation;
    parameters.cb.send = on_complete;
    track(operation, ucp_ep_flush_nbx(ep_, &parameters));
}

// A forced close needs nothing from the peer. UCX then completes every request with an error, and
// only those callbacks give the buffers back.
void Endpoint::cut() {
    stop_receiving();
    closed_ = true;
    ending_.reset();
    if (state_.registrar) state_.registrar->release_all();
    if (ep_ == nullptr || wiring_up_) return;
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
    void* request = ucp_ep_close_nbx(std::exchange(ep_, nullptr), &parameters);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
}

void Endpoint::on_complete(void* request, ucs_status_t status, void* operation) noexcept {
    auto& completed = *static_cast<Operation*>(operation);
    completed.endpoint->finish(completed, status);
    ucp_request_free(request);
}

}  // namespace faro::ucx
