// `faro drop-in`.
#include "lib/base/error.hpp"
#include "tools/commands.hpp"
#include "tools/modules.hpp"

namespace faro {

int drop_in_command() {
    const auto modules = find_module_directory();
    const auto library = modules.value_or("").parent_path() / "libfaro-mpi.so";
    if (!modules || !std::filesystem::exists(library)) {
        fail(ErrorCode::unsupported,
             "this installation has no MPI drop-in; build faro again with Open MPI or MPICH");
    }
    fmt::print("{}\n", library.string());
    if (std::fflush(stdout) != 0) fail_system("write the path");
    return 0;
}

}  // namespace faro
