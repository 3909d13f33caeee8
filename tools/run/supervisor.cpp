#include "tools/run/supervisor.hpp"

#include "lib/base/error.hpp"
#include "tools/run/children.hpp"
#include "tools/run/pipe.hpp"

#include <sys/wait.h>

#include <algorithm>

namespace faro {
namespace {

constexpr std::array passed_on{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

[[noreturn]] void be_supervisor(const std::function<int(const Front&)>& job, const Front& front) {
    int status = 1;
    try {
        adopt_orphans();
        status = job(front);
    } catch (const std::exception& error) {
        fmt::print(stderr, "faro run: {}\n", error.what());
    }
    kill_descendants();
    _exit(status);
}

/// Returns the supervisor's wait status.
int pass_signals(pid_t supervisor, const sigset_t& awaited, const Descriptor& pipe) {
    int status = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        siginfo_t info{};
        const int number = sigwaitinfo(&awaited, &info);
        if (std::ranges::count(passed_on, number) == 0) continue;
        const Signal signal{number, info.si_code == SI_KERNEL && number != SIGHUP};
        // Fails only if the supervisor is gone, which the next round finds.
        [[maybe_unused]] const auto written = write(pipe.get(), &signal, sizeof signal);
    }
    return status;
}

}  // namespace

std::optional<Signal> Front::next_signal() const {
    Signal signal{};
    if (read(signals, &signal, sizeof signal) != sizeof signal) return std::nullopt;
    return signal;
}

int supervise(const std::function<int(const Front&)>& job) {
    Pipe pipe(Pipe::Parent::writes);
    Front front{pipe.child_end(), {}};
    sigset_t awaited;
    sigemptyset(&awaited);
    for (const int number : passed_on) sigaddset(&awaited, number);
    // With SIGTTOU blocked, the supervisor may write to the terminal from its own process group.
    for (const int number : {SIGCHLD, SIGPIPE, SIGTTOU}) sigaddset(&awaited, number);
    sigprocmask(SIG_BLOCK, &awaited, &front.mask);
    // If our parent left it ignored, exit statuses would be thrown away.
    std::signal(SIGCHLD, SIG_DFL);

    // A shell that ran `exec faro run` has left us its background jobs.
    const auto inherited = children();
    adopt_orphans();
    const pid_t supervisor = fork();
    if (supervisor < 0) fail_system("start a process");
    if (supervisor == 0) be_supervisor(job, front);

    const int status = pass_signals(supervisor, awaited, pipe.keep_only_parent_end());
    if (WIFSIGNALED(status)) kill_descendants(inherited);
    return shell_status(status);
}

int shell_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace faro
