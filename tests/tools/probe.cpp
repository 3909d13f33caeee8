// Prints what rank 0 says of its placement, and then what the kernel says of its memory.
#include <faro/faro.hpp>

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

int main() {
    const unsigned long first_node = 1;
    if (std::getenv("INTERLEAVE") != nullptr) {
        syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 2);
    }
    const auto comm = faro::Communicator::from_environment();
    if (comm.rank() > 0) return 0;
    std::cout << comm.describe() << std::ifstream("/proc/self/numa_maps").rdbuf();
}
