// The extension module's life with the interpreter: the GIL, signals and exceptions.
#include "binding.hpp"

#include "lib/base/units.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <unistd.h>

#include <chrono>

namespace faro::python {
namespace {

/// Taking the GIL from a busy thread costs 5 ms, so a wait does it seldom.
constexpr std::chrono::milliseconds signal_interval{50};

thread_local Released* innermost = nullptr;

/// During its shutdown, Python before 3.14 ends a thread that asks for the GIL by unwinding its
/// stack. That would run destructors without the GIL, and abort the process at a noexcept frame or
/// a catch (...). So C calls that may ask for it go through here, where the thread stops instead.
template <class F>
[[gnu::noinline]] void stopping_at_shutdown(F call) {
    struct Stop {
        bool unwinding = true;
        ~Stop() {
            while (unwinding) pause();
        }
    } stop;
    call();
    stop.unwinding = false;
}

void take_gil(PyThreadState* state) {
    stopping_at_shutdown([=] { PyEval_RestoreThread(state); });
}

bool holds_gil() {
#ifdef Py_LIMITED_API
    // From Python 3.12 on, a thread has a current state only while it holds the GIL.
    return PyThreadState_GetDict() != nullptr;
#else
    return PyGILState_Check() != 0;
#endif
}

nb::object from_errors(const char* name) {
    return nb::module_::import_("faro._errors").attr(name);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (Raised& raised) {
        raised.error.restore();
    } catch (const Error& error) {
        const auto made = call_python(
            from_errors("from_core"),
            nb::make_tuple(static_cast<int>(error.code()), nb::bytes(error.what()), error.peer()));
        PyErr_SetObject(made.type().ptr(), made.ptr());
    }
}

}  // namespace

Released::Released() noexcept
    : state_(PyEval_SaveThread()), outer_(std::exchange(innermost, this)) {}

Released::~Released() {
    innermost = outer_;
    take_gil(state_);
}

Reacquired::Reacquired() noexcept {
    take_gil(innermost->state_);
}

Reacquired::~Reacquired() {
    PyEval_SaveThread();
}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
    PyObject* result = nullptr;
    stopping_at_shutdown([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
}

void ensuring_gil(const std::function<void()>& call) {
    stopping_at_shutdown([&] {
        const auto before = PyGILState_Ensure();
        call();
        PyGILState_Release(before);
    });
}

Raised::Raised(nb::python_error&& cause)
    : std::runtime_error(
          nb::str(call_python(from_errors("summary"), nb::make_tuple(cause.value()))).c_str()),
      error(std::move(cause)) {}

void check_signals() {
    thread_local Instant due;
    // A thread of faro's own, or an engine's that reads a stream, is in no call from Python.
    if (innermost == nullptr || Clock::now() < due || holds_gil()) return;
    with_gil([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
    due = Clock::now() + signal_interval;
}

}  // namespace faro::python

NB_MODULE(_core, module) {
    using namespace faro::python;
    // A program may exit with anything still open.
    nb::set_leak_warnings(false);
    nb::register_exception_translator(translate);
    module.attr("version") = FARO_VERSION;
    module.def("parse_bytes", &faro::parse_fractional_bytes);
    bind_communicator(module);
    bind_calls(module);
    bind_shuffle(module);
    bind_table(module);
}
