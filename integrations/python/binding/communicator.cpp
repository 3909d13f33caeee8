// Joining a job, and collectives on bytes. The Python half knows the arrays' types and shapes.
#include "binding.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <numeric>

namespace faro::python {
namespace {

using detail::Collective;
using detail::Untyped;
using Comm = Handle<Communicator>;
using Sizes = std::vector<std::size_t>;
using Settings = std::map<std::string, std::string>;

Comm handle_of(Communicator&& comm) {
    return {"this communicator", std::move(comm)};
}

Options options_of(const Settings& settings) {
    Options options;
    for (const auto& [name, value] : settings) options.set(name, value);
    return options.on_wait(check_signals);
}

Comm from_environment(const Settings& settings) {
    return handle_of(
        without_gil([&] { return Communicator::from_environment(options_of(settings)); }));
}

Comm from_store(const std::string& address, int rank, int size, const Settings& settings) {
    return handle_of(without_gil(
        [&] { return Communicator::from_store(address, rank, size, options_of(settings)); }));
}

Comm from_allgather(const nb::callable& allgather, int rank, int size, const Settings& settings) {
    const auto exchange = [&](const std::string& mine) {
        return with_gil([&] {
            std::vector<std::string> blobs;
            const auto arguments = nb::make_tuple(nb::bytes(mine.data(), mine.size()));
            for (const auto blob : call_python(allgather, arguments)) {
                blobs.push_back(text_of(nb::cast<nb::bytes>(blob)));
            }
            return blobs;
        });
    };
    return handle_of(without_gil(
        [&] { return Communicator::from_allgather(rank, size, exchange, options_of(settings)); }));
}

std::vector<Comm> for_threads(int size, const Settings& settings) {
    auto ranks = without_gil([&] { return Communicator::for_threads(size, options_of(settings)); });
    std::vector<Comm> handles;
    handles.reserve(ranks.size());
    for (auto& comm : ranks) handles.push_back(handle_of(std::move(comm)));
    return handles;
}

/// A cudaStream_t, or none for host memory.
using OnStream = std::optional<std::uintptr_t>;

template <class T>
T* pointer_to(std::uintptr_t address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// One side of a collective: a buffer, a GpuArray or None.
class Operand {
public:
    Operand(nb::handle array, int flags, OnStream stream) {
        if (array.is_none()) return;
        if (!stream) {
            bytes_ = borrowed_.emplace(array, flags).bytes();
            return;
        }
        // An empty array may have no address, which faro would take for no array.
        const auto address = std::max(nb::cast<std::uintptr_t>(array.attr("address")), {1});
        bytes_ = {pointer_to<std::byte>(address), nb::cast<std::size_t>(array.attr("nbytes"))};
    }

    [[nodiscard]] detail::Side side(std::size_t element_size, Counts counts = {}) const {
        return {bytes_.data(), bytes_.size() / element_size, {counts, {}}};
    }

private:
    std::optional<Borrowed> borrowed_;
    std::span<const std::byte> bytes_;
};

void run(const Comm& self, detail::Arguments arguments, nb::handle send, nb::handle recv,
         OnStream stream) {
    const Operand from(send, PyBUF_SIMPLE, stream);
    const Operand into(recv, PyBUF_WRITABLE, stream);
    arguments.send = from.side(arguments.element_size);
    arguments.recv = into.side(arguments.element_size);
    self.use([&](Communicator& comm) {
        if (!stream) return Untyped::run(comm, arguments);
        Untyped::run(comm, arguments, Stream{pointer_to<void>(*stream)});
    });
}

template <Collective Which>
void move_blocks(const Comm& self, nb::handle send, nb::handle recv, std::size_t element_size,
                 std::uint64_t signature, OnStream stream) {
    run(self, {.collective = Which, .element_size = element_size, .signature = signature}, send,
        recv, stream);
}

void broadcast(const Comm& self, nb::handle values, int root, std::size_t element_size,
               std::uint64_t signature, OnStream stream) {
    const detail::Arguments arguments{.collective = Collective::broadcast,
                                      .root = root,
                                      .element_size = element_size,
                                      .signature = signature};
    run(self, arguments, nb::none(), values, stream);
}

void allreduce(const Comm& self, nb::handle values, std::uint8_t reduce, std::uint8_t number,
               std::size_t element_size, std::uint64_t signature, OnStream stream) {
    const detail::Arguments arguments{.collective = Collective::allreduce,
                                      .reduce = static_cast<Reduce>(reduce),
                                      .number = static_cast<detail::NumberKind>(number),
                                      .element_size = element_size,
                                      .signature = signature};
    run(self, arguments, nb::none(), values, stream);
}

void synchronize(const Comm& self, std::uintptr_t stream) {
    self.use([=](Communicator& comm) { comm.synchronize(Stream{pointer_to<void>(stream)}); });
}

/// The address, shape, strides, type code and element bits in a DLPack capsule.
nb::tuple read_dlpack(nb::handle capsule, bool writable) {
    nb::ndarray<nb::ro> array;
    if (nb::ndarray<> changeable; writable && nb::try_cast(capsule, changeable, false)) {
        array = nb::ndarray<nb::ro>(changeable);
    } else if (writable || !nb::try_cast(capsule, array, false)) {
        throw nb::buffer_error(writable ? "it is read-only" : "its DLPack capsule is not valid");
    }
    const auto list = [&](const std::int64_t* first) {
        return std::vector(first, first + array.ndim());
    };
    return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()), list(array.shape_ptr()),
                          list(array.stride_ptr()), array.dtype().code,
                          array.dtype().bits * array.dtype().lanes);
}

/// What a collective allocated for its result, with the buffer protocol.
struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes;
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const auto& block = *nb::inst_ptr<Block>(self);
    return PyBuffer_FillInfo(view, self, block.memory.get(), static_cast<Py_ssize_t>(block.bytes),
                             0, flags);
}

