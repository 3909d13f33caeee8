#include "lib/transport/tcp/tcp.hpp"

#include "lib/transport/tcp/frame_reader.hpp"
#include "lib/transport/tcp/send_queue.hpp"
#include "tests/net/strangers.hpp"
#include "tests/transport/contract.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <random>

namespace faro::test {
namespace {

using State = Transfer::State;
using testing::HasSubstr;

const TransportUnderTest sockets{tcp::open_transport};

INSTANTIATE_TEST_SUITE_P(Tcp, Contract, testing::Values(sockets));

Address listening_at(const Endpoint& self) {
    const auto text = self->describe();
    return address_of(text.substr(text.rfind(' ')));
}

TEST(Tcp, KeepsOneConnectionWhenBothRanksCall) {
    run_endpoints(sockets, {.size = 6}, [](Endpoint& self) {
        const auto before = open_descriptors();
        self.connect();
        self.until([&] { return open_descriptors() == before + 5; });
        self.barrier();
    });
}

TEST(Tcp, ListensOnLoopbackOnlyWhenTold) {
    run_endpoints(
        sockets, {.hosts = {0, 0}},
        [](Endpoint& self) {
            const auto address = listening_at(self);
            EXPECT_TRUE(address.loopback());
            EXPECT_FALSE(connect_to(address_of(fmt::format("host1:{}", address.port))));
            self.connect();
        },
        [](NetworkSetup& setup) { setup.loopback_only = true; });
}

TEST(Tcp, ListensOnlyOnTheInterfaceNamed) {
    run_endpoints(
        sockets, {.hosts = {0, 1}},
        [](Endpoint& self) {
            EXPECT_THAT(self->describe(),
                        testing::StartsWith("eth0 " + Hosts::address(self.rank())));
            EXPECT_FALSE(
                connect_to(address_of(fmt::format("127.0.0.1:{}", listening_at(self).port))));
            self.connect();
        },
        [](NetworkSetup& setup) { setup.interfaces = {"eth0"}; });
}

TEST(Tcp, APeerWithAnotherKeyIsNeverHeard) {
    run_endpoints(
        sockets, {},
        [](Endpoint& self) {
            if (self.rank() == 1) {
                self->send(0, {}, pattern(10, 0));
                self.until([&] { return self.closed.contains(0); });
                EXPECT_EQ(self.closed[0].how, CloseReason::gone);
                EXPECT_THAT(self.closed[0].reason, HasSubstr("another token"));
            }
            self.barrier();
            EXPECT_TRUE(self.messages.empty());
            EXPECT_FALSE(self.closed.contains(1));
        },
        [](NetworkSetup& setup) { setup.key = random_secret(); });
}

TEST(Tcp, GivesUpOnAPeerThatNeverAnswers) {
    run_endpoints(
        sockets, {},
        [](Endpoint& self) {
            if (self.rank() == 0) {
                self->send(1, {}, {});
                self.until([&] { return self.closed.contains(1); });
                EXPECT_THAT(self.closed[1].reason, HasSubstr("silent"));
                EXPECT_EQ(self.closed[1].how, CloseReason::died);
            }
            self.process.sync();
        },
        [](NetworkSetup& setup) { setup.peer_timeout = 50ms; });
}

TEST(Tcp, NamesTheDescriptorLimitWhenCallingOrCalled) {
    for (const int caller : {0, 1}) {
        run_endpoints(sockets, {}, [&](Endpoint& self) {
            rlimit limit{};
            getrlimit(RLIMIT_NOFILE, &limit);
            const rlimit low{3, limit.rlim_max};
            if (self.rank() == 0) must(setrlimit(RLIMIT_NOFILE, &low), "setrlimit");
            if (self.rank() == caller) self->send(1 - caller, {}, {});
            if (self.rank() == 0) {
                self.until([&] { return self.failure.has_value(); });
                setrlimit(RLIMIT_NOFILE, &limit);
                EXPECT_THAT(std::exchange(self.failure, std::nullopt),
                            Is(ErrorCode::out_of_resources, "limit of 3 open descriptors"));
            }
            self.barrier();
        });
    }
}

TEST(Tcp, ReportsEachFailureThatCostsAPeer) {
    run_endpoints(sockets, {.size = 3}, [](Endpoint& self) {
        if (self.rank() == 0) {
            rlimit limit{};
            getrlimit(RLIMIT_NOFILE, &limit);
            const rlimit low{3, limit.rlim_max};
            must(setrlimit(RLIMIT_NOFILE, &low), "setrlimit");
            self->send(1, {}, {});
            const auto first = std::exchange(self.failure, std::nullopt);
            self->send(2, {}, {});
            setrlimit(RLIMIT_NOFILE, &limit);
            EXPECT_THAT(first, Is(ErrorCode::out_of_resources));
            EXPECT_THAT(std::exchange(self.failure, std::nullopt), Is(ErrorCode::out_of_resources));
        }
        self.barrier();
    });
}

TEST(Tcp, AForkedChildDoesNotCloseTheStream) {
    run_endpoints(sockets, {}, [](Endpoint& self) {
        self.connect();
        const auto child = fork();
        if (child == 0) {
            self.transport.reset();
            _exit(0);
        }
        waitpid(child, nullptr, 0);
        self.barrier();
        self.connect();
    });
}

/// Both ends of a stream, with no socket between them.
class Frames : public testing::Test {
protected:
    /// Moves up to `count` bytes, into the window if `direct`.
    void move(std::size_t count, bool direct = false) {
        tcp::SendQueue::Parts parts;
        Bytes bytes;
        for (const auto& part : send_queue.gather(parts)) {
            const auto* begin = static_cast<const std::byte*>(part.iov_base);
            bytes.insert(bytes.end(), begin, begin + std::min(part.iov_len, count - bytes.size()));
        }
        send_queue.advance(bytes.size());
        const auto window = direct ? frame_reader.window() : std::span<std::byte>();
        const auto placed = std::min(window.size(), bytes.size());
        std::copy_n(bytes.begin(), placed, window.begin());
        if (placed > 0) frame_reader.filled(placed);
        frame_reader.feed(ByteView(bytes).subspan(placed));
    }

