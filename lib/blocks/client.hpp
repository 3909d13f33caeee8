// Keeping requests in flight for all of a process's fetches.
#pragma once

#include "lib/blocks/batch.hpp"
#include "lib/blocks/links.hpp"
#include "lib/blocks/slots.hpp"

#include <condition_variable>

namespace faro::blocks {

/// What passes from the service's thread to a fetch's reader.
struct Feed {
    std::mutex mutex;
    std::condition_variable filled;
    /// Each delivery's bytes last until the reader releases it.
    std::deque<std::vector<Part>> deliveries;
    /// From request to answer, summed over the deliveries so far.
    Duration request_time{};
    /// Set when the service has stopped.
    std::optional<Error> end;
};

/// A fetch, as its reader planned it.
struct Order {
    struct Source {
        std::string name;
        std::vector<Address> addresses;
    };

    std::shared_ptr<Feed> feed;
    std::vector<Source> sources;
    std::deque<Batch> batches;
    /// The most slots that it may hold.
    std::size_t window = 1;
};

/// Each request has a slot for its answer, so the slots bound what is in flight and what waits to
/// be read. The fetches share them evenly. One whose reader has nothing to read or to wait for
/// takes a slot even if there is none: a thread may read several fetches in any order, and could
/// otherwise wait for slots that only it can free. The service's thread calls.
class Client {
public:
    explicit Client(std::size_t slots) : slots_(slots) {}

    void begin(Order order);
    /// The reader is done with its oldest delivery, or with the whole fetch.
    void release(const Feed* feed);
    void cancel(const Feed* feed) { fetches_.erase(feed); }

    /// Ignores the loss of a link that is not ours.
    void handle(Links& links, const Links::Event& event);
    [[nodiscard]] Transfer* claim(int link, Tag tag, std::size_t bytes);
    void advance(Links& links);

    /// Tells the readers that nothing more will come. What they have stays readable.
    void stop(const Error& why);

    [[nodiscard]] const Slots& slots() const noexcept { return slots_; }
    [[nodiscard]] std::uint64_t fetched_bytes(Path path) const noexcept {
        return fetched_.at(static_cast<std::size_t>(path)).value();
    }
    [[nodiscard]] std::uint64_t fetched_blocks() const noexcept { return blocks_.value(); }
    [[nodiscard]] std::uint64_t lost_peers() const noexcept { return lost_.value(); }

private:
    struct Peer {
        std::string name;
        int link = 0;
        Path path = Path::tcp;
        bool has_answered = false;
        std::optional<Error> loss{};
    };
    /// A request, and the slot for its answer.
    struct Question {
        Question(Slots& slots, std::shared_ptr<Peer> to) : slot(slots), peer(std::move(to)) {}

        Slot slot;
        std::shared_ptr<Peer> peer;
        /// Idle until the answer begins to arrive.
        Transfer answer;
        Instant asked_at = Clock::now();
        Duration took{};
    };
    using Questions = std::deque<std::shared_ptr<Question>>;
    struct Fetch {
        Order order;
        /// By source. A fetch calls each at most once, so it waits at most once for one that is
        /// gone. A later fetch tries again.
        std::vector<std::shared_ptr<Peer>> peers;
        /// For the first few batches.
        std::deque<Questions> asked{};
        /// One for each delivery. Null for one that has only errors.
        Questions delivered{};
        bool being_read = false;
    };

    [[nodiscard]] Question* find(int link, Tag tag) const;
    [[nodiscard]] std::shared_ptr<Peer> reach(Links& links, const Order::Source& source);
    void deliver(Fetch& fetch);
    void ask_ahead(Links& links, Fetch& fetch);

    Slots slots_;
    std::map<std::string, std::shared_ptr<Peer>> peers_;
    std::map<const Feed*, Fetch> fetches_;
    /// By number. A question stays here while its slot may be written, even if nobody wants it.
    std::map<std::uint64_t, std::shared_ptr<Question>> open_;
    std::uint64_t last_number_ = 0;
    std::array<Counter, path_names.size()> fetched_;
    Counter blocks_;
    Counter lost_;
};

}  // namespace faro::blocks
