// How other threads hand work to the service's thread, which alone touches links and slots.
#pragma once

#include "lib/base/descriptor.hpp"

#include <sys/eventfd.h>

#include <mutex>
#include <vector>

namespace faro::blocks {

class Mailbox {
public:
    using Errand = std::function<void()>;

    /// Errands run in the order posted. Once the mailbox is closed they are dropped, and this
    /// returns false.
    bool post(Errand errand) {
        std::unique_lock lock(mutex_);
        if (closed_) return false;
        errands_.push_back(std::move(errand));
        if (errands_.size() > 1) return true;
        lock.unlock();
        eventfd_write(bell_.get(), 1);
        return true;
    }

    /// Readable while there are errands.
    [[nodiscard]] int descriptor() const noexcept { return bell_.get(); }

    [[nodiscard]] std::vector<Errand> take(bool and_close = false) {
        eventfd_t rings = 0;
        eventfd_read(bell_.get(), &rings);
        const std::lock_guard lock(mutex_);
        closed_ |= and_close;
        return std::exchange(errands_, {});
    }

private:
    Descriptor bell_ = Descriptor::open("create an eventfd",
                                        [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    std::mutex mutex_;
    std::vector<Errand> errands_;
    bool closed_ = false;
};

}  // namespace faro::blocks
