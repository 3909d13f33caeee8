// The TCP transport's parser stays inside the memory it is given, never touches a transfer that
// has ended, and leaves none active. Ended transfers are freed at once, for AddressSanitizer.
#include "lib/transport/tcp/inbox.hpp"
#include "tests/fuzz/input.hpp"

#include <list>

namespace faro::fuzz {
namespace {

struct Posted : Transfer {
    Bytes memory;
};

class Receiver final : public Sink {
public:
    void sweep() {
        posted.remove_if([](const Posted& one) { return !one.is(Transfer::State::active); });
    }

    std::list<Posted> posted;

private:
    void deliver(int /*peer*/, Tag /*tag*/, Bytes message) override {
        require(message.size() <= longest_message);
    }
    Transfer* claim(int /*peer*/, Tag tag, std::size_t bytes) override {
        require(bytes > 0);
        if (bytes > 64 * KiB || tag.subject % 2 == 1) return nullptr;
        auto& transfer = posted.emplace_back();
        transfer.memory.resize(bytes);
        transfer.data = transfer.memory;
        transfer.state = Transfer::State::active;
        return &transfer;
    }
    void heard(int /*peer*/) override {}
    void parted(int /*peer*/, Parting /*how*/, std::string /*reason*/) override {}
    void broke(const Error& /*error*/) override {}
};

}  // namespace
}  // namespace faro::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace faro::fuzz;
    Input input(data, size);
    const auto slice = 1 + input.choice();
    const auto cancel_at = input.choice();
    Receiver receiver;
    faro::tcp::Inbox inbox(0, receiver);
    for (std::size_t step = 0; !input.empty(); ++step) {
        auto bytes = input.take(slice);
        if (const auto window = inbox.window(); !window.empty()) {
            const auto direct = std::min(window.size(), bytes.size());
            std::memcpy(window.data(), bytes.data(), direct);
            inbox.filled(direct);
            bytes = bytes.subspan(direct);
        }
        inbox.feed(bytes);
        receiver.sweep();
        if (step == cancel_at && !receiver.posted.empty()) {
            inbox.forget(receiver.posted.back());
            receiver.posted.pop_back();
        }
    }
    inbox.fail_transfers();
    receiver.sweep();
    require(receiver.posted.empty());
    return 0;
}
