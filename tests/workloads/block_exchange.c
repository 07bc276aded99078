// 32 threads pass a million blocks among themselves. Prints what is left, by its own count.
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { THREADS = 32, BLOCKS = 1000000, SLOTS = 4096 };

// Each block starts with its size.
static _Atomic(size_t *) slots[SLOTS];
static atomic_size_t allocated_bytes;

NOINLINE static void *exchange(void *seed) {
    uint64_t random = (uintptr_t)seed;
    size_t *spare = NULL, total = 0;
    for (int round = 0; round < BLOCKS / THREADS; round++) {
        uint64_t bits = next_random(&random);
        size_t size = 8 + bits % (bits >> 16 & 255 ? 600 : 40000);
        size_t *block;
        if (bits >> 24 & 3) {
            free(spare);
            block = malloc(size);
        } else {
            block = realloc(spare, size);
        }
        total += *block = size;
        spare = atomic_exchange(&slots[(bits >> 32) % SLOTS], block);
    }
    free(spare);
    allocated_bytes += total;
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (uintptr_t index = 0; index < THREADS; index++) {
        CHECK(pthread_create(&threads[index], NULL, exchange, (void *)(index << 32)) == 0);
    }
    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
    }
    size_t live_bytes = 0, live_blocks = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        live_bytes += slots[slot] ? *slots[slot] : 0;
        live_blocks += slots[slot] != NULL;
    }
    say_figure("live_bytes", live_bytes);
    say_figure("live_blocks", live_blocks);
    say_figure("allocated_bytes", allocated_bytes);
    return 0;
}
