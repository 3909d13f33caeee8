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

/** @defgroup basics Errors and buffers
 * @{ */

/** What a function returns: success, or the kind of failure. */
typedef enum faro_status {
    FARO_OK = 0,               /**< Success. */
    FARO_INVALID_ARGUMENT = 1, /**< A call's arguments, or a setting, cannot be right. */
    FARO_MISMATCH = 2,         /**< Ranks disagree, on the collective, its root or a size. */
    FARO_PEER_LOST = 3,        /**< A rank died, fell silent, or left while others needed it. */
    FARO_TIMEOUT = 4,          /**< FARO_TIMEOUT or FARO_INIT_TIMEOUT ran out. */
    FARO_ABORTED = 5,          /**< A rank aborted, or dropped unfinished work. */
    FARO_OUT_OF_RESOURCES = 6, /**< Memory, descriptors or disk space ran out. */
    FARO_UNSUPPORTED = 7,      /**< This build or this machine cannot do it. */
    FARO_SYSTEM = 8            /**< The operating system or a library refused. */
} faro_status;

/** The release of the library that is loaded, as "major.minor.patch". */
FARO_API const char* faro_version(void);

/** The message of this thread's latest failure, valid until its next failure. Never null. */
FARO_API const char* faro_last_error(void);
/** The rank at fault in that failure, or -1. */
FARO_API int faro_last_error_peer(void);

/** Bytes that faro allocated. They stay valid after their communicator is gone. */
typedef struct faro_buffer faro_buffer;
/** The address of the first byte. */
FARO_API void* faro_buffer_data(const faro_buffer* buffer);
/** The number of bytes. */
FARO_API size_t faro_buffer_size(const faro_buffer* buffer);
/** Frees the bytes. */
FARO_API void faro_buffer_destroy(faro_buffer* buffer);

/** @} */

/** @defgroup communicators Communicators
 * `settings` is null, or a null-terminated list of names and values: {"timeout", "30s", NULL}
 * overrides FARO_TIMEOUT.
 * @{ */

/** One rank's handle on a group. Every rank calls the same collectives in the same order. */
typedef struct faro_comm faro_comm;

/** An engine's own exchange: fills `recv` with `bytes` from each rank's `send`, in rank order, as
 * MPI_Allgather does. Returns 0 for success. */
typedef int (*faro_allgather_callback)(const void* send, void* recv, size_t bytes, void* context);

/** Joins the job that a launcher or FARO_STORE describes. Without either, there is one rank. */
FARO_API faro_status faro_comm_from_environment(const char* const* settings, faro_comm** comm);
/** Joins through the store at `address` ("host:port"), which rank 0 serves. */
FARO_API faro_status faro_comm_from_store(const char* address, int rank, int size,
                                          const char* const* settings, faro_comm** comm);
/** Joins through `allgather`, which is called a few times with `context` before this returns. */
FARO_API faro_status faro_comm_from_allgather(int rank, int size, faro_allgather_callback allgather,
                                              void* context, const char* const* settings,
                                              faro_comm** comm);
/** Fills `comms` with `size` handles, one for each thread that will call. */
FARO_API faro_status faro_comm_for_threads(int size, const char* const* settings,
                                           faro_comm** comms);
/** Leaves the group. Other ranks get an error only if they still wait for this one. */
FARO_API void faro_comm_destroy(faro_comm* comm);

/** This rank's number, from 0, or -1 if the call fails. */
FARO_API int faro_comm_rank(const faro_comm* comm);
/** The number of ranks, or -1 if the call fails. */
FARO_API int faro_comm_size(const faro_comm* comm);

/** Collective. Ranks of one `color` form a communicator, ordered by `key` and then by rank. */
FARO_API faro_status faro_comm_split(faro_comm* comm, int color, int key, faro_comm** part);
/** Makes every rank's current or next call return FARO_ABORTED, with this reason. Any thread. */
FARO_API faro_status faro_comm_abort(faro_comm* comm, const char* reason);
/** After an error, every surviving rank calls this and gets a communicator of the survivors. */
FARO_API faro_status faro_comm_shrink(faro_comm* comm, faro_comm** survivors);
/** Fills one entry for each rank: its number in the communicator that this one was made from. */
FARO_API faro_status faro_comm_parent_ranks(const faro_comm* comm, int* ranks);
/** Zero-terminated text: the path to each rank, and why it was chosen. */
FARO_API faro_status faro_comm_describe(const faro_comm* comm, faro_buffer** text);
/** One of this rank's counters, such as "calls" or "tcp_bytes". */
FARO_API faro_status faro_comm_statistic(const faro_comm* comm, const char* name, uint64_t* value);
/** Memory that local peers read with one plain copy. */
FARO_API faro_status faro_comm_allocate(faro_comm* comm, size_t bytes, faro_buffer** buffer);

