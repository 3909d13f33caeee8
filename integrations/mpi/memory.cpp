// MPI_Alloc_mem from the shared heap, which ranks of one host read with one plain copy.
#include "integrations/mpi/job.hpp"

#include <mutex>
#include <unordered_map>

namespace faro::dropin {
namespace {

class Allocations {
public:
    /// Never destroyed: a program may free memory from an exit handler.
    static Allocations& instance() {
        static auto& allocations = *new Allocations;
        return allocations;
    }

    void* add(Buffer<std::byte> buffer) {
        void* address = buffer.data();
        const std::lock_guard lock(mutex_);
        buffers_.emplace(address, std::move(buffer));
        return address;
    }

    /// Empty if the address is not faro's.
    Buffer<std::byte> remove(void* address) {
        const std::lock_guard lock(mutex_);
        auto entry = buffers_.extract(address);
        return entry ? std::move(entry.mapped()) : Buffer<std::byte>();
    }

private:
    std::mutex mutex_;
    std::unordered_map<void*, Buffer<std::byte>> buffers_;
};

/// A hint may ask for an alignment or a kind of memory that only MPI knows how to give.
bool has_hints(MPI_Info info) {
    int keys = 0;
    return info != MPI_INFO_NULL && (PMPI_Info_get_nkeys(info, &keys) != MPI_SUCCESS || keys > 0);
}

/// Null if MPI should answer, with its own memory or its own error.
void* allocate(MPI_Aint size, MPI_Info info) noexcept {
    auto* job = Job::running();
    if (job == nullptr || size <= 0 || has_hints(info)) return nullptr;
    try {
        return Allocations::instance().add(job->root().allocate<std::byte>(size));
    } catch (const std::exception&) {
        return nullptr;
    }
}

}  // namespace
}  // namespace faro::dropin

extern "C" {

FARO_API int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void* baseptr) {
    void* address = baseptr != nullptr ? faro::dropin::allocate(size, info) : nullptr;
    if (address == nullptr) return PMPI_Alloc_mem(size, info, baseptr);
    *static_cast<void**>(baseptr) = address;
    return MPI_SUCCESS;
}

FARO_API int MPI_Free_mem(void* base) {
    const bool ours = !faro::dropin::Allocations::instance().remove(base).empty();
    return ours ? MPI_SUCCESS : PMPI_Free_mem(base);
}
}
