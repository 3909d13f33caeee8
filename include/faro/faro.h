/* faro for C, and for languages that bind C. It mirrors the C++ classes, whose headers say more.
 *
 * A function returns FARO_OK or a failure, and leaves its outputs alone when it fails. A pointer
 * may be null only where a comment says so, or if its length is 0. A function that takes a `**`
 * makes a handle, and the matching `_destroy`, which also accepts null, frees it.
 *
 * Later releases only add functions and enumerators, so treat an unknown status as a failure. */
#pragma once

#include <faro/arrow.h>
#include <faro/export.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

typedef enum faro_status {
    FARO_OK = 0,
    FARO_INVALID_ARGUMENT = 1,
    FARO_MISMATCH = 2,
    FARO_PEER_LOST = 3,
    FARO_TIMEOUT = 4,
    FARO_ABORTED = 5,
    FARO_OUT_OF_RESOURCES = 6,
    FARO_UNSUPPORTED = 7,
    FARO_SYSTEM = 8
} faro_status;

/* The release of the library that is loaded, as "major.minor.patch". */
FARO_API const char* faro_version(void);

/* The message of this thread's latest failure, valid until its next failure. Never null. */
FARO_API const char* faro_last_error(void);
/* The rank at fault in that failure, or -1. */
FARO_API int faro_last_error_peer(void);

/* Bytes that faro allocated. They stay valid after their communicator is gone. */
typedef struct faro_buffer faro_buffer;
FARO_API void* faro_buffer_data(const faro_buffer* buffer);
FARO_API size_t faro_buffer_size(const faro_buffer* buffer);
FARO_API void faro_buffer_destroy(faro_buffer* buffer);

/* ---- Start-up. `settings` is null, or a null-terminated list of names and values:
 *      {"timeout", "30s", NULL} overrides FARO_TIMEOUT. */

typedef struct faro_comm faro_comm;

/* An engine's own exchange: fills `recv` with `bytes` from each rank's `send`, in rank order, as
 * MPI_Allgather does. Returns 0 for success. */
typedef int (*faro_allgather_callback)(const void* send, void* recv, size_t bytes, void* context);

FARO_API faro_status faro_comm_from_environment(const char* const* settings, faro_comm** comm);
FARO_API faro_status faro_comm_from_store(const char* address, int rank, int size,
                                          const char* const* settings, faro_comm** comm);
FARO_API faro_status faro_comm_from_allgather(int rank, int size, faro_allgather_callback allgather,
                                              void* context, const char* const* settings,
                                              faro_comm** comm);
/* Fills `comms` with `size` handles, one for each thread that will call. */
FARO_API faro_status faro_comm_for_threads(int size, const char* const* settings,
                                           faro_comm** comms);
FARO_API void faro_comm_destroy(faro_comm* comm);

/* These two return -1 if they fail. */
FARO_API int faro_comm_rank(const faro_comm* comm);
FARO_API int faro_comm_size(const faro_comm* comm);

FARO_API faro_status faro_comm_split(faro_comm* comm, int color, int key, faro_comm** part);
FARO_API faro_status faro_comm_abort(faro_comm* comm, const char* reason);
FARO_API faro_status faro_comm_shrink(faro_comm* comm, faro_comm** survivors);
/* Fills one entry for each rank: its number in the communicator that this one was made from. */
FARO_API faro_status faro_comm_parent_ranks(const faro_comm* comm, int* ranks);
/* Zero-terminated text: the path to each rank, and why it was chosen. */
FARO_API faro_status faro_comm_describe(const faro_comm* comm, faro_buffer** text);
FARO_API faro_status faro_comm_statistic(const faro_comm* comm, const char* name, uint64_t* value);
/* Memory that local peers read with one plain copy. */
FARO_API faro_status faro_comm_allocate(faro_comm* comm, size_t bytes, faro_buffer** buffer);