/** @} */

/** @defgroup collectives Collectives
 * These work on host memory. Counts and offsets are in elements of `element_size` bytes, and
 * have an entry for each rank. With null offsets, blocks lie back to back. An argument that
 * only the root uses may be null on the other ranks.
 * @{ */

/** The type of the elements in a reduction. */
typedef enum faro_type {
    FARO_INT8 = 0,           /**< int8_t */
    FARO_INT16 = 1,          /**< int16_t */
    FARO_INT32 = 2,          /**< int32_t */
    FARO_INT64 = 3,          /**< int64_t */
    FARO_UINT8 = 4,          /**< uint8_t */
    FARO_UINT16 = 5,         /**< uint16_t */
    FARO_UINT32 = 6,         /**< uint32_t */
    FARO_UINT64 = 7,         /**< uint64_t */
    FARO_FLOAT = 8,          /**< float */
    FARO_DOUBLE = 9,         /**< double */
    FARO_BOOL = 10,          /**< One byte, which is 0 or 1. */
    FARO_FLOAT16 = 11,       /**< IEEE 754 binary16. */
    FARO_BFLOAT16 = 12,      /**< The upper half of a float. */
    FARO_COMPLEX_FLOAT = 13, /**< Two floats: the real part, then the imaginary part. */
    FARO_COMPLEX_DOUBLE = 14 /**< Two doubles, in that order. */
} faro_type;

/** The operation that combines the ranks' values in a reduction. */
typedef enum faro_reduce {
    FARO_SUM = 0,     /**< The sum. */
    FARO_MIN = 1,     /**< The lowest value. */
    FARO_MAX = 2,     /**< The highest value. */
    FARO_PRODUCT = 3, /**< The product. */
    FARO_AVERAGE = 4, /**< The sum, divided by the number of ranks. */
    FARO_BIT_AND = 5, /**< The bits that are set on every rank. */
    FARO_BIT_OR = 6,  /**< The bits that are set on any rank. */
    FARO_BIT_XOR = 7  /**< The bits that are set on an odd number of ranks. */
} faro_reduce;

/** Returns once every rank has called it. */
FARO_API faro_status faro_barrier(faro_comm* comm);
/** Overwrites `values` with those of rank `root`. */
FARO_API faro_status faro_broadcast(faro_comm* comm, void* values, size_t count,
                                    size_t element_size, int root);

/** Combines the ranks' `values` element by element, in place. Every rank gets the same bits. */
FARO_API faro_status faro_allreduce(faro_comm* comm, void* values, size_t count, faro_type type,
                                    faro_reduce reduce);
/** faro_allreduce from `send` into `recv`, which may be `send`. */
FARO_API faro_status faro_allreduce_out_of_place(faro_comm* comm, const void* send, void* recv,
                                                 size_t count, faro_type type, faro_reduce reduce);
/** The same for one rank. This is reduce() of C++; the name faro_reduce is a type. */
FARO_API faro_status faro_reduce_to_root(faro_comm* comm, const void* send, void* recv,
                                         size_t count, faro_type type, faro_reduce reduce,
                                         int root);
/** Combines the `send` of this rank and of the ranks before it. `recv` may be `send`. */
FARO_API faro_status faro_scan(faro_comm* comm, const void* send, void* recv, size_t count,
                               faro_type type, faro_reduce reduce);
/** faro_scan without this rank's own values. Rank 0 gets the identity, such as 0 for a sum. */
FARO_API faro_status faro_exscan(faro_comm* comm, const void* send, void* recv, size_t count,
                                 faro_type type, faro_reduce reduce);
/** Combines `send`, and gives each rank `count` elements of the result. `recv` may be `send`. */
FARO_API faro_status faro_reduce_scatter(faro_comm* comm, const void* send, void* recv,
                                         size_t count, faro_type type, faro_reduce reduce);