    Transfer& add(Envelope envelope, Bytes& memory) {
        auto& transfer = sent.emplace_back();
        transfer.envelope = envelope;
        transfer.data = memory;
        transfer.state = State::active;
        send_queue.add(transfer);
        return transfer;
    }

    void queue(Envelope envelope, ByteView body) {
        send_queue.queue({.length = static_cast<std::uint32_t>(body.size()), .envelope = envelope},
                         body);
    }

    Recorder handler;
    tcp::FrameReader frame_reader{0, handler};
    tcp::SendQueue send_queue;
    std::list<Transfer> sent;
};

TEST_F(Frames, SurviveBeingCutAnywhere) {
    std::minstd_rand random(1);
    const auto any_size = [&](int bits) { return 1 + random() % (1U << (random() % bits)); };
    for (std::uint64_t round = 0; round < 60; ++round) {
        auto memory = pattern(any_size(23), round);
        const auto& received = handler.post(0, {round, 0}, memory.size());
        add({round, 0}, memory);
        std::vector<Bytes> messages;
        while (!send_queue.empty()) {
            if (messages.size() < 12 && random() % 2 == 0) {
                queue({}, messages.emplace_back(pattern(any_size(18) - 1, random())));
            }
            move(any_size(20), random() % 2 == 0);
        }
        ASSERT_TRUE(received.is(State::done) && sent.back().is(State::done));
        ASSERT_TRUE(as_text(received.memory) == as_text(memory));
        ASSERT_EQ(handler.messages.size(), messages.size());
        for (std::size_t n = 0; n < messages.size(); ++n) {
            ASSERT_TRUE(handler.messages[n].bytes == messages[n]);
        }
        handler.messages.clear();
    }
}

TEST_F(Frames, AMessageOvertakesATransferThatShowsSignsOfLife) {
    Bytes memory(3 * tcp::longest_piece);
    handler.post(0, {}, memory.size());
    add({}, memory);
    move(100);
    queue({}, {});
    while (handler.messages.empty()) move(64 * KiB);
    EXPECT_EQ(handler.messages[0].awaited, 1U);
    EXPECT_GT(handler.signs_of_life[0], 10);
}

TEST_F(Frames, ACancelledTransferArrivesRightOrNotAtAll) {
    for (const auto size : {tcp::longest_piece, tcp::longest_piece + 1}) {
        for (const std::size_t moved : {5, 500}) {
            auto memory = pattern(size, 1);
            const auto& received = handler.post(0, {size, moved}, size);
            const auto& transfer = add({size, moved}, memory);
            move(moved);
            send_queue.forget(transfer);
            memory.assign(1, {});
            add({}, memory);
            while (!send_queue.empty()) move(MiB);
            EXPECT_TRUE(size == tcp::longest_piece
                            ? received.is(State::done) && received.memory == pattern(size, 1)
                            : received.is(State::failed));
        }
    }
}

TEST_F(Frames, AMalformedHeaderBreaksTheStream) {
    using enum tcp::FrameHeader::Kind;
    for (const auto& header :
         std::vector<tcp::FrameHeader>{{message, longest_message + 1},
                                       {first_piece, tcp::longest_piece + 1, UINT64_MAX},
                                       {first_piece, 2, 1},
                                       {first_piece, 0, 0},
                                       {next_piece, 1},
                                       {static_cast<tcp::FrameHeader::Kind>(9)}}) {
        tcp::FrameReader fresh(0, handler);
        fresh.feed(bytes_of(header));
        EXPECT_EQ(fresh.state(), tcp::FrameReader::State::broken);
    }
}

}  // namespace
}  // namespace faro::test
