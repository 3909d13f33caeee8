// What the parts of the extension module share.
#pragma once

#include <faro/faro.hpp>

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace faro::python {

namespace nb = nanobind;

void bind_communicator(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_shuffle(nb::module_& module);
void bind_table(nb::module_& module);

/// Lets other Python threads run for as long as it lives.
class Released {
public:
    Released() noexcept;
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;
    ~Released();

private:
    friend class Reacquired;
    PyThreadState* state_;
    Released* outer_;
};

/// Takes the GIL back inside a Released, for a callback.
class Reacquired {
public:
    Reacquired() noexcept;
    Reacquired(const Reacquired&) = delete;
    Reacquired& operator=(const Reacquired&) = delete;
    ~Reacquired();
};

/// The one way to run Python code, which is safe on a daemon thread while the interpreter ends.
nb::object call_python(nb::handle function, const nb::tuple& arguments);

/// Runs `call` with the GIL, on any thread, whether or not that holds it already.
void ensuring_gil(const std::function<void()>& call);

/// Carries a Python exception through faro, which shows its text to the other ranks.
struct Raised : std::runtime_error {
    explicit Raised(nb::python_error&& cause);
    nb::python_error error;
};

template <class F>
auto without_gil(F&& call) {
    const Released released;
    return call();
}

template <class F>
auto with_gil(F&& call) {
    const Reacquired reacquired;
    try {
        return call();
    } catch (nb::python_error& error) {
        throw Raised(std::move(error));
    }
}

/// The wait hook: runs Python's signal handlers, and throws what they raise.
void check_signals();

/// Owns one of faro's objects for Python. Closing it is safe while other threads are in its calls:
/// the last of them destroys it. The GIL guards the pointer.
template <class T>
class Handle {
public:
    Handle(const char* name, T&& object)
        : name_(name), object_(new T(std::move(object)), [](T* closed) {
              // Leaving may wait for other ranks.
              without_gil([=] { delete closed; });
          }) {}

    /// Returns `call(object)`, during which other threads run.
    template <class F>
    auto use(F&& call) const {
        const auto held = object_;
        if (!held) throw Error(ErrorCode::invalid_argument, std::string(name_) + " is closed");
        return without_gil([&] { return call(*held); });
    }

    void close() { object_.reset(); }

private:
    const char* name_;
    std::shared_ptr<T> object_;
};

/// A member function of T, as a method of its Handle.
template <class T, class Result, class... Args>
auto method(Result (T::*member)(Args...)) {
    return [member](const Handle<T>& self, Args... args) {
        return self.use([&](T& object) { return (object.*member)(args...); });
    };
}
template <class T, class Result, class... Args>
auto method(Result (T::*member)(Args...) const) {
    return [member](const Handle<T>& self, Args... args) {
        return self.use([&](T& object) { return (object.*member)(args...); });
    };
}

/// A Python object's contiguous memory, held in place.
class Borrowed {
public:
    Borrowed(nb::handle object, int flags) {
        if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
    }
    Borrowed(const Borrowed&) = delete;
    Borrowed& operator=(const Borrowed&) = delete;
    ~Borrowed() { PyBuffer_Release(&view_); }

    [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
        return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
    }

private:
    Py_buffer view_{};
};

template <class T>
T* pointer_to(std::uintptr_t address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline std::string text_of(const nb::bytes& bytes) {
    return {bytes.c_str(), bytes.size()};
}

}  // namespace faro::python
