// Telling all ranks the schemas of one rank's streams.
#pragma once

#include "collectives/shuffle/producer.hpp"
#include "collectives/table/catalog.hpp"

#include <mutex>

namespace faro::table {

/// The schemas of the streams that this rank has inserted. Any thread may call.
class SchemaExchange {
public:
    explicit SchemaExchange(const Producer& producer) noexcept : producer_(producer) {}

    /// Makes `schema` that of the result. Call it before any add().
    void fix(const Type& schema);

    /// The first schema goes to the next rank at once, so that a mismatch fails the job early.
    void add(const Type& schema);

    /// Throws if the shuffle has failed, or if the previous rank's schema does not match. Runs the
    /// wait hook.
    void poll();

    /// Sends every rank what its Catalog needs. Call it once, after the last add().
    void broadcast();

private:
    const Producer& producer_;
    std::mutex mutex_;
    Type schema_;
};

}  // namespace faro::table
