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

/// The batches belong to CUDA's legacy stream, since the protocol has no way to name another.
template <class T>
nb::capsule export_to_gpu(const Table& table, void (Table::*fill)(T*, Stream) const) {
    const auto made = make_capsule<T>();
    without_gil([&] { (table.*fill)(made.second, Stream{}); });
    return made.first;
}

/// The same schema, with each column named by its position. pylibcudf's columns have no names.
nb::capsule number_columns(nb::handle capsule) {
    struct Numbered {
        ArrowSchema original{};
        std::vector<std::string> names;
        std::vector<ArrowSchema> columns;
        std::vector<ArrowSchema*> pointers;
    };
    const ArrowSchema& given = contents_of<ArrowSchema>(capsule);
    auto numbered = std::make_unique<Numbered>();
    numbered->names.reserve(given.n_children);
    numbered->columns.reserve(given.n_children);
    for (const ArrowSchema* child : std::span(given.children, given.n_children)) {
        const auto& name = numbered->names.emplace_back(std::to_string(numbered->columns.size()));
        ArrowSchema& column = numbered->columns.emplace_back(*child);
        column.name = name.c_str();
        // faro releases only whole schemas, and the original owns all but the name.
        column.release = [](ArrowSchema* self) { self->release = nullptr; };
        numbered->pointers.push_back(&column);
    }
    auto [result, schema] = make_capsule<ArrowSchema>();
    *schema = numbered->original = take<ArrowSchema>(capsule);
    schema->children = numbered->pointers.data();
    schema->private_data = numbered.release();
    schema->release = [](ArrowSchema* self) {
        const std::unique_ptr<Numbered> owned(static_cast<Numbered*>(self->private_data));
        release(owned->original);
        self->release = nullptr;
    };
    return result;
}

/// The options that every table shuffle takes. Python passes them as one tuple.
using Terms = std::tuple<std::size_t, std::optional<std::size_t>, nb::bytes, std::vector<int>>;

TableShuffleOptions options_from(Terms terms) {
    TableShuffleOptions options;
    options.partitions = std::get<0>(terms);
    options.memory_limit = std::get<1>(terms);
    options.spill_directory = text_of(std::get<2>(terms));
    options.owners = std::move(std::get<3>(terms));
    return options;
}

/// The schema in a capsule, which stays its owner. Null for None.
const ArrowSchema* borrow_schema(const std::optional<nb::capsule>& capsule) {
    return capsule ? &contents_of<ArrowSchema>(*capsule) : nullptr;
}

Handle<TableShuffle> start_table_shuffle(const Handle<Communicator>& comm, Terms terms,
                                         std::vector<std::string> by,
                                         std::optional<std::string> partition_column,
                                         const std::optional<nb::capsule>& schema) {
    auto options = options_from(std::move(terms));
    options.by = std::move(by);
    options.partition_column = std::move(partition_column);
    options.schema = borrow_schema(schema);
    return {result_name, comm.use([&](auto& group) { return TableShuffle(group, options); })};
}

/// The capsule has either kind of stream. Returns whether its batches were on a GPU.
bool insert_stream(const Handle<TableShuffle>& self, nb::handle capsule) {
    if (PyCapsule_IsValid(capsule.ptr(), capsule_name<ArrowDeviceArrayStream>) != 0) {
        return self.use([&](TableShuffle& shuffle) {
            auto stream = with_gil([&] { return take<ArrowDeviceArrayStream>(capsule); });
            const bool on_gpu = stream.device_type != ARROW_DEVICE_CPU;
            shuffle.insert_device_stream(&stream);
            return on_gpu;
        });
    }
    self.use([&](TableShuffle& shuffle) {
        auto stream = with_gil([&] { return take<ArrowArrayStream>(capsule); });
        shuffle.insert(&stream);
    });
    return false;
}

/// `next` returns a stream's capsule, or None at the end. It must outlive the result.
NextStream streams_from(const nb::callable& next) {
    return [&next](ArrowArrayStream* stream) {
        return with_gil([&] {
            const auto capsule = call_python(next, nb::make_tuple());
            if (!capsule.is_none()) *stream = take<ArrowArrayStream>(capsule);
            return !capsule.is_none();
        });
    };
}

