// The runtimes that must still leave their jobs when the process exits.
#pragma once

namespace faro {

class Runtime;

struct ExitList {
    static void add(Runtime& runtime);

    /// Returns once the exit handler is not using the runtime.
    static void remove(Runtime& runtime);
};

}  // namespace faro