/* ---- Collectives, on host memory. Counts and offsets are in elements of `element_size` bytes, and
 *      have an entry for each rank. With null offsets, blocks lie back to back. An argument
 *      that only the root uses may be null on the other ranks. */

typedef enum faro_type {
    FARO_INT8 = 0,
    FARO_INT16 = 1,
    FARO_INT32 = 2,
    FARO_INT64 = 3,
    FARO_UINT8 = 4,
    FARO_UINT16 = 5,
    FARO_UINT32 = 6,
    FARO_UINT64 = 7,
    FARO_FLOAT = 8,
    FARO_DOUBLE = 9,
    FARO_BOOL = 10, /* One byte, which is 0 or 1. */
    FARO_FLOAT16 = 11,
    FARO_BFLOAT16 = 12,
    FARO_COMPLEX_FLOAT = 13,
    FARO_COMPLEX_DOUBLE = 14
} faro_type;

typedef enum faro_reduce {
    FARO_SUM = 0,
    FARO_MIN = 1,
    FARO_MAX = 2,
    FARO_PRODUCT = 3,
    FARO_AVERAGE = 4,
    FARO_BIT_AND = 5,
    FARO_BIT_OR = 6,
    FARO_BIT_XOR = 7
} faro_reduce;

FARO_API faro_status faro_barrier(faro_comm* comm);
FARO_API faro_status faro_broadcast(faro_comm* comm, void* values, size_t count,
                                    size_t element_size, int root);

/* faro_reduce_to_root is reduce() of C++, since faro_reduce is a type.
 * `count` is the length of the result on each rank. `recv` may be `send`.
 * Rank 0 gets the identity from faro_exscan, such as 0 for a sum. */
FARO_API faro_status faro_allreduce(faro_comm* comm, void* values, size_t count, faro_type type,
                                    faro_reduce reduce);
FARO_API faro_status faro_allreduce_out_of_place(faro_comm* comm, const void* send, void* recv,
                                                 size_t count, faro_type type, faro_reduce reduce);
FARO_API faro_status faro_reduce_to_root(faro_comm* comm, const void* send, void* recv,
                                         size_t count, faro_type type, faro_reduce reduce,
                                         int root);
FARO_API faro_status faro_scan(faro_comm* comm, const void* send, void* recv, size_t count,
                               faro_type type, faro_reduce reduce);
FARO_API faro_status faro_exscan(faro_comm* comm, const void* send, void* recv, size_t count,
                                 faro_type type, faro_reduce reduce);
FARO_API faro_status faro_reduce_scatter(faro_comm* comm, const void* send, void* recv,
                                         size_t count, faro_type type, faro_reduce reduce);
/* All ranks give the same `counts`. */
FARO_API faro_status faro_reduce_scatterv(faro_comm* comm, const void* send, const size_t* counts,
                                          void* recv, faro_type type, faro_reduce reduce);

/* `count` is the length of one rank's block. faro_alltoall works in place if `recv` is `send`. */
FARO_API faro_status faro_allgather(faro_comm* comm, const void* send, void* recv, size_t count,
                                    size_t element_size);
FARO_API faro_status faro_alltoall(faro_comm* comm, const void* send, void* recv, size_t count,
                                   size_t element_size);
FARO_API faro_status faro_gather(faro_comm* comm, const void* send, void* recv, size_t count,
                                 size_t element_size, int root);
FARO_API faro_status faro_scatter(faro_comm* comm, const void* send, void* recv, size_t count,
                                  size_t element_size, int root);

FARO_API faro_status faro_allgatherv(faro_comm* comm, const void* send, size_t send_count,
                                     void* recv, const size_t* recv_counts,
                                     const size_t* recv_offsets, size_t element_size);
FARO_API faro_status faro_alltoallv(faro_comm* comm, const void* send, const size_t* send_counts,
                                    const size_t* send_offsets, void* recv,
                                    const size_t* recv_counts, const size_t* recv_offsets,
                                    size_t element_size);
FARO_API faro_status faro_gatherv(faro_comm* comm, const void* send, size_t send_count, void* recv,
                                  const size_t* recv_counts, const size_t* recv_offsets,
                                  size_t element_size, int root);
FARO_API faro_status faro_scatterv(faro_comm* comm, const void* send, const size_t* send_counts,
                                   const size_t* send_offsets, void* recv, size_t recv_count,
                                   size_t element_size, int root);

/* For a receiver that does not know the sizes: these fill `recv_counts`, and give the blocks back
 * to back in a new buffer. The count is 0 for a rank that sends nothing to this one. */
FARO_API faro_status faro_allgatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                           faro_buffer** recv, size_t* recv_counts,
                                           size_t element_size);
FARO_API faro_status faro_alltoallv_infer(faro_comm* comm, const void* send,
                                          const size_t* send_counts, const size_t* send_offsets,
                                          faro_buffer** recv, size_t* recv_counts,
                                          size_t element_size);
FARO_API faro_status faro_gatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                        faro_buffer** recv, size_t* recv_counts,
                                        size_t element_size, int root);
FARO_API faro_status faro_scatterv_infer(faro_comm* comm, const void* send,
                                         const size_t* send_counts, const size_t* send_offsets,
                                         faro_buffer** recv, size_t* recv_counts,
                                         size_t element_size, int root);

/* The same into the caller's buffer, which has room for `capacity` elements. */
FARO_API faro_status faro_allgatherv_infer_into(faro_comm* comm, const void* send,
                                                size_t send_count, void* recv, size_t capacity,
                                                size_t* recv_counts, size_t element_size);
FARO_API faro_status faro_alltoallv_infer_into(faro_comm* comm, const void* send,
                                               const size_t* send_counts,
                                               const size_t* send_offsets, void* recv,
                                               size_t capacity, size_t* recv_counts,
                                               size_t element_size);
FARO_API faro_status faro_gatherv_infer_into(faro_comm* comm, const void* send, size_t send_count,
                                             void* recv, size_t capacity, size_t* recv_counts,
                                             size_t element_size, int root);
FARO_API faro_status faro_scatterv_infer_into(faro_comm* comm, const void* send,
                                              const size_t* send_counts, const size_t* send_offsets,
                                              void* recv, size_t capacity, size_t* recv_counts,
                                              size_t element_size, int root);

/* ---- Messages, on host memory. Those from one rank with one tag arrive in order. Only the two
 *      ranks take part, and any threads may call at once. */

#define FARO_ANY_SOURCE (-1)

FARO_API faro_status faro_send(faro_comm* comm, const void* values, size_t count,
                               size_t element_size, int to, int tag);
/* `source` and `count` get the sender's rank and the message's length. Either may be null. */
FARO_API faro_status faro_recv(faro_comm* comm, void* values, size_t capacity, size_t element_size,
                               int from, int tag, int* source, size_t* count);

/* ---- Started calls. Each takes the arguments of the call above, and gives a request. Its buffers
 *      and outputs belong to faro until faro_request_test sets `done`, faro_request_wait returns,
 *      or either fails. The counts and offsets that go in are copied at once. */

typedef struct faro_request faro_request;

/* Sets `done` to 1 or 0. One thread at a time may use a request. */
FARO_API faro_status faro_request_test(faro_request* request, int* done);
FARO_API faro_status faro_request_wait(faro_request* request);
/* Every request must be destroyed. Destroying an unfinished one aborts its communicator. */
FARO_API void faro_request_destroy(faro_request* request);

FARO_API faro_status faro_start_barrier(faro_comm* comm, faro_request** request);
FARO_API faro_status faro_start_broadcast(faro_comm* comm, void* values, size_t count,
                                          size_t element_size, int root, faro_request** request);
FARO_API faro_status faro_start_allgather(faro_comm* comm, const void* send, void* recv,
                                          size_t count, size_t element_size,
                                          faro_request** request);
FARO_API faro_status faro_start_alltoall(faro_comm* comm, const void* send, void* recv,
                                         size_t count, size_t element_size, faro_request** request);
FARO_API faro_status faro_start_gather(faro_comm* comm, const void* send, void* recv, size_t count,
                                       size_t element_size, int root, faro_request** request);
FARO_API faro_status faro_start_scatter(faro_comm* comm, const void* send, void* recv, size_t count,
                                        size_t element_size, int root, faro_request** request);
FARO_API faro_status faro_start_allgatherv(faro_comm* comm, const void* send, size_t send_count,
                                           void* recv, const size_t* recv_counts,
                                           const size_t* recv_offsets, size_t element_size,
                                           faro_request** request);
FARO_API faro_status faro_start_alltoallv(faro_comm* comm, const void* send,
                                          const size_t* send_counts, const size_t* send_offsets,
                                          void* recv, const size_t* recv_counts,
                                          const size_t* recv_offsets, size_t element_size,
                                          faro_request** request);
FARO_API faro_status faro_start_gatherv(faro_comm* comm, const void* send, size_t send_count,
                                        void* recv, const size_t* recv_counts,
                                        const size_t* recv_offsets, size_t element_size, int root,
                                        faro_request** request);
FARO_API faro_status faro_start_scatterv(faro_comm* comm, const void* send,
                                         const size_t* send_counts, const size_t* send_offsets,
                                         void* recv, size_t recv_count, size_t element_size,
                                         int root, faro_request** request);
FARO_API faro_status faro_start_allgatherv_infer(faro_comm* comm, const void* send,
                                                 size_t send_count, faro_buffer** recv,
                                                 size_t* recv_counts, size_t element_size,
                                                 faro_request** request);
FARO_API faro_status faro_start_allgatherv_infer_into(faro_comm* comm, const void* send,
                                                      size_t send_count, void* recv,
                                                      size_t capacity, size_t* recv_counts,
                                                      size_t element_size, faro_request** request);
FARO_API faro_status faro_start_alltoallv_infer(faro_comm* comm, const void* send,
                                                const size_t* send_counts,
                                                const size_t* send_offsets, faro_buffer** recv,
                                                size_t* recv_counts, size_t element_size,
                                                faro_request** request);
FARO_API faro_status faro_start_alltoallv_infer_into(faro_comm* comm, const void* send,
                                                     const size_t* send_counts,
                                                     const size_t* send_offsets, void* recv,
                                                     size_t capacity, size_t* recv_counts,
                                                     size_t element_size, faro_request** request);
FARO_API faro_status faro_start_gatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                              faro_buffer** recv, size_t* recv_counts,
                                              size_t element_size, int root,
                                              faro_request** request);
FARO_API faro_status faro_start_gatherv_infer_into(faro_comm* comm, const void* send,
                                                   size_t send_count, void* recv, size_t capacity,
                                                   size_t* recv_counts, size_t element_size,
                                                   int root, faro_request** request);
FARO_API faro_status faro_start_scatterv_infer(faro_comm* comm, const void* send,
                                               const size_t* send_counts,
                                               const size_t* send_offsets, faro_buffer** recv,
                                               size_t* recv_counts, size_t element_size, int root,
                                               faro_request** request);
FARO_API faro_status faro_start_scatterv_infer_into(faro_comm* comm, const void* send,
                                                    const size_t* send_counts,
                                                    const size_t* send_offsets, void* recv,
                                                    size_t capacity, size_t* recv_counts,
                                                    size_t element_size, int root,
                                                    faro_request** request);
FARO_API faro_status faro_start_allreduce(faro_comm* comm, void* values, size_t count,
                                          faro_type type, faro_reduce reduce,
                                          faro_request** request);
FARO_API faro_status faro_start_allreduce_out_of_place(faro_comm* comm, const void* send,
                                                       void* recv, size_t count, faro_type type,
                                                       faro_reduce reduce, faro_request** request);
FARO_API faro_status faro_start_scan(faro_comm* comm, const void* send, void* recv, size_t count,
                                     faro_type type, faro_reduce reduce, faro_request** request);
FARO_API faro_status faro_start_exscan(faro_comm* comm, const void* send, void* recv, size_t count,
                                       faro_type type, faro_reduce reduce, faro_request** request);
FARO_API faro_status faro_start_reduce_to_root(faro_comm* comm, const void* send, void* recv,
                                               size_t count, faro_type type, faro_reduce reduce,
                                               int root, faro_request** request);
FARO_API faro_status faro_start_reduce_scatter(faro_comm* comm, const void* send, void* recv,
                                               size_t count, faro_type type, faro_reduce reduce,
                                               faro_request** request);
FARO_API faro_status faro_start_reduce_scatterv(faro_comm* comm, const void* send,
                                                const size_t* counts, void* recv, faro_type type,
                                                faro_reduce reduce, faro_request** request);
FARO_API faro_status faro_start_send(faro_comm* comm, const void* values, size_t count,
                                     size_t element_size, int to, int tag, faro_request** request);
FARO_API faro_status faro_start_recv(faro_comm* comm, void* values, size_t capacity,
                                     size_t element_size, int from, int tag, int* source,
                                     size_t* count, faro_request** request);

/* ---- The shuffle. */

typedef struct faro_shuffle faro_shuffle;
typedef struct faro_records faro_records;

/* For `memory_limit`: no cap beside FARO_MEMORY_LIMIT. */
#define FARO_NO_LIMIT SIZE_MAX

/* Collective. `spill_directory` may be null. So may `owners`, a rank for each partition. */
FARO_API faro_status faro_shuffle_create(faro_comm* comm, size_t partitions, size_t memory_limit,
                                         const char* spill_directory, const int* owners,
                                         faro_shuffle** shuffle);
/* Destroying an unfinished shuffle fails it on every rank. */
FARO_API void faro_shuffle_destroy(faro_shuffle* shuffle);
FARO_API faro_status faro_shuffle_insert(faro_shuffle* shuffle, size_t partition, const void* data,
                                         size_t bytes);
FARO_API faro_status faro_shuffle_finish(faro_shuffle* shuffle);
FARO_API faro_status faro_shuffle_abort(faro_shuffle* shuffle, const char* reason);
/* Ascending. The list belongs to the shuffle. */
FARO_API faro_status faro_shuffle_local_partitions(const faro_shuffle* shuffle,
                                                   const size_t** partitions, size_t* count);
FARO_API faro_status faro_shuffle_read(const faro_shuffle* shuffle, size_t partition,
                                       faro_records** records);
FARO_API faro_status faro_shuffle_release(faro_shuffle* shuffle, size_t partition);
FARO_API faro_status faro_shuffle_statistic(const faro_shuffle* shuffle, const char* name,
                                            uint64_t* value);

/* Gives the next record, whose bytes are valid until the next call on `records`. `source` is the
 * rank that inserted it, or -1 after the last record. A call that fails skips no record. */
FARO_API faro_status faro_records_next(faro_records* records, const void** data, size_t* bytes,
                                       int* source);
FARO_API void faro_records_destroy(faro_records* records);

/* ---- Arrow tables. A stream that goes in is released, whatever the status. The caller releases
 *      one that comes out, which may outlive the shuffle and the communicator. */

typedef struct faro_table_shuffle faro_table_shuffle;

/* Collective. Give either `by`, a null-terminated list of key columns, or `partition_column`.
 * The rest is as for faro_shuffle_create. */
FARO_API faro_status faro_table_shuffle_create(faro_comm* comm, const char* const* by,
                                               const char* partition_column, size_t partitions,
                                               size_t memory_limit, const char* spill_directory,
                                               const int* owners, faro_table_shuffle** shuffle);
/* The same, with the schema of the result. It is only read, and may be null. */
FARO_API faro_status faro_table_shuffle_create_with_schema(
    faro_comm* comm, const char* const* by, const char* partition_column, size_t partitions,
    size_t memory_limit, const char* spill_directory, const int* owners,
    const struct ArrowSchema* schema, faro_table_shuffle** shuffle);
FARO_API void faro_table_shuffle_destroy(faro_table_shuffle* shuffle);
FARO_API faro_status faro_table_shuffle_insert(faro_table_shuffle* shuffle,
                                               struct ArrowArrayStream* rows);
FARO_API faro_status faro_table_shuffle_finish(faro_table_shuffle* shuffle);
FARO_API faro_status faro_table_shuffle_abort(faro_table_shuffle* shuffle, const char* reason);
FARO_API faro_status faro_table_shuffle_local_partitions(const faro_table_shuffle* shuffle,
                                                         const size_t** partitions, size_t* count);
FARO_API faro_status faro_table_shuffle_read(const faro_table_shuffle* shuffle, size_t partition,
                                             struct ArrowArrayStream* rows);
FARO_API faro_status faro_table_shuffle_release(faro_table_shuffle* shuffle, size_t partition);
FARO_API faro_status faro_table_shuffle_statistic(const faro_table_shuffle* shuffle,
                                                  const char* name, uint64_t* value);

/* The rows of a local partition, and about the size of their buffers. It reads none of them. */
FARO_API faro_status faro_table_shuffle_size(const faro_table_shuffle* shuffle, size_t partition,
                                             uint64_t* rows, uint64_t* bytes);
/* Collective. Rows and bytes by rank, the largest partitions, spills and waits: as a table and as
 * JSON. Either may be null. The texts belong to the shuffle, until its next report. */
FARO_API faro_status faro_table_shuffle_report(faro_table_shuffle* shuffle, const char** text,
                                               const char** json);

/* For `order` below. The default, 0, is ascending with nulls first. */
enum { FARO_DESCENDING = 1, FARO_NULLS_LAST = 2 };

/* Collective. A finished shuffle in which no row of a partition sorts after a row of the next.
 * `order` is null, or has flags for each of `by`. Unless `keep_ties`, a run of equal keys may be
 * cut between partitions. `rows` may be null. The rest is as for
 * faro_table_shuffle_create_with_schema. */
FARO_API faro_status faro_range_shuffle(faro_comm* comm, struct ArrowArrayStream* rows,
                                        const char* const* by, const int* order, int keep_ties,
                                        size_t partitions, size_t memory_limit,
                                        const char* spill_directory, const int* owners,
                                        const struct ArrowSchema* schema,
                                        faro_table_shuffle** shuffle);

typedef enum faro_join {
    FARO_JOIN_INNER = 0,
    FARO_JOIN_LEFT = 1,
    FARO_JOIN_RIGHT = 2,
    FARO_JOIN_OUTER = 3,
    FARO_JOIN_SEMI = 4,
    FARO_JOIN_ANTI = 5
} faro_join;

/* One side of faro_join_shuffle. `rows` and `schema` may be null. */
typedef struct faro_join_side {
    struct ArrowArrayStream* rows;
    /* A null-terminated list of key columns. */
    const char* const* on;
    const struct ArrowSchema* schema;
} faro_join_side;

/* Collective. Two finished shuffles. Join each partition of one with the same partition of the
 * other, by `how`: together they are the whole join. */
FARO_API faro_status faro_join_shuffle(faro_comm* comm, faro_join_side left, faro_join_side right,
                                       faro_join how, size_t partitions, size_t memory_limit,
                                       const char* spill_directory, const int* owners,
                                       faro_table_shuffle** left_shuffle,
                                       faro_table_shuffle** right_shuffle);

/* Collective. Every rank's rows, in rank order. `mine` may be null. */
FARO_API faro_status faro_allgather_table(faro_comm* comm, struct ArrowArrayStream* mine,
                                          struct ArrowArrayStream* all);

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif
