// Tables, by the Arrow PyCapsule interface.
#include <faro/table.hpp>

#include "capsules.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace faro::python {
namespace {

constexpr const char* result_name = "this shuffle's result";

template <class T>
nb::capsule export_from(const Table& table, void (Table::*fill)(T*) const) {
    auto [capsule, exported] = make_capsule<T>();
    (table.*fill)(exported);
    return capsule;
}

/// The options that every table shuffle takes. Python passes them as one tuple.
using Terms = std::tuple<std::size_t, std::optional<std::size_t>, nb::bytes, std::vector<int>>;

template <class Options>
Options options_from(Terms terms) {
    Options options;
    options.partitions = std::get<0>(terms);
    options.memory_limit = std::get<1>(terms);
    options.spill_directory = text_of(std::get<2>(terms));
    options.owners = std::move(std::get<3>(terms));
    return options;
}

/// The schema in a capsule, which stays its owner. Null for None.
const ArrowSchema* borrow_schema(nb::handle capsule) {
    return capsule.is_none() ? nullptr : &contents_of<ArrowSchema>(capsule);
}

Handle<TableShuffle> start_table_shuffle(const Handle<Communicator>& comm, Terms terms,
                                         std::vector<std::string> by,
                                         std::optional<std::string> partition_column,
                                         nb::handle schema) {
    auto options = options_from<TableShuffleOptions>(std::move(terms));
    options.by = std::move(by);
    options.partition_column = std::move(partition_column);
    options.schema = borrow_schema(schema);
    return {result_name, comm.use([&](auto& group) { return TableShuffle(group, options); })};
}

void insert_stream(const Handle<TableShuffle>& self, nb::handle capsule) {
    self.use([&](TableShuffle& shuffle) {
        auto stream = with_gil([&] { return take<ArrowArrayStream>(capsule); });
        shuffle.insert(&stream);
    });
}

/// `next` returns a stream's capsule, or None at the end.
Table gather_streams(const Handle<Communicator>& comm, const nb::callable& next) {
    const auto next_stream = [&](ArrowArrayStream* stream) {
        return with_gil([&] {
            const auto capsule = call_python(next, nb::make_tuple());
            if (!capsule.is_none()) *stream = take<ArrowArrayStream>(capsule);
            return !capsule.is_none();
        });
    };
    return comm.use([&](auto& group) { return allgather_table(group, next_stream); });
}

}  // namespace

void bind_table(nb::module_& module) {
    nb::class_<Table>(module, "Table")
        .def("schema", [](const Table& self) { return export_from(self, &Table::export_schema); })
        .def("stream", [](const Table& self) { return export_from(self, &Table::export_stream); })
        .def("num_rows", &Table::num_rows)
        .def("nbytes", &Table::nbytes);

    module.def("stream_of_array", stream_of_array)
        .def("allgather_table", gather_streams)
        .def("start_table_shuffle", start_table_shuffle, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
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
