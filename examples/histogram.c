/* A shuffle from C. Each rank throws two dice a million times, the throws go to the rank that owns
 * their sum, and rank 0 prints how often each sum came up.
 *
 *   cc histogram.c $(pkg-config --cflags --libs faro) -o histogram
 *   faro run -n 4 ./histogram
 */
#include <faro/faro.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { THROWS = 1000000, SUMS = 13 };

static void check(faro_status status) {
    if (status == FARO_OK) return;
    fprintf(stderr, "histogram: %s\n", faro_last_error());
    exit(1);
}

static uint64_t count_records(const faro_shuffle* shuffle, size_t partition) {
    faro_records* records = NULL;
    const void* data = NULL;
    size_t bytes = 0;
    int source = 0;
    uint64_t count = 0;
    check(faro_shuffle_read(shuffle, partition, &records));
    for (;; ++count) {
        check(faro_records_next(records, &data, &bytes, &source));
        if (source < 0) break;
    }
    faro_records_destroy(records);
    return count;
}

int main(void) {
    faro_comm* comm = NULL;
    faro_shuffle* shuffle = NULL;
    check(faro_comm_from_environment(NULL, &comm));
    check(faro_shuffle_create(comm, SUMS, FARO_NO_LIMIT, NULL, NULL, &shuffle));

    srand((unsigned)faro_comm_rank(comm) + 1);
    for (int i = 0; i < THROWS; ++i) {
        const int dice[2] = {rand() % 6 + 1, rand() % 6 + 1};
        check(faro_shuffle_insert(shuffle, (size_t)dice[0] + (size_t)dice[1], dice, sizeof dice));
    }
    check(faro_shuffle_finish(shuffle));

    uint64_t counts[SUMS] = {0};
    const size_t* mine = NULL;
    size_t owned = 0;
    check(faro_shuffle_local_partitions(shuffle, &mine, &owned));
    for (size_t i = 0; i < owned; ++i) counts[mine[i]] = count_records(shuffle, mine[i]);
    check(faro_allreduce(comm, counts, SUMS, FARO_UINT64, FARO_SUM));

    if (faro_comm_rank(comm) == 0) {
        for (int sum = 2; sum < SUMS; ++sum) printf("%2d %" PRIu64 "\n", sum, counts[sum]);
    }
    faro_shuffle_destroy(shuffle);
    faro_comm_destroy(comm);
    return 0;
}
