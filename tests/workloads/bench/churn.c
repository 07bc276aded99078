// churn SECONDS THREADS SMALL_BLOCKS STACKS tight|mixed
//
// Holds SMALL_BLOCKS blocks of 1 KiB and 32 MiB in large ones, then calls malloc and free 20 frames
// deep for SECONDS. The result is the nanoseconds that one thread takes for one pair of calls.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#include "bench/timed.h"

enum { DEPTH = 20, SLOTS = 1024, LARGE_EVERY = 5000, PAIRS_PER_CLOCK_READ = 1000, MAX_THREADS = 8 };

struct worker {
    pthread_t thread;
    uint64_t random, pairs;
    double elapsed;
    void *slots[SLOTS];
};

static double duration;
static unsigned stacks, pairs_per_descent;
static int mixed;

static uint64_t next_random(struct worker *worker) {
    worker->random = worker->random * 6364136223846793005u + 1442695040888963407u;
    return worker->random >> 24;
}

// Replaces a random one of the live blocks: mostly with up to 1 KiB, rarely with 16 to 272 KiB.
static void replace_block(struct worker *worker) {
    uint64_t random = next_random(worker);
    void **slot = &worker->slots[random % SLOTS];
    random /= SLOTS;
    size_t size = 8 + (random >> 3) % (16 << (random & 7) % 7);
    if (worker->pairs % LARGE_EVERY == 0) {
        size = (16 << 10) + random % (256 << 10);
    }
    free(*slot);
    *slot = keep(malloc(size));
}

static void left(struct worker *worker, unsigned path, int depth);
static void right(struct worker *worker, unsigned path, int depth);

// The bits of `path` choose between two functions at each level, so each path has its own stack.
static inline __attribute__((always_inline)) void descend(struct worker *worker, unsigned path,
                                                          int depth) {
    if (depth < DEPTH) {
        (path & 1 ? right : left)(worker, path >> 1, depth + 1);
        return;
    }
    for (unsigned pair = 0; pair < pairs_per_descent; pair++, worker->pairs++) {
        if (mixed) {
            replace_block(worker);
        } else {
            free(keep(malloc(64)));
        }
    }
}

NOINLINE static void left(struct worker *worker, unsigned path, int depth) {
    descend(worker, path, depth);
    keep(NULL);
}

NOINLINE static void right(struct worker *worker, unsigned path, int depth) {
    descend(worker, path, depth);
    keep(worker);
}

// The first pass warms up: it meets every stack once, and is not timed.
static void *work(void *argument) {
    struct worker *worker = argument;
    for (int timed = 0; timed <= 1; timed++) {
        double start = seconds_now();
        unsigned descents = 0;
        worker->pairs = 0;
        do {
            for (unsigned pair = 0; pair < PAIRS_PER_CLOCK_READ; pair += pairs_per_descent) {
                left(worker, descents++ % stacks, 1);
            }
            worker->elapsed = seconds_now() - start;
        } while (worker->elapsed < (timed ? duration : duration / 4) || descents < stacks);
    }
    return NULL;
}

NOINLINE static void hold(int blocks, size_t size) {
    for (int block = 0; block < blocks; block++) {
        keep(memset(keep(malloc(size)), 1, size));
    }
}

int main(int argc, char **argv) {
    static struct worker workers[MAX_THREADS];
    if (argc != 6 || atoi(argv[2]) > MAX_THREADS) {
        return 2;
    }
    duration = atof(argv[1]);
    int threads = atoi(argv[2]);
    stacks = atoi(argv[4]);
    pairs_per_descent = stacks > 1 ? 1 : PAIRS_PER_CLOCK_READ;
    mixed = strcmp(argv[5], "mixed") == 0;

    char line[64];
    snprintf(line, sizeof line, "ready, with malloc at %zu", (size_t)malloc);
    say(line);
    if (!await_line()) {
        return 0;
    }
    hold(atoi(argv[3]), 1 << 10);
    hold(128, 256 << 10);

    double nanoseconds = 0;
    for (int index = 0; index < threads; index++) {
        pthread_create(&workers[index].thread, NULL, work, &workers[index]);
    }
    for (int index = 0; index < threads; index++) {
        pthread_join(workers[index].thread, NULL);
        nanoseconds += workers[index].elapsed * 1e9 / workers[index].pairs;
    }
    report_and_hold(nanoseconds / threads);
    return 0;
}
