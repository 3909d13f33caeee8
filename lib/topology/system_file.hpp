// Reading the small text files under /proc and /sys.
#pragma once

#include "lib/base/units.hpp"

#include <fstream>
#include <sstream>
#include <string>

namespace faro {

/// The file's text without surrounding blanks, or nothing if it cannot be read.
[[nodiscard]] inline std::string read_system_file(const std::string& path) {
    std::ifstream file(path);
    std::string text;
    std::getline(file, text, '\0');
    return std::string(trim(text));
}

/// The rest of the line that starts with `label`.
[[nodiscard]] inline std::string field_of(const std::string& text, std::string_view label) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with(label)) return std::string(trim(line.substr(label.size())));
    }
    return {};
}

}  // namespace faro
