// Sending the batches of one stream.
#pragma once

#include "collectives/table/dictionaries.hpp"
#include "collectives/table/key_hasher.hpp"
#include "collectives/table/partitioner.hpp"
#include "collectives/table/schemas.hpp"
#include "lib/arrow/input.hpp"
#include "lib/arrow/values.hpp"

namespace faro::table {

/// What all the streams share that one rank inserts into one shuffle.
struct SendContext {
    SendContext(const Producer& of, Partitioning rule)
        : producer(of), partitioning(std::move(rule)) {}

    const Producer& producer;
    const Partitioning partitioning;
    SchemaExchange schemas{producer};
    Dictionaries dictionaries{producer};
    SentSizes sizes{producer};
    std::atomic<std::uint64_t> sent_rows = 0;
    std::atomic<std::uint64_t> rows_partitioned_on_gpu = 0;
    /// The threads that are inserting now.
    std::atomic<std::size_t> threads = 0;
};

/// The sender of one stream, on one thread.
class StreamSender {
public:
    /// `context` and `schema` must outlive this. With a `route`, the partitioning's columns are not
    /// used.
    StreamSender(SendContext& context, const Type& schema, PartitionFn route = {});

    /// Counts the batch towards the result's schema, but sends no row of it.
    void announce(const Batch& batch);

    void send(std::unique_ptr<Batch> batch);

    /// Call this after the last batch.
    void finish();

    /// These are for a caller that has announced rows, and sends them itself.
    [[nodiscard]] std::size_t type_number() const noexcept { return type_number_; }
    [[nodiscard]] const KeyHasher& keys() const { return keys_.value(); }
    [[nodiscard]] const std::optional<FitCheck>& fit() const noexcept { return fit_; }

private:
    void begin_rows();
    void send_rows(const View* batch, const Assign& assign);
    void send_slices(View* batch);

    SendContext& context_;
    const Type& schema_;
    PartitionFn route_;
    /// `schema_`, with the values that the batches have had so far.
    Type seen_;

    // These are set at the first row, since the types of a stream with no rows are often guesses.
    std::size_t type_number_ = 0;
    std::optional<FitCheck> fit_;
    std::optional<KeyHasher> keys_;
    std::optional<Partitioner> partitioner_;

    /// The last batch, if Dictionaries wants it.
    std::unique_ptr<Batch> previous_;
    std::vector<std::uint32_t> routed_;
};

/// Reads `stream` to its end.
void send_stream(SendContext& context, ArrowArrayStream& stream);

}  // namespace faro::table
