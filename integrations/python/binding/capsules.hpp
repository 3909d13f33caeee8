// Arrow's structures in capsules, as the Arrow PyCapsule interface passes them.
#pragma once

#include <faro/arrow.h>

#include "binding.hpp"

#include <cerrno>

namespace faro::python {

template <class T>
inline constexpr const char* capsule_name = std::is_same_v<T, ArrowSchema>  ? "arrow_schema"
                                            : std::is_same_v<T, ArrowArray> ? "arrow_array"
                                                                            : "arrow_array_stream";

template <class T>
void release(T& structure) noexcept {
    if (structure.release != nullptr) structure.release(&structure);
}

/// A capsule that owns a blank structure, and that structure.
template <class T>
std::pair<nb::capsule, T*> make_capsule() {
    auto* structure = new T{};
    return {nb::capsule(structure, capsule_name<T>,
                        [](void* pointer) noexcept {
                            const std::unique_ptr<T> owned(static_cast<T*>(pointer));
                            release(*owned);
                        }),
            structure};
}

template <class T>
T& contents_of(nb::handle capsule) {
    auto* structure = static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name<T>));
    if (structure != nullptr && structure->release != nullptr) return *structure;
    PyErr_Clear();
    throw Error(ErrorCode::invalid_argument,
                std::string("an __arrow_c_ method must return a capsule with an unread ") +
                    capsule_name<T>);
}

/// Moves the structure out of its capsule.
template <class T>
T take(nb::handle capsule) {
    return std::exchange(contents_of<T>(capsule), T{});
}

/// A stream of one batch. It gives its schema only once, which is as often as faro asks.
inline nb::capsule stream_of_array(nb::handle schema, nb::handle array) {
    using Parts = std::pair<ArrowSchema, ArrowArray>;
    static constexpr auto parts_of = [](ArrowArrayStream* self) {
        return static_cast<Parts*>(self->private_data);
    };
    auto [capsule, stream] = make_capsule<ArrowArrayStream>();
    stream->private_data = new Parts{};
    stream->get_schema = [](ArrowArrayStream* self, ArrowSchema* out) {
        *out = std::exchange(parts_of(self)->first, {});
        return out->release != nullptr ? 0 : EINVAL;
    };
    stream->get_next = [](ArrowArrayStream* self, ArrowArray* out) {
        *out = std::exchange(parts_of(self)->second, {});
        return 0;
    };
    stream->get_last_error = [](ArrowArrayStream*) -> const char* { return nullptr; };
    stream->release = [](ArrowArrayStream* self) {
        const std::unique_ptr<Parts> parts(parts_of(self));
        release(parts->first);
        release(parts->second);
        self->release = nullptr;
    };
    parts_of(stream)->first = take<ArrowSchema>(schema);
    parts_of(stream)->second = take<ArrowArray>(array);
    return capsule;
}

}  // namespace faro::python