/** faro_reduce_scatter for blocks of different sizes. All ranks give the same `counts`. */
FARO_API faro_status faro_reduce_scatterv(faro_comm* comm, const void* send, const size_t* counts,
                                          void* recv, faro_type type, faro_reduce reduce);

/** Fills `recv` with every rank's `send`, in rank order. Each has `count` elements. */
FARO_API faro_status faro_allgather(faro_comm* comm, const void* send, void* recv, size_t count,
                                    size_t element_size);
/** Sends a block of `count` elements to each rank, and receives one. `recv` may be `send`. */
FARO_API faro_status faro_alltoall(faro_comm* comm, const void* send, void* recv, size_t count,
                                   size_t element_size);
/** faro_allgather for one rank. Only the root's `recv` is used. */
FARO_API faro_status faro_gather(faro_comm* comm, const void* send, void* recv, size_t count,
                                 size_t element_size, int root);
/** Fills each rank's `recv` with its `count` elements of the root's `send`, in rank order. */
FARO_API faro_status faro_scatter(faro_comm* comm, const void* send, void* recv, size_t count,
                                  size_t element_size, int root);

/** faro_allgather for blocks of different sizes. */
FARO_API faro_status faro_allgatherv(faro_comm* comm, const void* send, size_t send_count,
                                     void* recv, const size_t* recv_counts,
                                     const size_t* recv_offsets, size_t element_size);
/** faro_alltoall for blocks of different sizes. */
FARO_API faro_status faro_alltoallv(faro_comm* comm, const void* send, const size_t* send_counts,
                                    const size_t* send_offsets, void* recv,
                                    const size_t* recv_counts, const size_t* recv_offsets,
                                    size_t element_size);
/** faro_gather for blocks of different sizes. */
FARO_API faro_status faro_gatherv(faro_comm* comm, const void* send, size_t send_count, void* recv,
                                  const size_t* recv_counts, const size_t* recv_offsets,
                                  size_t element_size, int root);
/** faro_scatter for blocks of different sizes. */
FARO_API faro_status faro_scatterv(faro_comm* comm, const void* send, const size_t* send_counts,
                                   const size_t* send_offsets, void* recv, size_t recv_count,
                                   size_t element_size, int root);

/** For a receiver that does not know the sizes: fills `recv_counts`, and gives the blocks back to
 * back in a new buffer. The count is 0 for a rank that sends nothing to this one. */
FARO_API faro_status faro_allgatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                           faro_buffer** recv, size_t* recv_counts,
                                           size_t element_size);
/** faro_alltoallv with inferred counts, as in faro_allgatherv_infer. */
FARO_API faro_status faro_alltoallv_infer(faro_comm* comm, const void* send,
                                          const size_t* send_counts, const size_t* send_offsets,
                                          faro_buffer** recv, size_t* recv_counts,
                                          size_t element_size);
/** faro_gatherv with inferred counts, as in faro_allgatherv_infer. */
FARO_API faro_status faro_gatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                        faro_buffer** recv, size_t* recv_counts,
                                        size_t element_size, int root);
/** faro_scatterv with inferred counts, as in faro_allgatherv_infer. */
FARO_API faro_status faro_scatterv_infer(faro_comm* comm, const void* send,
                                         const size_t* send_counts, const size_t* send_offsets,
                                         faro_buffer** recv, size_t* recv_counts,
                                         size_t element_size, int root);

/** faro_allgatherv_infer into `recv`, which has room for `capacity` elements. */
FARO_API faro_status faro_allgatherv_infer_into(faro_comm* comm, const void* send,
                                                size_t send_count, void* recv, size_t capacity,
                                                size_t* recv_counts, size_t element_size);
/** faro_alltoallv_infer into `recv`, which has room for `capacity` elements. */
FARO_API faro_status faro_alltoallv_infer_into(faro_comm* comm, const void* send,
                                               const size_t* send_counts,
                                               const size_t* send_offsets, void* recv,
                                               size_t capacity, size_t* recv_counts,
                                               size_t element_size);
/** faro_gatherv_infer into `recv`, which has room for `capacity` elements. */
FARO_API faro_status faro_gatherv_infer_into(faro_comm* comm, const void* send, size_t send_count,
                                             void* recv, size_t capacity, size_t* recv_counts,
                                             size_t element_size, int root);
