// Exporting a source of batches as one of Arrow's stream structures.
#pragma once

#include "lib/arrow/type.hpp"
#include "lib/base/error.hpp"

namespace faro::table {

/// The private data of an exported stream.
template <class Source>
struct ExportedStream {
    template <class... Arguments>
    explicit ExportedStream(const Arguments&... arguments) : source(arguments...) {}

    /// Returns an errno value, since no exception may cross the C interface. An error ends the
    /// stream.
    template <class Step>
    int guarded(Step step) noexcept {
        try {
            if (!error) step();
        } catch (...) {
            error = current_error();
        }
        if (!error) return 0;
        if (error->code() == ErrorCode::invalid_argument) return EINVAL;
        return error->code() == ErrorCode::out_of_resources ? ENOMEM : EIO;
    }

    Source source;
    std::optional<Error> error{};
};

/// `Source`, which is made of `arguments`, has schema() and next(Array*).
template <class Source, class Array, class Stream, class... Arguments>
void export_batches(Stream* out, const Arguments&... arguments) {
    static constexpr auto state_of = [](Stream* self) {
        return static_cast<ExportedStream<Source>*>(self->private_data);
    };
    out->private_data = new ExportedStream<Source>(arguments...);
    out->get_schema = [](Stream* self, ArrowSchema* schema) {
        auto* const state = state_of(self);
        return state->guarded([&] { arrow::export_type(state->source.schema(), schema); });
    };
    out->get_next = [](Stream* self, Array* array) {
        auto* const state = state_of(self);
        return state->guarded([&] { state->source.next(array); });
    };
    out->get_last_error = [](Stream* self) {
        const auto& error = state_of(self)->error;
        return error ? error->what() : nullptr;
    };
    out->release = [](Stream* self) {
        delete state_of(self);
        self->release = nullptr;
    };
}

}  // namespace faro::table
