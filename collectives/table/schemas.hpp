// Telling all ranks the schemas of one rank's streams.
#pragma once

#include "collectives/shuffle/producer.hpp"
#include "collectives/table/catalog.hpp"

#include <mutex>

namespace faro::table {

/// The schemas of the streams that this rank has inserted. Any thread may call.
///
/// A column's type counts only if the column has values, which is known at the stream's end. So
/// that a mismatch can fail the job sooner, the types of first batches are compared as they come:
/// with each other, and with a *preview* of the previous rank's first batch.
class SchemaExchange {
public:
    explicit SchemaExchange(const Producer& producer) : producer_(producer) {}

    /// Makes `schema` that of the result. Call it before anything else.
    void fix(const Type& schema);
    /// The result's schema, or null unless it was fixed.
    [[nodiscard]] const Type* fixed() const noexcept { return all_.fixed ? &all_.schema : nullptr; }

    /// Call this at a stream's first rows, with their values noted. Returns the type's number.
    [[nodiscard]] std::size_t begin_rows(const Type& schema);
    /// Call this at a stream's end, with all its values noted.
    void add(const Type& schema);

    /// Throws if the shuffle has failed, or if the preview does not match. Runs the wait hook.
    void poll();

    /// Sends every rank what its Catalog needs. Call it once, after the last add().
    void broadcast();

private:
    void send_preview() const;
    void check_preview();

    const Producer& producer_;
    std::mutex mutex_;
    /// Those of the streams with rows.
    StreamTypes types_;
    /// Of the streams that have ended.
    RankSchema all_;
    /// Of the first batch of each type.
    RankSchema early_;
    /// Kept until this rank has something to compare with it.
    std::optional<RankSchema> preview_;
};

}  // namespace faro::table