/** faro_scatterv_infer into `recv`, which has room for `capacity` elements. */
FARO_API faro_status faro_scatterv_infer_into(faro_comm* comm, const void* send,
                                              const size_t* send_counts, const size_t* send_offsets,
                                              void* recv, size_t capacity, size_t* recv_counts,
                                              size_t element_size, int root);

/** @} */

/** @defgroup messages Messages
 * These work on host memory. Messages from one rank with one tag arrive in order. Only the two
 * ranks take part, and any threads may call at once.
 * @{ */

/** For faro_recv: takes a message from whichever rank has one. */
#define FARO_ANY_SOURCE (-1)

/** Sends `values` to one rank. A send of more than 1 KiB may wait for its receive. */
FARO_API faro_status faro_send(faro_comm* comm, const void* values, size_t count,
                               size_t element_size, int to, int tag);
/** Receives up to `capacity` elements from one rank, or from FARO_ANY_SOURCE. `source` and `count`
 * get the sender's rank and the message's length. Either may be null. */
FARO_API faro_status faro_recv(faro_comm* comm, void* values, size_t capacity, size_t element_size,
                               int from, int tag, int* source, size_t* count);

/** @} */

/** @defgroup calls Started calls
 * Each takes the arguments of its blocking call, and gives a request. Its buffers and outputs
 * belong to faro until faro_request_test sets `done`, faro_request_wait returns, or either
 * fails. The counts and offsets that go in are copied at once.
 * @{ */

/** A started call in progress. */
typedef struct faro_request faro_request;

/** Sets `done` to 1 if the call has finished, or else to 0. One thread at a time may use a request.
 */
FARO_API faro_status faro_request_test(faro_request* request, int* done);
/** Returns when the call has finished, with the call's status. */
FARO_API faro_status faro_request_wait(faro_request* request);
/** Every request must be destroyed. Destroying an unfinished one aborts its communicator. */
FARO_API void faro_request_destroy(faro_request* request);

/** Starts faro_barrier. */
FARO_API faro_status faro_start_barrier(faro_comm* comm, faro_request** request);
/** Starts faro_broadcast. */
FARO_API faro_status faro_start_broadcast(faro_comm* comm, void* values, size_t count,
                                          size_t element_size, int root, faro_request** request);
/** Starts faro_allgather. */
FARO_API faro_status faro_start_allgather(faro_comm* comm, const void* send, void* recv,
                                          size_t count, size_t element_size,
                                          faro_request** request);
/** Starts faro_alltoall. */
FARO_API faro_status faro_start_alltoall(faro_comm* comm, const void* send, void* recv,
                                         size_t count, size_t element_size, faro_request** request);
/** Starts faro_gather. */
FARO_API faro_status faro_start_gather(faro_comm* comm, const void* send, void* recv, size_t count,
                                       size_t element_size, int root, faro_request** request);
/** Starts faro_scatter. */
FARO_API faro_status faro_start_scatter(faro_comm* comm, const void* send, void* recv, size_t count,
                                        size_t element_size, int root, faro_request** request);
/** Starts faro_allgatherv. */
FARO_API faro_status faro_start_allgatherv(faro_comm* comm, const void* send, size_t send_count,
                                           void* recv, const size_t* recv_counts,
                                           const size_t* recv_offsets, size_t element_size,
                                           faro_request** request);
/** Starts faro_alltoallv. */
FARO_API faro_status faro_start_alltoallv(faro_comm* comm, const void* send,
                                          const size_t* send_counts, const size_t* send_offsets,
                                          void* recv, const size_t* recv_counts,
                                          const size_t* recv_offsets, size_t element_size,
                                          faro_request** request);
/** Starts faro_gatherv. */
FARO_API faro_status faro_start_gatherv(faro_comm* comm, const void* send, size_t send_count,
                                        void* recv, const size_t* recv_counts,
                                        const size_t* recv_offsets, size_t element_size, int root,
                                        faro_request** request);
/** Starts faro_scatterv. */
FARO_API faro_status faro_start_scatterv(faro_comm* comm, const void* send,
                                         const size_t* send_counts, const size_t* send_offsets,
                                         void* recv, size_t recv_count, size_t element_size,
                                         int root, faro_request** request);