Table gather_streams(const Handle<Communicator>& comm, const nb::callable& next) {
    return comm.use([&](auto& group) { return allgather_table(group, streams_from(next)); });
}

struct RowCounter {
    std::atomic<std::uint64_t> rows = 0;
};

/// One table's keys and schema capsule, and the function that gives its streams.
using Source = std::tuple<std::vector<std::string>, std::optional<nb::capsule>, nb::callable>;

/// The arguments must outlive the result.
detail::ShuffleParameters parameters_of(const TableShuffleOptions& options, const Source& source,
                                        RowCounter& sent) {
    const auto& [by, schema, next] = source;
    return {.partitions = options.partitions.value_or(0),
            .memory_limit = options.memory_limit.value_or(SIZE_MAX),
            .spill_paths = options.spill_directory,
            .owners = options.owners,
            .by = by,
            .schema = borrow_schema(schema),
            .sent_rows = &sent.rows};
}

Handle<TableShuffle> shuffle_by_range(const Handle<Communicator>& comm, Terms terms,
                                      const Source& source, const std::vector<bool>& descending,
                                      const std::vector<bool>& nulls_last, bool keep_ties,
                                      RowCounter& sent) {
    const auto options = options_from(std::move(terms));
    const auto parameters = parameters_of(options, source, sent);
    return {result_name, comm.use([&](auto& group) {
                return detail::range_shuffle(group, streams_from(std::get<2>(source)), parameters,
                                             descending, nulls_last, keep_ties);
            })};
}

nb::tuple shuffle_for_join(const Handle<Communicator>& comm, Terms terms, const Source& left,
                           const Source& right, const std::vector<std::string>& on, int how,
                           RowCounter& sent) {
    const auto options = options_from(std::move(terms));
    const std::array sides{parameters_of(options, left, sent), parameters_of(options, right, sent)};
    auto both = comm.use([&](auto& group) {
        return detail::join_shuffle(group, streams_from(std::get<2>(left)),
                                    streams_from(std::get<2>(right)), sides[0], sides[1], on,
                                    static_cast<Join>(how));
    });
    return nb::make_tuple(Handle(result_name, std::move(both.left)),
                          Handle(result_name, std::move(both.right)));
}

}  // namespace

void bind_table(nb::module_& module) {
    nb::class_<Table>(module, "Table")
        .def("schema", [](const Table& self) { return export_from(self, &Table::export_schema); })
        .def("stream", [](const Table& self) { return export_from(self, &Table::export_stream); })
        .def("device_stream",
             [](const Table& self) { return export_to_gpu(self, &Table::export_device_stream); })
        .def("device_array",
             [](const Table& self) { return export_to_gpu(self, &Table::export_device_array); })
        .def("num_rows", &Table::num_rows)
        .def("nbytes", &Table::nbytes);

    module.def("stream_of_array", stream_of_array<ArrowArrayStream, ArrowArray>)
        .def("stream_of_device_array", stream_of_array<ArrowDeviceArrayStream, ArrowDeviceArray>)
        .def("number_columns", number_columns)
        .def("allgather_table", gather_streams)
        .def("start_table_shuffle", start_table_shuffle, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
    nb::class_<RowCounter>(module, "RowCounter")
        .def(nb::init())
        .def("rows", [](const RowCounter& self) { return self.rows.load(); });
    module.def("range_shuffle", shuffle_by_range).def("join_shuffle", shuffle_for_join);
    nb::class_<Handle<TableShuffle>>(module, "TableShuffle")
        .def("insert", insert_stream)
        .def("read", method(nb::overload_cast<std::size_t>(&TableShuffle::read, nb::const_)))
        .def("read_all", method(nb::overload_cast<>(&TableShuffle::read, nb::const_)))
        .def("finish", method(&TableShuffle::finish))
        .def("abort", method(&TableShuffle::abort))
        .def("local_partitions", method(&TableShuffle::local_partitions))
        .def("release", method(&TableShuffle::release))
        .def("report",
             [](const Handle<TableShuffle>& self) {
                 auto report =
                     self.use([](const TableShuffle& shuffle) { return shuffle.report(); });
                 return std::tuple(std::move(report.text), std::move(report.json));
             })
        .def("statistics", method(&TableShuffle::statistics))
        .def("close", &Handle<TableShuffle>::close);
}

}  // namespace faro::python
