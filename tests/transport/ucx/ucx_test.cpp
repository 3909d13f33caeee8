// What is peculiar to UCX. The promises common to all transports are tested by the contract.
#include "lib/transport/ucx/ucx.hpp"

#include "lib/base/settings.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <map>

namespace faro::test {
namespace {

using State = Transfer::State;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Rank final : public Sink {
public:
    explicit Rank(Process& self, std::vector<std::string> interfaces = {}, bool loopback = false)
        : ucx(open_ucx({self.rank(),
                        self.size(),
                        {},
                        loopback || !self.job().on_hosts(),
                        std::move(interfaces)},
                       false, *this)) {
        ucx->introduce(self.allgather(ucx->card()));
    }

    /// Sleeps whenever the transport allows, so a lost wake-up passes the job's deadline.
    void until(const std::function<bool()>& condition) const {
        while (!condition()) {
            if (!ucx->arm() || condition()) continue;
            pollfd wanted{ucx->descriptor(), POLLIN, 0};
            ::poll(&wanted, 1, -1);
        }
    }

    void greet(int peer) {
        ucx->send(peer, {}, as_bytes("hello"));
        until([&] { return !messages.empty(); });
        EXPECT_THAT(std::exchange(messages, {}), ElementsAre("hello"));
    }

    void deliver(int /*peer*/, Tag /*tag*/, Bytes message) override {
        messages.emplace_back(as_text(message));
    }
    Transfer* claim(int /*peer*/, Tag /*tag*/, std::size_t /*bytes*/) override {
        return std::exchange(posted, nullptr);
    }
    void heard(int /*peer*/) override { ++signs_of_life; }
    void parted(int peer, Parting how, std::string reason) override {
        EXPECT_EQ(how, Parting::gone) << reason;
        partings[peer] = std::move(reason);
    }
    void broke(const Error& error) override { ADD_FAILURE() << error.what(); }

    std::vector<std::string> messages;
    std::map<int, std::string> partings;
    Transfer* posted = nullptr;
    int signs_of_life = 0;
    std::unique_ptr<NetworkTransport> ucx;
};

/// An active transfer, too large to finish unless both sides work at it.
struct Bulk : Transfer {
    static constexpr std::size_t size = 256 * MiB;

    explicit Bulk(int other) {
        peer = other;
        data = {static_cast<std::byte*>(memory.get()), size};
        state = State::active;
    }
    /// From here on, any touch of the memory is a crash.
    void seal() const { must(mprotect(memory.get(), size, PROT_NONE), "mprotect"); }

