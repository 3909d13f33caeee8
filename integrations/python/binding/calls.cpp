// Collectives and messages on bytes. The Python half knows the arrays' types and shapes.
#include "binding.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <numeric>

namespace faro::python {
namespace {

using detail::Untyped;
using Comm = Handle<Communicator>;
using Sizes = std::vector<std::size_t>;

/// A cudaStream_t, or none for host memory.
using OnStream = std::optional<std::uintptr_t>;

/// One side of a call: a buffer, a GpuArray, None, or an address and a size, whose memory Python
/// keeps alive.
class Operand {
public:
    Operand(nb::handle array, int flags, OnStream stream) {
        if (array.is_none()) return;
        if (nb::isinstance<nb::tuple>(array)) {
            const auto pair = nb::borrow<nb::tuple>(array);
            bytes_ = {pointer_to<std::byte>(nb::cast<std::uintptr_t>(pair[0])),
                      nb::cast<std::size_t>(pair[1])};
            return;
        }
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

/// What a call allocated for its result, with the buffer protocol.
struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes;
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const auto& block = *nb::inst_ptr<Block>(self);
    return PyBuffer_FillInfo(view, self, block.memory.get(), static_cast<Py_ssize_t>(block.bytes),
                             0, flags);
}

nb::object block_or_none(std::shared_ptr<void> memory, std::size_t bytes) {
    return memory ? nb::cast(Block{std::move(memory), bytes}) : nb::none();
}

/// One collective or message, with all the memory that the library uses for it.
class Call {
public:
    Call() = default;
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    virtual ~Call() = default;

    virtual void run(Communicator& comm, OnStream stream) = 0;
    virtual Request start(Communicator& comm) = 0;
    /// What Python needs of a finished call, beside its buffers.
    [[nodiscard]] virtual nb::object outcome() const = 0;
};

class CollectiveCall final : public Call {
public:
    CollectiveCall(const detail::Arguments& arguments, nb::handle send, nb::handle recv,
                   Sizes counts, Sizes recv_counts, bool infers, OnStream stream)
        : send_(send, PyBUF_SIMPLE, stream),
          recv_(recv, PyBUF_WRITABLE, stream),
          send_counts_(std::move(counts)),
          arguments_(arguments),
          infers_(infers),
          recv_counts_(std::move(recv_counts)) {
        arguments_.send = send_.side(arguments.element_size, send_counts_);
        arguments_.recv = recv_.side(arguments.element_size, recv_counts_);
    }

    void run(Communicator& comm, OnStream stream) override {
        stream ? run_on(comm, Stream{pointer_to<void>(*stream)}) : run_on(comm);
    }

    Request start(Communicator& comm) override {
        if (!infers_) return Untyped::start(comm, arguments_);
        return Untyped::start_receive(comm, arguments_, recv_counts_, memory_);
    }

    /// If it infers: a Block unless it filled `recv`, and the counts.
    [[nodiscard]] nb::object outcome() const override {
        if (!infers_) return nb::none();
        const auto total = std::reduce(recv_counts_.begin(), recv_counts_.end());
        return nb::make_tuple(block_or_none(memory_, total * arguments_.element_size),
                              recv_counts_);
    }

private:
    template <class... Streams>
    void run_on(Communicator& comm, Streams... stream) {
        if (!infers_) return Untyped::run(comm, arguments_, stream...);
        memory_ = Untyped::receive(comm, arguments_, recv_counts_, stream...);
    }

    Operand send_;
    Operand recv_;
    Sizes send_counts_;
    detail::Arguments arguments_;
    bool infers_;
    Sizes recv_counts_;
    std::shared_ptr<void> memory_;
};

class MessageCall final : public Call {
public:
    MessageCall(const detail::MessageArguments& arguments, nb::handle values,
                std::string description, OnStream stream)
        : values_(values, arguments.receives ? PyBUF_WRITABLE : PyBUF_SIMPLE, stream),
          arguments_(arguments) {
        const auto side = values_.side(arguments.element_size);
        extras_.description = std::move(description);
        extras_.allocates = values.is_none();
        arguments_.data = side.data;
        arguments_.size = side.size;
        arguments_.status = &status_;
        arguments_.extras = &extras_;
    }

