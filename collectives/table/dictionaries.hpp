// Sending a dictionary to each rank once, rather than its values with each piece.
#pragma once

#include "collectives/shuffle/producer.hpp"
#include "collectives/table/catalog.hpp"

namespace faro::table {

/// The dictionaries that this rank has shared. Any thread may call.
class Dictionaries {
public:
    explicit Dictionaries(const Producer& producer) noexcept : producer_(producer) {}

    /// Sends every rank the batch's dictionaries that are worth sharing, and sets View::dictionary
    /// for them. `before` is null, or the previous batch, which is still alive. Returns whether
    /// keeping this batch alive for the next call would save much work.
    bool share(const Type& schema, std::size_t type_number, View* batch, const View* before);

private:
    using Digest = std::pair<std::uint64_t, std::uint64_t>;

    struct Field {
        /// By length, then digest.
        std::map<std::pair<std::uint64_t, Digest>, std::uint64_t> numbers;
        /// How many rows have come with unshared dictionaries of `length` values.
        std::uint64_t length = 0;
        std::uint64_t rows = 0;
    };

    struct BatchInfo {
        std::uint64_t rows = 0;
        const View* root = nullptr;
        std::size_t type_number = 0;
        /// A pandas categorical's dtype includes its unused categories.
        bool from_pandas = false;
    };

    bool visit(const Type& type, View* view, const View* before, const BatchInfo& batch);
    [[nodiscard]] std::uint64_t number(const Type& type, const View* values,
                                       const BatchInfo& batch);

    const Producer& producer_;
    std::mutex mutex_;
    /// By the number of the stream's type, then by node.
    std::map<std::pair<std::uint64_t, std::uint64_t>, Field> fields_;
    std::uint64_t count_ = 0;
    std::uint64_t bytes_ = 0;
};

}  // namespace faro::table
