// Copying the ranks' output to our own, in whole lines.
#pragma once

#include "lib/base/descriptor.hpp"

#include <array>
#include <string>
#include <vector>

namespace faro {

class OutputRelay {
public:
    /// Lines from `pipe` will go to `stream`, which is standard output or standard error.
    void add(Descriptor pipe, int stream);

    /// Copies until the pipe added last is closed, and then what the others still hold. Blocks
    /// while a reader is slow. Returns false if output was lost.
    [[nodiscard]] bool run();

private:
    struct Source {
        Descriptor pipe;
        int stream;
        std::string unfinished;
    };

    void read_from(Source& source);
    void finish(Source& source);
    void emit(const Source& source, std::string_view text);

    std::vector<Source> sources_;
    /// For each stream, the source whose unfinished line was written last.
    std::array<const Source*, 3> in_mid_line_{};
    /// Standard output and standard error lead to the same place.
    bool merged_ = false;
    bool lost_ = false;
};

}  // namespace faro
