// The shuffle of records.
#include "binding.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

namespace faro::python {
namespace {

/// A reader fetches many records at once, since taking the GIL back may wait for another thread.
constexpr std::size_t most_records = 1024;
constexpr std::size_t most_bytes = 256 * KiB;

/// A CUDA stream, and the Python object that may own it.
struct HeldStream {
    std::uintptr_t handle = 0;
    nb::object owner;
};

/// A record whose data is in GPU memory. It is destroyed before its stream.
struct GpuRecord {
    HeldStream stream;
    Record record;
};

/// For one thread at a time.
class Reader {
public:
    explicit Reader(Records records, std::optional<HeldStream> stream = {})
        : stream_(std::move(stream)), records_(std::move(records)) {}

    /// Empty at the end.
    nb::list fetch() {
        nb::list fetched;
        for (Record& record : without_gil([&] { return next_records(); })) {
            if (stream_) {
                fetched.append(GpuRecord{*stream_, std::move(record)});
            } else {
                fetched.append(std::move(record));
            }
        }
        return fetched;
    }

private:
    std::vector<Record> next_records() {
        std::vector<Record> fetched;
        for (std::size_t bytes = 0; fetched.size() < most_records && bytes < most_bytes;) {
            if (!last_) {
                last_ = records_.begin();
            } else if (*last_ != records_.end()) {
                ++*last_;
            }
            if (*last_ == records_.end()) break;
            bytes += fetched.emplace_back(**last_).data().size();
        }
        return fetched;
    }

    std::optional<HeldStream> stream_;
    Records records_;
    std::optional<Records::Iterator> last_;
};

int get_record_buffer(PyObject* self, Py_buffer* view, int flags) {
    const auto bytes = nb::inst_ptr<Record>(self)->data();
    return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(bytes.data()),
                             static_cast<Py_ssize_t>(bytes.size()), 1, flags);
}

nb::bytes header_of(const Record& record) {
    return nb::bytes(record.header().data(), record.header().size());
}

nb::dict cuda_array_interface(const GpuRecord& self) {
    const auto bytes = self.record.data();
    const auto address = bytes.empty() ? 0 : reinterpret_cast<std::uintptr_t>(bytes.data());
    nb::dict facts;
    facts["version"] = 3;
    facts["shape"] = nb::make_tuple(bytes.size());
    facts["strides"] = nb::none();
    facts["typestr"] = "|u1";
    // PyTorch refuses an array that is marked read-only.
    facts["data"] = nb::make_tuple(address, false);
    facts["stream"] = self.stream.handle;
    return facts;
}

Handle<Shuffle> start_shuffle(const Handle<Communicator>& comm, std::size_t partitions,
                              std::optional<std::size_t> memory_limit, const nb::bytes& directory,
                              std::vector<int> owners) {
    const ShuffleOptions options{.partitions = partitions,
                                 .memory_limit = memory_limit,
                                 .spill_directory = text_of(directory),
                                 .owners = std::move(owners)};
    return {"this shuffle", comm.use([&](auto& group) { return Shuffle(group, options); })};
}

void insert(const Handle<Shuffle>& self, std::size_t partition, nb::handle data) {
    const Borrowed record(data, PyBUF_SIMPLE);
    self.use([&](Shuffle& shuffle) { shuffle.insert(partition, record.bytes()); });
}

void insert_from_gpu(const Handle<Shuffle>& self, std::size_t partition, nb::handle header,
                     std::uintptr_t address, std::size_t size, std::uintptr_t stream) {
    const Borrowed borrowed(header, PyBUF_SIMPLE);
    self.use([&](Shuffle& shuffle) {
        shuffle.insert(partition, borrowed.bytes(), {pointer_to<std::byte>(address), size},
                       Stream{pointer_to<void>(stream)});
    });
}

void insert_many_from_gpu(const Handle<Shuffle>& self, const std::vector<std::size_t>& partitions,
                          const std::vector<std::size_t>& offsets, std::uintptr_t address,
                          std::size_t size, std::uintptr_t stream) {
    self.use([&](Shuffle& shuffle) {
        shuffle.insert(partitions, offsets, {pointer_to<std::byte>(address), size},
                       Stream{pointer_to<void>(stream)});
    });
}

Reader read_on_gpu(const Handle<Shuffle>& self, std::size_t partition, std::uintptr_t stream,
                   nb::object owner) {
    auto records = self.use([=](Shuffle& shuffle) {
        return shuffle.read(partition, Stream{pointer_to<void>(stream)});
    });
    return Reader(std::move(records), HeldStream{stream, std::move(owner)});
}

}  // namespace

void bind_shuffle(nb::module_& module) {
    static const std::array slots{
        PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(get_record_buffer)}, PyType_Slot{}};
    nb::class_<Record>(module, "Record", nb::type_slots(slots.data()),
                       "A record that a shuffle delivered: read-only bytes, by the buffer "
                       "protocol.\n\nThey stay valid after the shuffle is closed.")
        .def_prop_ro(
            "data", [](nb::handle self) { return nb::steal(PyMemoryView_FromObject(self.ptr())); },
            "The bytes, as a memoryview.")
        .def_prop_ro("header", header_of,
                     "The header that a GPU array was inserted with, as bytes.")
        .def_prop_ro("source", &Record::source, "The rank that inserted it.")
        .def("__len__", [](const Record& record) { return record.data().size(); });

    nb::class_<GpuRecord>(module, "GpuRecord",
                          "A record in GPU memory: bytes, by the CUDA Array Interface.\n\n"
                          "`cupy.asarray` and `torch.as_tensor` take it with no copy. Do not "
                          "write to it. It stays valid after the shuffle is closed.")
        .def_prop_ro("__cuda_array_interface__", cuda_array_interface)
        .def_prop_ro(
            "header", [](const GpuRecord& self) { return header_of(self.record); },
            "The header that it was inserted with, as bytes in host memory.")
        .def_prop_ro(
            "source", [](const GpuRecord& self) { return self.record.source(); },
            "The rank that inserted it.")
        .def("__len__", [](const GpuRecord& self) { return self.record.data().size(); });

    nb::class_<Reader>(module, "Reader").def("fetch", &Reader::fetch);

    module.def("start_shuffle", start_shuffle);
    nb::class_<Handle<Shuffle>>(module, "Shuffle")
        .def("insert", insert)
        .def("insert_from_gpu", insert_from_gpu)
        .def("insert_many_from_gpu", insert_many_from_gpu)
        .def("read_on_gpu", read_on_gpu)
        .def("read",
             [](const Handle<Shuffle>& self, std::size_t partition) {
                 return Reader(self.use([=](auto& shuffle) { return shuffle.read(partition); }));
             })
        .def("finish", method(&Shuffle::finish))
        .def("abort", method(&Shuffle::abort))
        .def("local_partitions", method(&Shuffle::local_partitions))
        .def("release", method(&Shuffle::release))
        .def("statistics", method(&Shuffle::statistics))
        .def("close", &Handle<Shuffle>::close);
}

}  // namespace faro::python