/** Starts faro_allgatherv_infer. */
FARO_API faro_status faro_start_allgatherv_infer(faro_comm* comm, const void* send,
                                                 size_t send_count, faro_buffer** recv,
                                                 size_t* recv_counts, size_t element_size,
                                                 faro_request** request);
/** Starts faro_allgatherv_infer_into. */
FARO_API faro_status faro_start_allgatherv_infer_into(faro_comm* comm, const void* send,
                                                      size_t send_count, void* recv,
                                                      size_t capacity, size_t* recv_counts,
                                                      size_t element_size, faro_request** request);
/** Starts faro_alltoallv_infer. */
FARO_API faro_status faro_start_alltoallv_infer(faro_comm* comm, const void* send,
                                                const size_t* send_counts,
                                                const size_t* send_offsets, faro_buffer** recv,
                                                size_t* recv_counts, size_t element_size,
                                                faro_request** request);
/** Starts faro_alltoallv_infer_into. */
FARO_API faro_status faro_start_alltoallv_infer_into(faro_comm* comm, const void* send,
                                                     const size_t* send_counts,
                                                     const size_t* send_offsets, void* recv,
                                                     size_t capacity, size_t* recv_counts,
                                                     size_t element_size, faro_request** request);
/** Starts faro_gatherv_infer. */
FARO_API faro_status faro_start_gatherv_infer(faro_comm* comm, const void* send, size_t send_count,
                                              faro_buffer** recv, size_t* recv_counts,
                                              size_t element_size, int root,
                                              faro_request** request);
/** Starts faro_gatherv_infer_into. */
FARO_API faro_status faro_start_gatherv_infer_into(faro_comm* comm, const void* send,
                                                   size_t send_count, void* recv, size_t capacity,
                                                   size_t* recv_counts, size_t element_size,
                                                   int root, faro_request** request);
/** Starts faro_scatterv_infer. */
FARO_API faro_status faro_start_scatterv_infer(faro_comm* comm, const void* send,
                                               const size_t* send_counts,
                                               const size_t* send_offsets, faro_buffer** recv,
                                               size_t* recv_counts, size_t element_size, int root,
                                               faro_request** request);
/** Starts faro_scatterv_infer_into. */
FARO_API faro_status faro_start_scatterv_infer_into(faro_comm* comm, const void* send,
                                                    const size_t* send_counts,
                                                    const size_t* send_offsets, void* recv,
                                                    size_t capacity, size_t* recv_counts,
                                                    size_t element_size, int root,
                                                    faro_request** request);
/** Starts faro_allreduce. */
FARO_API faro_status faro_start_allreduce(faro_comm* comm, void* values, size_t count,
                                          faro_type type, faro_reduce reduce,
                                          faro_request** request);
/** Starts faro_allreduce_out_of_place. */
FARO_API faro_status faro_start_allreduce_out_of_place(faro_comm* comm, const void* send,
                                                       void* recv, size_t count, faro_type type,
                                                       faro_reduce reduce, faro_request** request);
/** Starts faro_scan. */
FARO_API faro_status faro_start_scan(faro_comm* comm, const void* send, void* recv, size_t count,
                                     faro_type type, faro_reduce reduce, faro_request** request);
/** Starts faro_exscan. */
FARO_API faro_status faro_start_exscan(faro_comm* comm, const void* send, void* recv, size_t count,
                                       faro_type type, faro_reduce reduce, faro_request** request);
/** Starts faro_reduce_to_root. */
FARO_API faro_status faro_start_reduce_to_root(faro_comm* comm, const void* send, void* recv,
                                               size_t count, faro_type type, faro_reduce reduce,
                                               int root, faro_request** request);
/** Starts faro_reduce_scatter. */
FARO_API faro_status faro_start_reduce_scatter(faro_comm* comm, const void* send, void* recv,
                                               size_t count, faro_type type, faro_reduce reduce,
                                               faro_request** request);
/** Starts faro_reduce_scatterv. */
FARO_API faro_status faro_start_reduce_scatterv(faro_comm* comm, const void* send,
                                                const size_t* counts, void* recv, faro_type type,
                                                faro_reduce reduce, faro_request** request);
/** Starts faro_send. */
FARO_API faro_status faro_start_send(faro_comm* comm, const void* values, size_t count,
                                     size_t element_size, int to, int tag, faro_request** request);
