#include "lib/topology/hosts.hpp"

#include <numeric>
#include <unordered_map>

namespace faro {

Hosts::Hosts(std::span<const int> labels) : by_host_(labels.size()), starts_{0} {
    std::unordered_map<int, int> numbers;
    for (const int label : labels) {
        const auto [entry, fresh] = numbers.try_emplace(label, count());
        if (fresh) starts_.push_back(0);
        host_of_.push_back(entry->second);
        index_of_.push_back(starts_[entry->second + 1]++);
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int rank = 0; rank < static_cast<int>(labels.size()); ++rank) {
        by_host_[starts_[of(rank)] + index(rank)] = rank;
    }
}

}  // namespace faro
