// Reading the small text files under /proc and /sys.
#pragma once

#include "lib/base/units.hpp"

#include <fstream>
#include <string>

namespace faro {

/// The file's text without surrounding blanks, or nothing if it cannot be read.
[[nodiscard]] inline std::string read_system_file(const std::string& path) {
    std::ifstream file(path);
    std::string text;
    std::getline(file, text, '\0');
    return std::string(trim(text));
}

}  // namespace faro