/** Starts faro_recv. */
FARO_API faro_status faro_start_recv(faro_comm* comm, void* values, size_t capacity,
                                     size_t element_size, int from, int tag, int* source,
                                     size_t* count, faro_request** request);

/** @} */

/** @defgroup shuffle The shuffle
 * @{ */

/** Every rank inserts records into any partitions, all finish, and each reads those it owns. */
typedef struct faro_shuffle faro_shuffle;
/** One pass over the records of a partition. */
typedef struct faro_records faro_records;

/** For `memory_limit`: no cap beside FARO_MEMORY_LIMIT. */
#define FARO_NO_LIMIT SIZE_MAX

/** Collective. `spill_directory` may be null. So may `owners`, a rank for each partition. */
FARO_API faro_status faro_shuffle_create(faro_comm* comm, size_t partitions, size_t memory_limit,
                                         const char* spill_directory, const int* owners,
                                         faro_shuffle** shuffle);
/** Frees the shuffle. Destroying an unfinished shuffle fails it on every rank. */
FARO_API void faro_shuffle_destroy(faro_shuffle* shuffle);
/** Copies one record, of any size. May wait for other ranks to make room. */
FARO_API faro_status faro_shuffle_insert(faro_shuffle* shuffle, size_t partition, const void* data,
                                         size_t bytes);
/** Ends this rank's inserts, and returns when every rank's records for it have arrived. */
FARO_API faro_status faro_shuffle_finish(faro_shuffle* shuffle);
/** Fails the shuffle on every rank with this reason, unless this rank has finished it. */
FARO_API faro_status faro_shuffle_abort(faro_shuffle* shuffle, const char* reason);
/** The partitions that this rank owns, ascending. The list belongs to the shuffle. */
FARO_API faro_status faro_shuffle_local_partitions(const faro_shuffle* shuffle,
                                                   const size_t** partitions, size_t* count);
/** After finishing: a local partition, by source rank, then in each inserting thread's order. */
FARO_API faro_status faro_shuffle_read(const faro_shuffle* shuffle, size_t partition,
                                       faro_records** records);
/** Gives up a local partition. Until then it can be read again. */
FARO_API faro_status faro_shuffle_release(faro_shuffle* shuffle, size_t partition);
/** One of this rank's counters, such as "sent_bytes" or "peak_bytes". */
FARO_API faro_status faro_shuffle_statistic(const faro_shuffle* shuffle, const char* name,
                                            uint64_t* value);

/** Gives the next record, whose bytes are valid until the next call on `records`. `source` is the
 * rank that inserted it, or -1 after the last record. A call that fails skips no record. */
FARO_API faro_status faro_records_next(faro_records* records, const void** data, size_t* bytes,
                                       int* source);
/** Ends the pass. */
FARO_API void faro_records_destroy(faro_records* records);

/** @} */

/** @defgroup tables Arrow tables
 * A stream that goes in is released, whatever the status. The caller releases one that comes
 * out, which may outlive the shuffle and the communicator.
 * @{ */

/** A shuffle of the rows of Arrow tables. */
typedef struct faro_table_shuffle faro_table_shuffle;

/** Collective. Give either `by`, a null-terminated list of key columns, or `partition_column`.
 * The rest is as for faro_shuffle_create. */
FARO_API faro_status faro_table_shuffle_create(faro_comm* comm, const char* const* by,
                                               const char* partition_column, size_t partitions,
                                               size_t memory_limit, const char* spill_directory,
                                               const int* owners, faro_table_shuffle** shuffle);
/** The same, with the schema of the result. It is only read, and may be null. */
FARO_API faro_status faro_table_shuffle_create_with_schema(
    faro_comm* comm, const char* const* by, const char* partition_column, size_t partitions,
    size_t memory_limit, const char* spill_directory, const int* owners,
    const struct ArrowSchema* schema, faro_table_shuffle** shuffle);
/** Frees the shuffle. Destroying an unfinished shuffle fails it on every rank. */
FARO_API void faro_table_shuffle_destroy(faro_table_shuffle* shuffle);
/** Reads `rows` to its end on this thread. Any error fails the shuffle. */
FARO_API faro_status faro_table_shuffle_insert(faro_table_shuffle* shuffle,
                                               struct ArrowArrayStream* rows);
