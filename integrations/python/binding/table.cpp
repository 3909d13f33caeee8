// Tables, by the Arrow PyCapsule interface.
#include <faro/table.hpp>

#include "binding.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace faro::python {
namespace {

constexpr const char* stream_name = "arrow_array_stream";

/// Moves the stream out of its capsule.
ArrowArrayStream take_stream(nb::handle capsule) {
    auto* stream = static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), stream_name));
    if (stream == nullptr || stream->release == nullptr) {
        PyErr_Clear();
        throw Error(ErrorCode::invalid_argument,
                    "the data's __arrow_c_stream__ must return a capsule with an unread stream");
    }
    const auto taken = *stream;
    stream->release = nullptr;
    return taken;
}

template <class T>
nb::capsule export_from(const Table& table, void (Table::*fill)(T*) const, const char* name) {
    auto* exported = new T{};
    nb::capsule capsule(exported, name, [](void* pointer) noexcept {
        const std::unique_ptr<T> owned(static_cast<T*>(pointer));
        if (owned->release != nullptr) owned->release(owned.get());
    });
    (table.*fill)(exported);
    return capsule;
}

Handle<TableShuffle> start_table_shuffle(const Handle<Communicator>& comm,
                                         std::vector<std::string> by,
                                         std::optional<std::string> partition_column,
                                         std::size_t partitions,
                                         std::optional<std::size_t> memory_limit,
                                         const nb::bytes& directory, std::vector<int> owners) {
    const TableShuffleOptions options{.by = std::move(by),
                                      .partition_column = std::move(partition_column),
                                      .partitions = partitions,
                                      .memory_limit = memory_limit,
                                      .spill_directory = text_of(directory),
                                      .owners = std::move(owners)};
    return {"this shuffle's result",
            comm.use([&](auto& group) { return TableShuffle(group, options); })};
}

void insert_stream(const Handle<TableShuffle>& self, nb::handle capsule) {
    self.use([&](TableShuffle& shuffle) {
        auto stream = with_gil([&] { return take_stream(capsule); });
        shuffle.insert(&stream);
    });
}

/// `next` returns a stream's capsule, or None at the end.
Table gather_streams(const Handle<Communicator>& comm, const nb::callable& next) {
    const auto next_stream = [&](ArrowArrayStream* stream) {
        return with_gil([&] {
            const auto capsule = call_python(next, nb::make_tuple());
            if (!capsule.is_none()) *stream = take_stream(capsule);
            return !capsule.is_none();
        });
    };
    return comm.use([&](auto& group) { return allgather_table(group, next_stream); });
}

}  // namespace

void bind_table(nb::module_& module) {
    nb::class_<Table>(module, "Table")
        .def("schema",
             [](const Table& self) {
                 return export_from(self, &Table::export_schema, "arrow_schema");
             })
        .def(
            "stream",
            [](const Table& self) { return export_from(self, &Table::export_stream, stream_name); })
        // These may read spilled rows back.
        .def("num_rows",
             [](const Table& self) { return without_gil([&] { return self.num_rows(); }); })
        .def("nbytes",
             [](const Table& self) { return without_gil([&] { return self.nbytes(); }); });

    module.def("allgather_table", gather_streams).def("start_table_shuffle", start_table_shuffle);
    nb::class_<Handle<TableShuffle>>(module, "TableShuffle")
        .def("insert", insert_stream)
        .def("read", method(nb::overload_cast<std::size_t>(&TableShuffle::read, nb::const_)))
        .def("read_all", method(nb::overload_cast<>(&TableShuffle::read, nb::const_)))
        .def("finish", method(&TableShuffle::finish))
        .def("abort", method(&TableShuffle::abort))
        .def("local_partitions", method(&TableShuffle::local_partitions))
        .def("release", method(&TableShuffle::release))
        .def("statistics", method(&TableShuffle::statistics))
        .def("close", &Handle<TableShuffle>::close);
}

}  // namespace faro::python
