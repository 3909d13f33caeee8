#include "lib/arrow/stream_types.hpp"

#include "lib/arrow/schema.hpp"
#include "lib/arrow/values.hpp"

namespace faro::arrow {

std::size_t StreamTypes::add(const Type& type) {
    auto key = storage_key(type);
    if (const auto known = numbers_.find(key); known != numbers_.end()) {
        note_values(types_[known->second], type);
        return known->second;
    }
    types_.push_back(type);
    types_.back().metadata.clear();
    return numbers_[std::move(key)] = types_.size() - 1;
}

Type StreamTypes::merge(const Type& first, const Type& second) const try {
    return arrow::merge(first, second);
} catch (const Error&) {
    // The cause is most likely the newest type.
    for (auto later = types_.rbegin(); later != types_.rend(); ++later) {
        for (auto earlier = types_.begin(); &*earlier != &*later; ++earlier) {
            if (earlier->may_have_rows && later->may_have_rows)
                std::ignore = arrow::merge(*earlier, *later);
        }
    }
    throw;
}

}  // namespace faro::arrow