/** Ends this rank's inserts, and returns when every rank's rows for it have arrived. */
FARO_API faro_status faro_table_shuffle_finish(faro_table_shuffle* shuffle);
/** Fails the shuffle on every rank with this reason, unless this rank has finished it. */
FARO_API faro_status faro_table_shuffle_abort(faro_table_shuffle* shuffle, const char* reason);
/** The partitions that this rank owns, ascending. The list belongs to the shuffle. */
FARO_API faro_status faro_table_shuffle_local_partitions(const faro_table_shuffle* shuffle,
                                                         const size_t** partitions, size_t* count);
/** After finishing: a local partition, by source rank, then in each inserting thread's order. */
FARO_API faro_status faro_table_shuffle_read(const faro_table_shuffle* shuffle, size_t partition,
                                             struct ArrowArrayStream* rows);
/** Gives up a local partition. Until then it can be read again. */
FARO_API faro_status faro_table_shuffle_release(faro_table_shuffle* shuffle, size_t partition);
/** As faro_shuffle_statistic, and also "sent_rows". */
FARO_API faro_status faro_table_shuffle_statistic(const faro_table_shuffle* shuffle,
                                                  const char* name, uint64_t* value);

/** The rows of a local partition, and about the size of their buffers. It reads none of them. */
FARO_API faro_status faro_table_shuffle_size(const faro_table_shuffle* shuffle, size_t partition,
                                             uint64_t* rows, uint64_t* bytes);
/** Collective. Rows and bytes by rank, the largest partitions, spills and waits: as a table and as
 * JSON. Either may be null. The texts belong to the shuffle, until its next report. */
FARO_API faro_status faro_table_shuffle_report(faro_table_shuffle* shuffle, const char** text,
                                               const char** json);

/** Flags for `order` in faro_range_shuffle. The default, 0, is ascending with nulls first. */
enum {
    FARO_DESCENDING = 1, /**< High values come first. */
    FARO_NULLS_LAST = 2  /**< Nulls come last. */
};

/** Collective. A finished shuffle in which no row of a partition sorts after a row of the next.
 * `order` is null, or has flags for each of `by`. Unless `keep_ties`, a run of equal keys may be
 * cut between partitions. `rows` may be null. The rest is as for
 * faro_table_shuffle_create_with_schema. */
FARO_API faro_status faro_range_shuffle(faro_comm* comm, struct ArrowArrayStream* rows,
                                        const char* const* by, const int* order, int keep_ties,
                                        size_t partitions, size_t memory_limit,
                                        const char* spill_directory, const int* owners,
                                        const struct ArrowSchema* schema,
                                        faro_table_shuffle** shuffle);

/** The kind of join that the caller will run. */
typedef enum faro_join {
    FARO_JOIN_INNER = 0, /**< Only rows that match. */
    FARO_JOIN_LEFT = 1,  /**< Also the left rows with no match. */
    FARO_JOIN_RIGHT = 2, /**< Also the right rows with no match. */
    FARO_JOIN_OUTER = 3, /**< Also the rows of both sides with no match. */
    FARO_JOIN_SEMI = 4,  /**< The left rows that have a match. */
    FARO_JOIN_ANTI = 5   /**< The left rows that have no match. */
} faro_join;

/** One side of faro_join_shuffle. `rows` and `schema` may be null. */
typedef struct faro_join_side {
    /** This rank's rows of the side. */
    struct ArrowArrayStream* rows;
    /** A null-terminated list of key columns. */
    const char* const* on;
    /** The schema of the side's result. */
    const struct ArrowSchema* schema;
} faro_join_side;

/** Collective. Two finished shuffles. Join each partition of one with the same partition of the
 * other, by `how`: together they are the whole join. */
FARO_API faro_status faro_join_shuffle(faro_comm* comm, faro_join_side left, faro_join_side right,
                                       faro_join how, size_t partitions, size_t memory_limit,
                                       const char* spill_directory, const int* owners,
                                       faro_table_shuffle** left_shuffle,
                                       faro_table_shuffle** right_shuffle);

/** Collective. Every rank's rows, in rank order. `mine` may be null. */
FARO_API faro_status faro_allgather_table(faro_comm* comm, struct ArrowArrayStream* mine,
                                          struct ArrowArrayStream* all);

/** @} */

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif
