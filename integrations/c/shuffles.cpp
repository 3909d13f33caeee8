// The shuffles of records and of tables, for C.
#include <faro/table.hpp>

#include "integrations/c/boundary.hpp"

struct faro_shuffle : faro::Shuffle {};
struct faro_table_shuffle : faro::TableShuffle {
    faro::ShuffleReport last_report{};
};

struct faro_records {
    faro::Records all;
    /// At the record that was given last.
    std::optional<faro::Records::Iterator> last{};
};

using faro::c::guarded;
using faro::c::need;
using faro::c::or_abort;

namespace {

template <class Options>
Options common_options(std::size_t partitions, std::size_t memory_limit,
                       const char* spill_directory, const int* owners) {
    Options options;
    options.partitions = partitions;
    options.memory_limit = memory_limit;
    if (spill_directory != nullptr) options.spill_directory = spill_directory;
    if (owners != nullptr) options.owners.assign(owners, owners + partitions);
    return options;
}

template <class Handle>
faro_status get_partitions(const Handle* shuffle, const size_t** partitions, size_t* count) {
    return guarded([&] {
        const auto& list = need(shuffle, "shuffle")->local_partitions();
        need(count, "count");
        *need(partitions, "partitions") = list.data();
        *count = list.size();
    });
}

std::vector<std::string> names_in(const char* const* list) {
    std::vector<std::string> names;
    for (; list != nullptr && *list != nullptr; ++list) names.emplace_back(*list);
    return names;
}

/// For a call that failed before the library took the stream.
faro_status release_after(faro_status status, ArrowArrayStream* stream) {
    if (stream != nullptr && stream->release != nullptr) stream->release(stream);
    return status;
}

}  // namespace

faro_status faro_shuffle_create(faro_comm* comm, size_t partitions, size_t memory_limit,
                                const char* spill_directory, const int* owners,
                                faro_shuffle** shuffle) {
    return guarded([&] {
        const auto options = or_abort(*need(comm, "comm"), [&] {
            need(shuffle, "shuffle");
            return common_options<faro::ShuffleOptions>(partitions, memory_limit, spill_directory,
                                                        owners);
        });
        *shuffle = new faro_shuffle{{*comm, options}};
    });
}

void faro_shuffle_destroy(faro_shuffle* shuffle) {
    delete shuffle;
}

faro_status faro_shuffle_insert(faro_shuffle* shuffle, size_t partition, const void* data,
                                size_t bytes) {
    return guarded([&] {
        need(shuffle, "shuffle");
        if (bytes > 0) need(data, "data");
        shuffle->insert(partition, {static_cast<const std::byte*>(data), bytes});
    });
}

faro_status faro_shuffle_finish(faro_shuffle* shuffle) {
    return guarded([&] { need(shuffle, "shuffle")->finish(); });
}

faro_status faro_shuffle_abort(faro_shuffle* shuffle, const char* reason) {
    return guarded([&] { need(shuffle, "shuffle")->abort(need(reason, "reason")); });
}

faro_status faro_shuffle_local_partitions(const faro_shuffle* shuffle, const size_t** partitions,
                                          size_t* count) {
    return get_partitions(shuffle, partitions, count);
}

faro_status faro_shuffle_read(const faro_shuffle* shuffle, size_t partition,
                              faro_records** records) {
    return guarded([&] {
        need(records, "records");
        *records = new faro_records{need(shuffle, "shuffle")->read(partition)};
    });
}

faro_status faro_shuffle_release(faro_shuffle* shuffle, size_t partition) {
    return guarded([&] { need(shuffle, "shuffle")->release(partition); });
}

faro_status faro_shuffle_statistic(const faro_shuffle* shuffle, const char* name, uint64_t* value) {
    return faro::c::give_statistic(shuffle, name, value);
}

faro_status faro_records_next(faro_records* records, const void** data, size_t* bytes,
                              int* source) {
    return guarded([&] {
        need(data, "data");
        need(bytes, "bytes");
        need(source, "source");
        auto& [all, last] = *need(records, "records");
        if (!last) {
            last = all.begin();
        } else if (*last != all.end()) {
            ++*last;
        }
        const bool ended = *last == all.end();
        *data = ended ? nullptr : (*last)->data().data();
        *bytes = ended ? 0 : (*last)->data().size();
        *source = ended ? -1 : (*last)->source();
    });
}

void faro_records_destroy(faro_records* records) {
    delete records;
}

faro_status faro_table_shuffle_create(faro_comm* comm, const char* const* by,
                                      const char* partition_column, size_t partitions,
                                      size_t memory_limit, const char* spill_directory,
                                      const int* owners, faro_table_shuffle** shuffle) {
    return faro_table_shuffle_create_with_schema(comm, by, partition_column, partitions,
                                                 memory_limit, spill_directory, owners, nullptr,
                                                 shuffle);
}

faro_status faro_table_shuffle_create_with_schema(faro_comm* comm, const char* const* by,
                                                  const char* partition_column, size_t partitions,
                                                  size_t memory_limit, const char* spill_directory,
                                                  const int* owners, const ArrowSchema* schema,
                                                  faro_table_shuffle** shuffle) {
    return guarded([&] {
        const auto options = or_abort(*need(comm, "comm"), [&] {
            need(shuffle, "shuffle");
            auto chosen = common_options<faro::TableShuffleOptions>(partitions, memory_limit,
                                                                    spill_directory, owners);
            chosen.by = names_in(by);
            chosen.schema = schema;
            if (partition_column != nullptr) chosen.partition_column = partition_column;
            return chosen;
        });
        *shuffle = new faro_table_shuffle{{*comm, options}};
    });
}

