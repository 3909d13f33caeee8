#include "tests/support/command.hpp"

#include <gtest/gtest.h>

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <thread>

namespace faro::test {
namespace {

[[noreturn]] void execute(std::vector<std::string> command, const CommandOptions& options,
                          const Capture& out, const Capture& err) {
    const Capture input;
    input.append(options.input);
    must(lseek(input.descriptor(), 0, SEEK_SET), "lseek");
    must(dup2(input.descriptor(), STDIN_FILENO), "dup2");
    must(dup2(out.descriptor(), STDOUT_FILENO), "dup2");
    must(dup2(err.descriptor(), STDERR_FILENO), "dup2");
    if (!options.directory.empty()) must(chdir(options.directory.c_str()), "chdir");
    change_environment(options.environment);
    std::vector<char*> words(command.size() + 1);
    for (std::size_t at = 0; at < command.size(); ++at) words[at] = command[at].data();
    execvp(words[0], words.data());
    std::perror(words[0]);
    _exit(127);
}

}  // namespace

std::string built(std::string_view path) {
    return BUILD_ROOT "/" + std::string(path);
}

std::string source(std::string_view path) {
    return SOURCE_ROOT "/" + std::string(path);
}

bool eventually(const std::function<bool()>& condition, Clock::duration patience) {
    const auto start = Clock::now();
    while (!condition()) {
        const auto waited = Clock::now() - start;
        if (waited > patience) return false;
        std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 8, 200us, 10ms));
    }
    return true;
}

int free_port() {
    constexpr int first = 10'000;
    constexpr int count = 20'000;
    // Test programs that run side by side start far apart.
    static int next = getpid() % count * 997;
    for (int attempt = 0; attempt < count; ++attempt) {
        const int port = first + next++ % count;
        const int probe = must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
        sockaddr_in address{};
        address.sin_family = AF_INET;
        address.sin_port = htons(static_cast<std::uint16_t>(port));
        const int bound = bind(probe, reinterpret_cast<sockaddr*>(&address), sizeof address);
        close(probe);
        if (bound == 0) return port;
    }
    throw std::runtime_error("no port is free");
}

int must(long result, const char* call) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), call);
    return static_cast<int>(result);
}

void change_environment(const std::vector<std::string>& entries) {
    for (const auto& entry : entries) {
        if (const auto equals = entry.find('='); equals == std::string::npos) {
            unsetenv(entry.c_str());
        } else {
            setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
        }
    }
}

Capture::Capture() : file_(must(memfd_create("capture", MFD_CLOEXEC), "memfd_create")) {
    must(fcntl(file_, F_SETFL, O_APPEND), "fcntl");
}

Capture::~Capture() {
    close(file_);
}

void Capture::append(std::string_view text) const {
    must(write(file_, text.data(), text.size()), "write");
}

std::string Capture::text() const {
    std::string text;
    std::array<char, 16384> piece{};
    while (const int bytes = must(
               pread(file_, piece.data(), piece.size(), static_cast<off_t>(text.size())), "read")) {
        text.append(piece.data(), bytes);
    }
    return text;
}

Fork::Fork(const std::function<void()>& body) : parent_(getpid()) {
    std::fflush(nullptr);
    pid_ = must(fork(), "fork");
    // Both sides set the group, since either may run first.
    setpgid(pid_, pid_);
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // In a new PID namespace the parent shows as 0.
    if (getppid() != parent_ && getppid() != 0) _exit(1);
    try {
        body();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "uncaught exception: %s\n", error.what());
        _exit(1);
    } catch (...) {
        _exit(1);
    }
    _exit(0);
}

Fork::~Fork() {
    if (getpid() != parent_) return;
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
}

std::optional<int> Fork::status() const {
    siginfo_t info{};
    // Left unreaped, so that its number cannot pass to a stranger whom the destructor would kill.
    must(waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT), "waitid");
    if (info.si_pid == 0) return std::nullopt;
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

std::ostream& operator<<(std::ostream& stream, const CommandResult& result) {
    return stream << "status " << result.status << "\nstdout:\n"
                  << result.out << "stderr:\n"
                  << result.err;
}

Child::Child(const std::vector<std::string>& command, const CommandOptions& options)
    : name_(testing::PrintToString(command)),
      deadline_(Clock::now() + options.deadline),
      process_([&] { execute(command, options, out_, err_); }) {}

void Child::signal(int number) const {
    must(kill(pid(), number), "kill");
}

CommandResult Child::wait() {
    const auto ended = [this] { return !running(); };
    if (eventually(ended, deadline_ - Clock::now())) return {*process_.status(), out(), err()};
    // A launcher gets the chance to end ranks that it put in other process groups.
    kill(-pid(), SIGTERM);
    if (!eventually(ended, 5s)) kill(-pid(), SIGKILL);
    CommandResult result{124, out(), err()};
    ADD_FAILURE() << name_ << " passed its deadline: " << result;
    return result;
}

CommandResult run(const std::vector<std::string>& command, const CommandOptions& options) {
    return Child(command, options).wait();
}

CommandResult shell(const std::string& script, const CommandOptions& options) {
    return run({"bash", "-c", script}, options);
}

TemporaryDirectory::TemporaryDirectory()
    : owner_(getpid()), path_(std::filesystem::temp_directory_path() / "faro-test-XXXXXX") {
    must(mkdtemp(path_.data()) != nullptr ? 0 : -1, "mkdtemp");
}

TemporaryDirectory::~TemporaryDirectory() {
    std::error_code ignored;
    if (getpid() == owner_) std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryDirectory::write(std::string_view name, std::string_view content) const {
    auto file = path_ + "/" + std::string(name);
    std::ofstream(file, std::ios::binary) << content;
    return file;
}

}  // namespace faro::test
