// Arrow's structures in capsules, as the Arrow PyCapsule interface passes them.
#pragma once

#include <faro/arrow.h>

#include "binding.hpp"

#include <cerrno>

namespace faro::python {

template <class T>
inline constexpr const char* capsule_name = nullptr;
template <>
inline constexpr const char* capsule_name<ArrowSchema> = "arrow_schema";
template <>
inline constexpr const char* capsule_name<ArrowArray> = "arrow_array";
template <>
inline constexpr const char* capsule_name<ArrowArrayStream> = "arrow_array_stream";
template <>
inline constexpr const char* capsule_name<ArrowDeviceArray> = "arrow_device_array";
template <>
inline constexpr const char* capsule_name<ArrowDeviceArrayStream> = "arrow_device_array_stream";

/// The part of a structure that has the `release` callback.
template <class T>
T& releasable(T& structure) noexcept {
    return structure;
}
inline ArrowArray& releasable(ArrowDeviceArray& structure) noexcept {
    return structure.array;
}

template <class T>
void release(T& structure) noexcept {
    if (auto& part = releasable(structure); part.release != nullptr) part.release(&part);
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
    if (structure != nullptr && releasable(*structure).release != nullptr) return *structure;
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

/// pylibcudf's callback drops a Python reference without taking the GIL, and faro releases batches
/// with no GIL. So this puts a callback that takes it in front.
inline void release_with_gil(ArrowArray& array) {
    array.private_data = new ArrowArray(array);
    array.release = [](ArrowArray* self) {
        const std::unique_ptr<ArrowArray> original(static_cast<ArrowArray*>(self->private_data));
        ensuring_gil([&] { release(*original); });
        self->release = nullptr;
    };
}

/// A stream of one batch. It gives its schema only once, which is as often as faro asks.
template <class Batches, class Batch>
nb::capsule stream_of_array(nb::handle schema, nb::handle array) {
    using Parts = std::pair<ArrowSchema, Batch>;
    static constexpr auto parts_of = [](Batches* self) {
        return static_cast<Parts*>(self->private_data);
    };
    auto [capsule, stream] = make_capsule<Batches>();
    stream->private_data = new Parts{};
    stream->get_schema = [](Batches* self, ArrowSchema* out) {
        *out = std::exchange(parts_of(self)->first, {});
        return out->release != nullptr ? 0 : EINVAL;
    };
    stream->get_next = [](Batches* self, Batch* out) {
        *out = std::exchange(parts_of(self)->second, {});
        return 0;
    };
    stream->get_last_error = [](Batches*) -> const char* { return nullptr; };
    stream->release = [](Batches* self) {
        const std::unique_ptr<Parts> parts(parts_of(self));
        release(parts->first);
        release(parts->second);
        self->release = nullptr;
    };
    parts_of(stream)->first = take<ArrowSchema>(schema);
    auto& batch = parts_of(stream)->second = take<Batch>(array);
    if constexpr (std::is_same_v<Batch, ArrowDeviceArray>) {
        stream->device_type = batch.device_type;
        release_with_gil(batch.array);
    }
    return capsule;
}

}  // namespace faro::python
