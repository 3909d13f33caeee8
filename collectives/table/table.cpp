// The public Table, and the ArrowArrayStream that reads it.
#include "collectives/table/batches.hpp"

namespace faro {
namespace {

using namespace table;

/// The private data of an exported stream.
struct StreamState {
    explicit StreamState(std::shared_ptr<const TableContents> first)
        : contents(std::move(first)), batches(std::make_unique<Batches>(contents)) {}

    void next(ArrowArray* out) {
        for (batches->next(out); out->release == nullptr && contents->rest; batches->next(out)) {
            contents = contents->rest;
            batches = std::make_unique<Batches>(contents);
        }
    }

    std::shared_ptr<const TableContents> contents;
    std::unique_ptr<Batches> batches;
    std::optional<Error> error{};
};

StreamState& state_of(ArrowArrayStream* stream) noexcept {
    return *static_cast<StreamState*>(stream->private_data);
}

/// Returns an errno value, since no exception may cross the C interface. An error ends the stream.
template <class Step>
int guarded(ArrowArrayStream* stream, Step step) noexcept {
    auto& state = state_of(stream);
    auto& error = state.error;
    try {
        if (!error) step(state);
    } catch (...) {
        error = current_error();
    }
    if (!error) return 0;
    if (error->code() == ErrorCode::invalid_argument) return EINVAL;
    return error->code() == ErrorCode::out_of_resources ? ENOMEM : EIO;
}

}  // namespace

const std::shared_ptr<const TableContents>& Table::contents() const {
    if (!contents_) fail(ErrorCode::invalid_argument, "this Table was moved from");
    return contents_;
}

void Table::export_schema(ArrowSchema* out) const {
    export_type(contents()->catalog->schema(), out);
}

void Table::export_stream(ArrowArrayStream* out) const {
    using Self = ArrowArrayStream*;
    out->private_data = new StreamState(contents());
    out->get_schema = [](Self self, ArrowSchema* schema) {
        return guarded(self,
                       [&](StreamState& state) { export_type(state.batches->schema(), schema); });
    };
    out->get_next = [](Self self, ArrowArray* array) {
        return guarded(self, [&](StreamState& state) { state.next(array); });
    };
    out->get_last_error = [](Self self) {
        const auto& error = state_of(self).error;
        return error ? error->what() : nullptr;
    };
    out->release = [](Self self) {
        delete &state_of(self);
        self->release = nullptr;
    };
}

std::uint64_t Table::num_rows() const {
    return contents()->size.rows;
}

std::uint64_t Table::nbytes() const {
    return contents()->size.bytes;
}

}  // namespace faro