/// alltoallv, or allgatherv if there are no `counts`. Gives a Block unless it fills `recv`, as
/// it must on a GPU.
nb::tuple receive(const Comm& self, nb::handle send, const std::optional<Sizes>& counts,
                  nb::handle recv, std::size_t element_size, std::uint64_t signature,
                  OnStream stream) {
    const Operand from(send, PyBUF_SIMPLE, stream);
    const Operand into(recv, PyBUF_WRITABLE, stream);
    const detail::Arguments arguments{
        .collective = counts ? Collective::alltoallv : Collective::allgatherv,
        .element_size = element_size,
        .send = from.side(element_size, counts ? Counts(*counts) : Counts()),
        .recv = into.side(element_size),
        .signature = signature};
    Sizes received;
    auto memory = self.use([&](Communicator& comm) {
        if (!stream) return Untyped::receive(comm, arguments, received);
        return Untyped::receive(comm, arguments, received, Stream{pointer_to<void>(*stream)});
    });
    if (!memory) return nb::make_tuple(nb::none(), received);
    const auto total = std::accumulate(received.begin(), received.end(), std::size_t{0});
    return nb::make_tuple(Block{std::move(memory), total * element_size}, received);
}

}  // namespace

void bind_communicator(nb::module_& module) {
    static const std::array slots{PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                  PyType_Slot{}};
    const nb::class_<Block> block(module, "Block", nb::type_slots(slots.data()));

    module.def("from_environment", from_environment)
        .def("from_store", from_store)
        .def("from_allgather", from_allgather)
        .def("for_threads", for_threads)
        .def("read_dlpack", read_dlpack);

    nb::class_<Comm>(module, "Communicator")
        .def("rank", method(&Communicator::rank))
        .def("size", method(&Communicator::size))
        .def("barrier", method(&Communicator::barrier))
        .def("allgather", move_blocks<Collective::allgather>)
        .def("alltoall", move_blocks<Collective::alltoall>)
        .def("broadcast", broadcast)
        .def("allreduce", allreduce)
        .def("receive", receive, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg().none())
        .def("synchronize", synchronize)
        .def("split",
             [](const Comm& self, int color, int key) {
                 return handle_of(self.use([=](auto& comm) { return comm.split(color, key); }));
             })
        .def("subgroup",
             [](const Comm& self, const std::vector<int>& ranks, int tag) {
                 return handle_of(self.use([&](auto& comm) { return comm.subgroup(ranks, tag); }));
             })
        .def("shrink",
             [](const Comm& self) {
                 return handle_of(self.use([](auto& comm) { return comm.shrink(); }));
             })
        .def("spill",
             [](const Comm& self, std::size_t bytes) {
                 return self.use([=](auto& comm) { return comm.spill(Memory::host, bytes); });
             })
        .def("parent_ranks", method(&Communicator::parent_ranks))
        .def("abort", method(&Communicator::abort))
        .def("describe", method(&Communicator::describe))
        .def("statistics", method(&Communicator::statistics))
        .def("close", &Comm::close);
}

}  // namespace faro::python
