#include "lib/blocks/service.hpp"

#include "lib/base/thread.hpp"
#include "lib/base/units.hpp"
#include "lib/blocks/client.hpp"
#include "lib/blocks/server.hpp"

namespace faro::blocks {
namespace {

/// Fits well within the 384 MiB that Spark leaves an executor beside its heap.
constexpr std::size_t default_memory = 128 * MiB;

/// More is of no use, and a limit meant for a rank's shuffles may be far more.
constexpr std::size_t most_memory = 16 * GiB;

/// A quarter of the slots serve, and the rest fetch.
constexpr std::size_t slots_per_serving_slot = 4;

std::size_t slot_count(const Settings& settings) {
    const auto bytes = std::min(settings.memory_limit.value_or(default_memory), most_memory);
    if (bytes < slots_per_serving_slot * slot_bytes) {
        fail(ErrorCode::invalid_argument, "FARO_MEMORY_LIMIT is {}, but blocks need at least {}",
             format_bytes(bytes), format_bytes(slots_per_serving_slot * slot_bytes));
    }
    return bytes / slot_bytes;
}

}  // namespace

/// The service's parts, and the thread that drives them. Fetches keep it, and so their slots.
class Engine {
public:
    Engine(const Setup& setup, std::size_t slots)
        : server(catalog, mailbox, slots / slots_per_serving_slot, setup.settings.peer_timeout),
          client(slots - slots / slots_per_serving_slot),
          links_(std::in_place, setup, client.slots().segment(),
                 std::bind_front(&Client::claim, &client), mailbox.descriptor()),
          address_(links_->address()),
          description_(links_->describe()),
          thread_(start_thread("faro-blocks", [this] { run(); })) {}

    void stop() {
        mailbox.post([this] {
            if (!end_) end_.emplace(ErrorCode::aborted, "the block service has stopped");
        });
        thread_.join();
    }

    /// Why the mailbox is closed, once it is.
    [[nodiscard]] const Error& end() const { return *end_; }
    [[nodiscard]] const std::string& address() const noexcept { return address_; }
    [[nodiscard]] const std::string& description() const noexcept { return description_; }

    Catalog catalog;
    Mailbox mailbox;
    Server server;
    Client client;

private:
    void step() {
        for (const auto& event : links_->poll()) {
            const bool request = subject_of(event.tag) == Subject::request;
            if (event.loss || request) server.handle(*links_, event);
            if (event.loss || !request) client.handle(*links_, event);
        }
        for (const auto& errand : mailbox.take()) errand();
        server.advance(*links_);
        client.advance(*links_);
    }

    void run() {
        try {
            while (!end_) step();
        } catch (...) {
            end_ = current_error();
        }
        server.stop();
        links_.reset();
        for (const auto& errand : mailbox.take(true)) errand();
        client.stop(*end_);
    }

    std::optional<Links> links_;
    std::string address_;
    std::string description_;
    std::optional<Error> end_;
    std::thread thread_;
};

Fetch::~Fetch() {
    if (!engine_) return;
    // Holding the feed keeps its address from being given to another fetch meanwhile.
    engine_->mailbox.post([&client = engine_->client, feed = feed_] { client.cancel(feed.get()); });
}

const Part* Fetch::next(Duration patience) {
    if (returned_ == parts_.size()) {
        if (!parts_.empty()) {
            engine_->mailbox.post(
                [&client = engine_->client, feed = feed_.get()] { client.release(feed); });
        }
        parts_.clear();
        returned_ = 0;
        if (finished()) return nullptr;
        std::unique_lock lock(feed_->mutex);
        const auto has_news = [this] { return feed_->end || !feed_->deliveries.empty(); };
        if (!feed_->filled.wait_for(lock, patience, has_news)) return nullptr;
        if (feed_->deliveries.empty()) throw Error(*feed_->end);
        parts_ = std::move(feed_->deliveries.front());
        feed_->deliveries.pop_front();
    }
    const Part& part = parts_[returned_++];
    unfinished_ -= part.last ? 1 : 0;
    return &part;
}

Duration Fetch::request_time() const {
    const std::lock_guard lock(feed_->mutex);
    return feed_->request_time;
}

Service::Service(const Setup& setup)
    : engine_(std::make_shared<Engine>(setup, slot_count(setup.settings))) {}

Service::~Service() {
    engine_->stop();
}

const std::string& Service::address() const noexcept {
    return engine_->address();
}

const std::string& Service::describe() const noexcept {
    return engine_->description();
}

void Service::publish(Key key, std::string path, std::vector<std::uint64_t> bounds) {
    engine_->catalog.publish(key, std::move(path), std::move(bounds));
}

void Service::withdraw(std::uint64_t group) {
    engine_->catalog.withdraw(group);
}

Fetch Service::fetch(std::span<const std::string> addresses, std::span<const Wanted> wanted,
                     std::size_t window) {
    const auto feed = std::make_shared<Feed>();
    const auto order =
        std::make_shared<Order>(Order{feed,
                                      {},
                                      Batch::plan(wanted, addresses.size()),
                                      std::max<std::size_t>(window / slot_bytes, 1)});
    for (const auto& name : addresses) order->sources.push_back({name, parse_address(name)});
    const auto begin = [&client = engine_->client, order] { client.begin(std::move(*order)); };
    if (!engine_->mailbox.post(begin)) throw Error(engine_->end());
    return {engine_, feed, wanted.size()};
}

std::map<std::string, std::uint64_t> Service::statistics() const {
    const Client& client = engine_->client;
    std::map<std::string, std::uint64_t> numbers{
        {"fetched_blocks", client.fetched_blocks()},
        {"served_bytes", engine_->server.served_bytes()},
        {"published_files", engine_->catalog.files()},
        {"published_blocks", engine_->catalog.ranges()},
        {"lost_peers", client.lost_peers()},
        {"peak_bytes", client.slots().peak_bytes() + engine_->server.peak_bytes()}};
    for (const Path path : {Path::shm, Path::ucx, Path::tcp}) {
        numbers[fmt::format("{}_bytes", name_of(path))] = client.fetched_bytes(path);
    }
    return numbers;
}

}  // namespace faro::blocks
