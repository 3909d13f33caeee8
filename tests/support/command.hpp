// Child processes that cannot hang a test or outlive it.
//
//   const auto result = run({built("tools/faro"), "settings"}, {.environment = {"FARO_LOG=info"}});
//   EXPECT_EQ(result.status, 0) << result;
//
//   Child server({"sleep", "100"});
//   server.signal(SIGTERM);
//   EXPECT_EQ(server.wait().status, 128 + SIGTERM);
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace faro::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A path in the build tree, and one in the source tree.
[[nodiscard]] std::string built(std::string_view path);
[[nodiscard]] std::string source(std::string_view path);

/// Whether `condition` came true within `patience`.
[[nodiscard]] bool eventually(const std::function<bool()>& condition,
                              Clock::duration patience = 30s);

/// A port that is free now, and that the kernel gives to no outgoing connection.
[[nodiscard]] int free_port();

/// Throws std::system_error if a system call's result is negative, and otherwise returns it.
int must(long result, const char* call);

/// Applies entries such as "NAME=value" to this process. A bare "NAME" is removed.
void change_environment(const std::vector<std::string>& entries);

/// A file with no name that any number of processes append to.
class Capture {
public:
    Capture();
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    ~Capture();

    [[nodiscard]] int descriptor() const { return file_; }
    void append(std::string_view text) const;
    [[nodiscard]] std::string text() const;

private:
    int file_;
};

/// A forked process at the head of its own process group, which is killed with this object or with
/// the thread that made it.
class Fork {
public:
    explicit Fork(const std::function<void()>& body);
    Fork(const Fork&) = delete;
    Fork& operator=(const Fork&) = delete;
    ~Fork();

    [[nodiscard]] pid_t pid() const { return pid_; }

    /// Once it has ended: its exit status, or 128 plus the signal that killed it.
    [[nodiscard]] std::optional<int> status() const;

private:
    pid_t parent_;
    pid_t pid_;
};

struct CommandOptions {
    /// As for change_environment().
    std::vector<std::string> environment{};
    std::string input{};
    std::string directory{};
    Clock::duration deadline = 60s;
};

struct CommandResult {
    /// The exit status, or 128 plus the signal. 127 if the program was not found.
    int status = 0;
    std::string out;
    std::string err;
};
std::ostream& operator<<(std::ostream& stream, const CommandResult& result);

/// A command that runs beside the test.
class Child {
public:
    explicit Child(const std::vector<std::string>& command, const CommandOptions& options = {});

    [[nodiscard]] pid_t pid() const { return process_.pid(); }
    [[nodiscard]] bool running() const { return !process_.status(); }
    void signal(int number) const;

    /// What it has written so far.
    [[nodiscard]] std::string out() const { return out_.text(); }
    [[nodiscard]] std::string err() const { return err_.text(); }

    /// Waits for the end. Passing the deadline fails the test, with status 124.
    CommandResult wait();

private:
    std::string name_;
    Clock::time_point deadline_;
    Capture out_;
    Capture err_;
    Fork process_;
};

CommandResult run(const std::vector<std::string>& command, const CommandOptions& options = {});

/// run() for a line of bash.
CommandResult shell(const std::string& script, const CommandOptions& options = {});

/// A new, empty directory, removed with its content.
class TemporaryDirectory {
public:
    TemporaryDirectory();
    TemporaryDirectory(const TemporaryDirectory&) = delete;
    TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
    ~TemporaryDirectory();

    [[nodiscard]] const std::string& path() const { return path_; }

    /// Makes a file in it, and returns the file's path.
    [[nodiscard]] std::string write(std::string_view name, std::string_view content) const;

private:
    pid_t owner_;
    std::string path_;
};

}  // namespace faro::test
