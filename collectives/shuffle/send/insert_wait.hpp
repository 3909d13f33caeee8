// Waiting inside an insert.
#pragma once

#include "lib/runtime/waiter.hpp"

#include <set>

namespace faro::shuffle {

/// Waits until `step` returns Progress::done. `add_awaited`, if any, names the ranks that must act.
inline void wait_in_insert(Channel& channel, const std::function<Progress()>& step,
                           const std::function<void(std::set<int>&)>& add_awaited = {}) {
    struct Insert final : Waitable {
        Insert(decltype(step) advancing, decltype(add_awaited) naming)
            : body(advancing), add_ranks(naming) {}
        Progress advance() override { return body(); }
        std::vector<int> awaited() override {
            std::set<int> ranks;
            if (add_ranks) add_ranks(ranks);
            return {ranks.begin(), ranks.end()};
        }
        std::string name() override { return "shuffle insert"; }

        decltype(step) body;
        decltype(add_awaited) add_ranks;
    } insert(step, add_awaited);
    Waiter(channel, insert).wait();
}

}  // namespace faro::shuffle
