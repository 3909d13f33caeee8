#include "tools/run/job.hpp"

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/thread.hpp"
#include "lib/topology/site.hpp"
#include "tools/run/children.hpp"
#include "tools/run/pipe.hpp"
#include "tools/run/rank.hpp"
#include "tools/run/relay.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <map>

namespace faro {
namespace {

/// Survivors learn of a death within this time, and may want to print their own errors.
constexpr Duration time_to_notice = 1s;
/// Between SIGTERM and SIGKILL.
constexpr Duration time_to_clean_up = 2s;

Descriptor watch_children() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return Descriptor::open("watch the ranks", [&] { return signalfd(-1, &set, SFD_CLOEXEC); });
}

std::string describe_end(int wait_status) {
    if (WIFEXITED(wait_status)) {
        return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
    }
    const int number = WTERMSIG(wait_status);
    return fmt::format("was killed by signal {} ({})", number, strsignal(number));
}

/// Watches the processes. It never writes to our own output, where a slow reader could block it.
class Watch {
public:
    Watch(std::map<pid_t, int> ranks, bool keep_going, int reports)
        : running_(std::move(ranks)), keep_going_(keep_going), reports_(reports) {}

    /// Returns the job's status when no process is left, or when the rest are due for SIGKILL.
    int run(const Front& front) {
        while (stage_ != Stage::over) {
            std::array<pollfd, 2> polled{{{front.signals, POLLIN, 0}, {exits_.get(), POLLIN, 0}}};
            const auto left = std::clamp<Duration>(deadline_ - Clock::now(), 0s, 1h);
            poll(polled.data(), polled.size(), static_cast<int>(left / 1ms) + 1);
            if (polled[0].revents != 0) pass_on(front.next_signal());
            if (polled[1].revents != 0) reap();
            if (stage_ != Stage::over && Clock::now() >= deadline_) escalate();
        }
        for (const auto& [pid, rank] : running_) kill(pid, SIGKILL);
        return status_;
    }

private:
    enum class Stage { running, ending, terminated, over };

    void pass_on(std::optional<Signal> signal) {
        const bool interrupt = signal && signal->typed && signal->number == SIGINT;
        if (!signal || (interrupt && std::exchange(interrupted_, true))) {
            if (status_ == 0) status_ = 128 + SIGINT;
            stage_ = Stage::over;
        } else if (!signal->typed) {
            for (const auto& [pid, rank] : running_) kill(pid, signal->number);
        }
    }

    void reap() {
        // Of several exits the signal names the first, and waitpid(-1) the oldest child.
        signalfd_siginfo first{};
        int status = 0;
        if (read(exits_.get(), &first, sizeof first) == sizeof first) {
            const auto pid = static_cast<pid_t>(first.ssi_pid);
            if (pid > 0 && waitpid(pid, &status, WNOHANG) == pid) note_end(pid, status);
        }
        pid_t pid = 0;
        while ((pid = waitpid(-1, &status, WNOHANG)) > 0) note_end(pid, status);
        if (pid < 0) stage_ = Stage::over;
    }

    void note_end(pid_t pid, int wait_status) {
        const auto rank = running_.extract(pid);
        if (!rank || stage_ >= Stage::terminated) return;
        if (wait_status != 0) {
            report(
                fmt::format("rank {} (pid {}) {}", rank.mapped(), pid, describe_end(wait_status)));
            if (status_ == 0) status_ = shell_status(wait_status);
        }
        if (stage_ == Stage::running && (running_.empty() || (status_ != 0 && !keep_going_))) {
            stage_ = Stage::ending;
            deadline_ = Clock::now() + time_to_notice;
        }
    }

    void escalate() {
        if (stage_ == Stage::terminated) {
            stage_ = Stage::over;
            return;
        }
        std::vector<int> ranks;
        for (const auto& [pid, rank] : running_) ranks.push_back(rank);
        std::ranges::sort(ranks);
        if (!ranks.empty()) report(fmt::format("ending {}", name_ranks(ranks)));
        for (const pid_t pid : children()) kill(pid, SIGTERM);
        stage_ = Stage::terminated;
        deadline_ = Clock::now() + time_to_clean_up;
    }

    void report(std::string_view text) const {
        const auto line = fmt::format("faro run: {}\n", text);
        [[maybe_unused]] const auto written = write(reports_, line.data(), line.size());
    }

    std::map<pid_t, int> running_;
    bool keep_going_;
    int reports_;
    Descriptor exits_ = watch_children();
    Stage stage_ = Stage::running;
    Instant deadline_ = Clock::now() + forever;
    bool interrupted_ = false;
    int status_ = 0;
};

/// Waits for a slow reader of the last output, unless a signal says to stop.
int await_output(std::future<bool>& complete, const Front& front, int status) {
    while (complete.wait_for(100ms) != std::future_status::ready) {
        pollfd polled{front.signals, POLLIN, 0};
        if (poll(&polled, 1, 0) <= 0) continue;
        const auto signal = front.next_signal();
        if (signal && (signal->number == SIGUSR1 || signal->number == SIGUSR2)) continue;
        return status != 0 || !signal ? status : 128 + signal->number;
    }
    return status == 0 && !complete.get() ? 1 : status;
}

}  // namespace

int run_job(const RunArguments& arguments, const Front& front) {
    std::optional<Binding> binding;
    if (arguments.bind) binding.emplace(host_hardware(), own_claim(), arguments.ranks);
    OutputRelay relay;
    std::map<pid_t, int> ranks;
    for (int rank = 0; rank < arguments.ranks; ++rank) {
        const auto cores = binding ? binding->claims[rank].processors : Processors{};
        auto started = start_rank(rank, arguments.program, cores, front.mask);
        if (started.failure != 0) {
            return explain_failed_start("run", arguments.program.front(), started.failure);
        }
        ranks[started.pid] = rank;
        relay.add(std::move(started.output), STDOUT_FILENO);
        relay.add(std::move(started.errors), STDERR_FILENO);
    }
    if (binding && !binding->why_unbound.empty()) {
        const auto line = fmt::format("faro run: {}\n", binding->why_unbound);
        static_cast<void>(std::fputs(line.c_str(), stderr));
    }
    // The ranks stay in the front's process group, and so keep the terminal. The supervisor leaves,
    // to outlive a SIGKILL to that group.
    setpgid(0, 0);

    std::future<bool> complete;
    int status = 0;
    {
        Pipe reports(Pipe::Parent::reads);
        fcntl(reports.child_end(), F_SETFL, O_NONBLOCK);
        relay.add(reports.take_parent_end(), STDERR_FILENO);
        auto copy = std::make_shared<std::packaged_task<bool()>>(
            [relay = std::move(relay)]() mutable { return relay.run(); });
        complete = copy->get_future();
        start_thread("faro-output", [copy] { (*copy)(); }).detach();
        status = Watch(std::move(ranks), arguments.keep_going, reports.child_end()).run(front);
        kill_descendants();
    }
    return await_output(complete, front, status);
}

}  // namespace faro
