// Preloaded into faro-perf: damages the last byte that rank 1 receives in a collective.
// It spares allreduce, by which faro-perf adds up its counts. In a table it damages one value
// of every batch.
#include <faro/table.hpp>

#include <dlfcn.h>

#include <cstdlib>

void faro::Communicator::run(const detail::Arguments& arguments) {
    using Run = void (*)(Communicator*, const detail::Arguments&);
    reinterpret_cast<Run>(dlsym(RTLD_NEXT, "_ZN4faro12Communicator3runERKNS_6detail9ArgumentsE"))(
        this, arguments);
    if (arguments.collective != Collective::allreduce && arguments.recv.size > 0 && rank() == 1) {
        auto* received = static_cast<std::byte*>(const_cast<void*>(arguments.recv.data));
        received[arguments.recv.size * arguments.element_size - 1] ^= std::byte{1};
    }
}

void faro::Table::export_stream(ArrowArrayStream* out) const {
    using Export = void (*)(const Table*, ArrowArrayStream*);
    reinterpret_cast<Export>(
        dlsym(RTLD_NEXT, "_ZNK4faro5Table13export_streamEP16ArrowArrayStream"))(this, out);
    static const auto get_next = out->get_next;
    out->get_next = [](ArrowArrayStream* self, ArrowArray* batch) {
        const int status = get_next(self, batch);
        if (status != 0 || batch->release == nullptr || batch->length == 0) return status;
        const ArrowArray& column = *batch->children[std::atoi(std::getenv("CORRUPT_COLUMN"))];
        auto* bytes = static_cast<char*>(const_cast<void*>(column.buffers[column.n_buffers - 1]));
        bytes[column.offset * 8] ^= 1;
        return 0;
    };
}
