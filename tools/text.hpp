// Laying out what the commands print.
#pragma once

#include <string>
#include <vector>

namespace faro {

using Row = std::vector<std::string>;

/// Aligned columns. Control characters in a cell are spelled out, since it may be anybody's text.
[[nodiscard]] std::string format_table(std::vector<Row> rows);

/// Writes to standard output, or throws.
void print_report(const std::string& text);

}  // namespace faro