    void run(Communicator& comm, OnStream stream) override {
        if (!stream) return Untyped::run(comm, arguments_);
        Untyped::run(comm, arguments_, Stream{pointer_to<void>(*stream)});
    }

    Request start(Communicator& comm) override { return Untyped::start(comm, arguments_); }

    /// For a receive: a Block unless it filled a buffer, the bytes, the description and the source.
    [[nodiscard]] nb::object outcome() const override {
        if (!arguments_.receives) return nb::none();
        const auto bytes = status_.count * arguments_.element_size;
        const auto& text = extras_.description;
        return nb::make_tuple(block_or_none(extras_.memory, bytes), bytes,
                              nb::bytes(text.data(), text.size()), status_.source);
    }

private:
    Operand values_;
    detail::MessageArguments arguments_;
    Status status_;
    detail::MessageExtras extras_;
};

/// A started call, for one thread at a time. The request is destroyed before the call's memory.
struct Started {
    std::shared_ptr<Call> call;
    Handle<Request> request;
};

/// Gives the call's outcome, or a Started.
nb::object launch(const Comm& self, const std::shared_ptr<Call>& call, OnStream stream,
                  bool starts) {
    if (starts) {
        auto request = self.use([&](Communicator& comm) { return call->start(comm); });
        return nb::cast(Started{call, {"this request", std::move(request)}});
    }
    self.use([&](Communicator& comm) { call->run(comm, stream); });
    return call->outcome();
}

nb::object collective(const Comm& self, OnStream stream, bool starts, std::uint8_t which,
                      nb::handle send, nb::handle recv, std::size_t element_size,
                      std::uint64_t signature, int root, std::uint8_t reduce, std::uint8_t number,
                      std::optional<Sizes> counts, bool infers, std::optional<Sizes> recv_counts) {
    const detail::Arguments arguments{.collective = static_cast<detail::Collective>(which),
                                      .reduce = static_cast<Reduce>(reduce),
                                      .number = static_cast<detail::NumberKind>(number),
                                      .root = root,
                                      .element_size = element_size,
                                      .signature = signature};
    const auto call =
        std::make_shared<CollectiveCall>(arguments, send, recv, std::move(counts).value_or(Sizes()),
                                         std::move(recv_counts).value_or(Sizes()), infers, stream);
    return launch(self, call, stream, starts);
}

nb::object message(const Comm& self, OnStream stream, bool starts, bool receives, int peer, int tag,
                   nb::handle values, std::size_t element_size, const nb::bytes& description) {
    const detail::MessageArguments arguments{receives, peer, tag, element_size};
    const auto call =
        std::make_shared<MessageCall>(arguments, values, text_of(description), stream);
    return launch(self, call, stream, starts);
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

}  // namespace

void bind_calls(nb::module_& module) {
    static const std::array slots{PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                  PyType_Slot{}};
    const nb::class_<Block> block(module, "Block", nb::type_slots(slots.data()));

    nb::class_<Started>(module, "Request")
        .def("test",
             [](const Started& self) {
                 return self.request.use([](Request& request) { return request.test(); });
             })
        .def("wait", [](const Started& self) {
            self.request.use([](Request& request) { request.wait(); });
            return self.call->outcome();
        });

    const auto given = nb::arg();
    const auto or_none = nb::arg().none();
    module
        .def("collective", collective, given, or_none, given, given, or_none, or_none, given, given,
             given, given, given, or_none, given, or_none)
        .def("message", message, given, or_none, given, given, given, given, or_none, given, given)
        .def("synchronize", synchronize)
        .def("read_dlpack", read_dlpack);
}

}  // namespace faro::python
