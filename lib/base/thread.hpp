// Threads that stay out of the host program's way.
#pragma once

#include <functional>
#include <thread>

namespace faro {

/// Starts a thread that takes none of the process's signals. `name` has at most 15 characters.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace faro
