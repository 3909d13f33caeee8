#include "tools/run/relay.hpp"

#include "lib/base/error.hpp"
#include "lib/base/log.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace faro {
namespace {

/// A longer line goes out in pieces, so that binary output cannot fill the memory.
constexpr std::size_t longest_line = std::size_t{64} << 20;

bool same_file(int one, int other) {
    struct stat first {};
    struct stat second {};
    return fstat(one, &first) == 0 && fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool write_all(int stream, std::string_view text) {
    while (!text.empty()) {
        const auto written = write(stream, text.data(), text.size());
        if (written >= 0) {
            text.remove_prefix(written);
        } else if (errno == EAGAIN) {
            pollfd room{stream, POLLOUT, 0};
            poll(&room, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

std::size_t bytes_waiting(const Descriptor& pipe) {
    int count = 0;
    return ioctl(pipe.get(), FIONREAD, &count) == 0 ? count : 0;
}

}  // namespace

void OutputRelay::add(Descriptor pipe, int stream) {
    sources_.push_back({std::move(pipe), stream, {}});
}

bool OutputRelay::run() {
    merged_ = same_file(STDOUT_FILENO, STDERR_FILENO);
    std::vector<pollfd> polled(sources_.size());
    while (sources_.back().pipe) {
        for (std::size_t at = 0; at < polled.size(); ++at) {
            polled[at] = {sources_[at].pipe.get(), POLLIN, 0};
        }
        poll(polled.data(), polled.size(), -1);
        for (std::size_t at = 0; at < polled.size(); ++at) {
            if (polled[at].revents != 0) read_from(sources_[at]);
            if ((polled[at].revents & POLLHUP) != 0) finish(sources_[at]);
        }
    }
    // A process outside the job may have been handed a pipe, so their ends are not awaited.
    for (auto& source : sources_) finish(source);
    return !lost_;
}

void OutputRelay::read_from(Source& source) {
    auto& text = source.unfinished;
    const auto known = text.size();
    text.resize(known + bytes_waiting(source.pipe));
    const auto count = read(source.pipe.get(), text.data() + known, text.size() - known);
    text.resize(known + std::max<ssize_t>(count, 0));

    const auto newline = std::string_view(text).substr(known).rfind('\n');
    std::size_t ready = text.size() > longest_line ? text.size() : 0;
    if (newline != std::string_view::npos) ready = known + newline + 1;
    emit(source, std::string_view(text).substr(0, ready));
    text.erase(0, ready);
}

void OutputRelay::finish(Source& source) {
    read_from(source);
    emit(source, std::exchange(source.unfinished, {}));
    source.pipe = {};
}

void OutputRelay::emit(const Source& source, std::string_view text) {
    if (text.empty() || !source.pipe) return;
    auto& last = in_mid_line_.at(merged_ ? STDOUT_FILENO : source.stream);
    const bool interrupts = last != nullptr && last != &source;
    last = text.ends_with('\n') ? nullptr : &source;
    if (write_all(source.stream, interrupts ? "\n" : "") && write_all(source.stream, text)) return;

    if (errno != EPIPE && !std::exchange(lost_, true)) {
        Log().warn("cannot write the ranks' output: {}", errno_text(errno));
    }
    // The rank's next write fails, as it would with no relay. The last pipe marks the job's end.
    for (auto& other : std::span(sources_).first(sources_.size() - 1)) {
        if (other.stream == source.stream) other.pipe = {};
    }
}

}  // namespace faro