void faro_table_shuffle_destroy(faro_table_shuffle* shuffle) {
    delete shuffle;
}

faro_status faro_table_shuffle_insert(faro_table_shuffle* shuffle, ArrowArrayStream* rows) {
    return release_after(guarded([&] { need(shuffle, "shuffle")->insert(rows); }), rows);
}

faro_status faro_table_shuffle_finish(faro_table_shuffle* shuffle) {
    return guarded([&] { need(shuffle, "shuffle")->finish(); });
}

faro_status faro_table_shuffle_abort(faro_table_shuffle* shuffle, const char* reason) {
    return guarded([&] { need(shuffle, "shuffle")->abort(need(reason, "reason")); });
}

faro_status faro_table_shuffle_local_partitions(const faro_table_shuffle* shuffle,
                                                const size_t** partitions, size_t* count) {
    return get_partitions(shuffle, partitions, count);
}

faro_status faro_table_shuffle_read(const faro_table_shuffle* shuffle, size_t partition,
                                    ArrowArrayStream* rows) {
    return guarded(
        [&] { need(shuffle, "shuffle")->read(partition).export_stream(need(rows, "rows")); });
}

faro_status faro_table_shuffle_release(faro_table_shuffle* shuffle, size_t partition) {
    return guarded([&] { need(shuffle, "shuffle")->release(partition); });
}

faro_status faro_table_shuffle_statistic(const faro_table_shuffle* shuffle, const char* name,
                                         uint64_t* value) {
    return faro::c::give_statistic(shuffle, name, value);
}

faro_status faro_table_shuffle_size(const faro_table_shuffle* shuffle, size_t partition,
                                    uint64_t* rows, uint64_t* bytes) {
    return guarded([&] {
        const auto table = need(shuffle, "shuffle")->read(partition);
        need(bytes, "bytes");
        *need(rows, "rows") = table.num_rows();
        *bytes = table.nbytes();
    });
}

faro_status faro_table_shuffle_report(faro_table_shuffle* shuffle, const char** text,
                                      const char** json) {
    return guarded([&] {
        const auto& report = need(shuffle, "shuffle")->last_report = shuffle->report();
        if (text != nullptr) *text = report.text.c_str();
        if (json != nullptr) *json = report.json.c_str();
    });
}

faro_status faro_range_shuffle(faro_comm* comm, ArrowArrayStream* rows, const char* const* by,
                               const int* order, int keep_ties, size_t partitions,
                               size_t memory_limit, const char* spill_directory, const int* owners,
                               const ArrowSchema* schema, faro_table_shuffle** shuffle) {
    const auto status = guarded([&] {
        const auto options = or_abort(*need(comm, "comm"), [&] {
            need(shuffle, "shuffle");
            auto chosen = common_options<faro::RangeShuffleOptions>(partitions, memory_limit,
                                                                    spill_directory, owners);
            chosen.by = names_in(by);
            for (std::size_t key = 0; order != nullptr && key < chosen.by.size(); ++key) {
                chosen.descending.push_back((order[key] & FARO_DESCENDING) != 0);
                chosen.nulls_last.push_back((order[key] & FARO_NULLS_LAST) != 0);
            }
            chosen.keep_ties = keep_ties != 0;
            chosen.schema = schema;
            return chosen;
        });
        *shuffle = new faro_table_shuffle{faro::range_shuffle(*comm, rows, options)};
    });
    return release_after(status, rows);
}

faro_status faro_join_shuffle(faro_comm* comm, faro_join_side left, faro_join_side right,
                              faro_join how, size_t partitions, size_t memory_limit,
                              const char* spill_directory, const int* owners,
                              faro_table_shuffle** left_shuffle,
                              faro_table_shuffle** right_shuffle) {
    const auto status = guarded([&] {
        const auto options = or_abort(*need(comm, "comm"), [&] {
            need(left_shuffle, "left_shuffle");
            need(right_shuffle, "right_shuffle");
            auto chosen = common_options<faro::JoinShuffleOptions>(partitions, memory_limit,
                                                                   spill_directory, owners);
            chosen.left_on = names_in(left.on);
            chosen.right_on = names_in(right.on);
            chosen.how = static_cast<faro::Join>(how);
            chosen.left_schema = left.schema;
            chosen.right_schema = right.schema;
            return chosen;
        });
        auto both = faro::join_shuffle(*comm, left.rows, right.rows, options);
        std::unique_ptr<faro_table_shuffle> first(new faro_table_shuffle{std::move(both.left)});
        *right_shuffle = new faro_table_shuffle{std::move(both.right)};
        *left_shuffle = first.release();
    });
    return release_after(release_after(status, left.rows), right.rows);
}

faro_status faro_allgather_table(faro_comm* comm, ArrowArrayStream* mine, ArrowArrayStream* all) {
    std::optional<faro::Table> table;
    const auto status = release_after(guarded([&] {
                                          faro::c::output(*need(comm, "comm"), all, "all");
                                          table = faro::allgather_table(*comm, mine);
                                      }),
                                      mine);
    // Apart from the above, since `all` may be the structure that `mine` was in.
    return status != FARO_OK ? status : guarded([&] { table->export_stream(all); });
}