    std::shared_ptr<void> memory = map_shared(size);
};

std::optional<Error> error_of_opening(bool for_rdma = false, int size = 1) {
    struct Deaf final : Sink {
        void deliver(int /*peer*/, Tag /*tag*/, Bytes /*message*/) override {}
        Transfer* claim(int /*peer*/, Tag /*tag*/, std::size_t /*bytes*/) override { return {}; }
        void heard(int /*peer*/) override {}
        void parted(int /*peer*/, Parting /*how*/, std::string /*reason*/) override {}
        void broke(const Error& /*error*/) override {}
    } sink;
    const bool loopback = !environment("UCX_NET_DEVICES");
    return error_of([&] { (void)open_ucx({0, size, {}, loopback, {}}, for_rdma, sink); });
}

using Handler = void (*)(int);

std::vector<Handler> signal_handlers() {
    std::vector<Handler> handlers;
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        handlers.push_back(action.sa_handler);
    }
    return handlers;
}

TEST(Ucx, LeavesSignalHandlersAsItFoundThem) {
    run_processes({.size = 2}, [](Process& self) {
        std::signal(SIGBUS, [](int) {});
        std::signal(SIGHUP, SIG_IGN);
        const auto handlers = signal_handlers();
        stack_t before{};
        sigaltstack(nullptr, &before);
        {
            Rank rank(self);
            rank.greet(1 - self.rank());
            EXPECT_EQ(signal_handlers(), handlers);
        }
        EXPECT_EQ(signal_handlers(), handlers);
        stack_t after{};
        sigaltstack(nullptr, &after);
        EXPECT_EQ(after.ss_sp, before.ss_sp);
    });
}

// Rank 1 stops in the middle of a transfer each way, and wakes up after rank 0 has cut it.
TEST(Ucx, GivesBuffersBackForGoodWhenAStoppedPeerIsCut) {
    const Shared<std::atomic<bool>> stopping;
    const auto outcome = run_processes({.size = 3}, [&](Process& self) {
        Bulk out(1 - self.rank());
        Bulk in(1 - self.rank());
        Rank rank(self);
        if (self.rank() == 2) return rank.greet(0);
        rank.posted = &in;
        rank.ucx->start(out);
        if (self.rank() == 1) {
            rank.until([&] { return rank.signs_of_life > 8; });
            *stopping = true;
            self.stop();
            for (const auto end = Clock::now() + 300ms; Clock::now() < end;) rank.ucx->poll(-1);
            return;
        }
        while (rank.ucx->poll(-1) || !*stopping) continue;
        ASSERT_TRUE(out.is(State::active) && in.is(State::active));

        rank.ucx->cut(1);
        rank.until([&] { return out.is(State::failed) && in.is(State::failed); });
        out.seal();
        in.seal();
        for (const auto end = Clock::now() + 300ms; Clock::now() < end;) {
            self.signal(1, SIGCONT);
            rank.ucx->poll(-1);
        }
        rank.greet(2);
        EXPECT_FALSE(rank.partings.contains(1));
    });
    EXPECT_THAT(outcome.output, IsEmpty());
}

TEST(Ucx, ClosesThoughAPeerHasNeverAnswered) {
    run_processes({.size = 2}, [](Process& self) {
        Bulk out(1);
        {
            Rank rank(self);
            if (self.rank() == 1) self.stop();
            self.sync();
            rank.ucx->send(1, {}, out.data.first(16 * MiB));
            rank.ucx->start(out);
        }
        EXPECT_TRUE(out.is(State::failed));
    });
}

TEST(Ucx, ReportsAKilledPeerWithoutPrintingAnything) {
    const auto outcome = run_processes({.size = 2}, [](Process& self) {
        Bulk out(1 - self.rank());
        Bulk in(1 - self.rank());
        Rank rank(self);
        rank.posted = &in;
        rank.ucx->start(out);
        rank.until([&] { return rank.signs_of_life > 8 || !rank.partings.empty(); });
        if (self.rank() == 1) self.die();
        rank.until([&] { return out.is(State::failed) && in.is(State::failed); });
        rank.until([&] { return rank.partings.contains(1); });
        EXPECT_THAT(rank.partings[1], HasSubstr("over UCX"));
    });
    EXPECT_THAT(outcome.output, IsEmpty());
}

TEST(Ucx, LogsToStandardErrorWhenAsked) {
    run_processes({.size = 1, .environment = {"UCX_LOG_LEVEL=info"}}, [](Process&) {
        const Capture out;
        const Capture err;
        must(dup2(out.descriptor(), STDOUT_FILENO), "dup2");
        must(dup2(err.descriptor(), STDERR_FILENO), "dup2");
        change_environment({"UCX_NET_DEVICES=absent0", "UCX_TLS=tcp"});
        EXPECT_THAT(error_of_opening(), Is(ErrorCode::unsupported, "start on absent0.*not avail"));
        std::fflush(stdout);
        EXPECT_THAT(out.text(), Not(HasSubstr("absent0")));
        EXPECT_THAT(err.text(), HasSubstr("absent0"));
    });
}

TEST(Ucx, RefusesSegmentsThatWouldCrashAPeer) {
    run_processes({.size = 2}, [](Process& self) {
        change_environment({self.rank() == 0 ? "UCX_TCP_TX_SEG_SIZE=1m" : "UCX_RX_SEG_SIZE=32k"});
        EXPECT_THAT(error_of([&] { const Rank rank(self); }),
                    Is(ErrorCode::mismatch, "1 MiB on rank 0.*32 KiB on rank 1"));
        change_environment({"UCX_TCP_TX_SEG_SIZE=large"});
        EXPECT_THAT(error_of_opening(), Is(ErrorCode::invalid_argument, "TX_SEG_SIZE.*large"));
    });
}

TEST(Ucx, RefusesADescriptorLimitThatWouldCloseItsListener) {
    run_processes({.size = 1}, [](Process&) {
        const rlimit low{256, 256};
        must(setrlimit(RLIMIT_NOFILE, &low), "setrlimit");
        EXPECT_THAT(error_of_opening(false, 500), Is(ErrorCode::out_of_resources, "256.*ulimit"));
    });
}

TEST(Ucx, DoesNotFallBackOnTcpWhenChosenForRdma) {
    run_processes({.size = 1, .environment = {"UCX_NET_DEVICES=eth0"}, .hosts = {0}}, [](Process&) {
        EXPECT_THAT(error_of_opening(true), Is(ErrorCode::unsupported, "cannot start on eth0"));
    });
}

std::string listeners() {
    return shell("ss -Hltn | awk '{ sub(/:[0-9]+$/, \"\", $4); print $4 }' | sort -u").out;
}

TEST(Ucx, ListensOnLoopbackOnlyInAJobOfOneHost) {
    run_processes({.size = 1, .environment = {"UCX_NET_DEVICES=all"}, .hosts = {0}},
                  [](Process& self) {
                      const Rank rank(self, {}, true);
                      EXPECT_EQ(listeners(), "127.0.0.1\n");
                  });
}

TEST(Ucx, ChoosesTheInterfaceThatReachesThePeers) {
    if (const auto why = why_no_hosts()) GTEST_SKIP() << *why;
    const Hosts hosts(2);
    for (const int host : {0, 1}) {
        const auto result = hosts.shell(host, R"(set -e
            ip link add docker0 type veth peer name container; ip link set container up
            ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
            ip route add default via 172.17.0.2)");
        ASSERT_EQ(result.status, 0) << result;
    }
    run_processes({.size = 2, .hosts = {0, 1}, .network = &hosts}, [](Process& self) {
        {
            Rank rank(self);
            rank.greet(1 - self.rank());
            EXPECT_THAT(rank.ucx->describe(), testing::EndsWith("eth0"));
            EXPECT_EQ(listeners(), Hosts::address(self.rank()) + "\n");
        }
        const Rank told(self, {"docker0"});
        EXPECT_EQ(listeners(), "172.17.0.1\n");
    });
}

}  // namespace
}  // namespace faro::test
