// Small and large blocks through every entry point. Prints the large ones that are left.
#define _GNU_SOURCE
#include <malloc.h>

#include "check.h"

#ifdef JEMALLOC
#include <jemalloc/jemalloc.h>
#endif

enum { ROUNDS = 40000, SLOTS = 512, LARGE = 16 << 10 };

static struct {
    void *block;
    size_t size;
    // Freeing by size needs the alignment too.
    int is_aligned;
} slots[SLOTS];

static size_t pick_size(uint64_t bits) {
    switch (bits % 16) {
    case 0:
        return LARGE - 2 + (bits >> 4) % 4;
    case 1:
        return 1 + (bits >> 4) % 300000;
    case 2:
        return 1 + (bits >> 4) % (2 * LARGE);
    default:
        return 1 + (bits >> 4) % 256;
    }
}

static void release(int slot, uint64_t bits) {
#ifdef JEMALLOC
    if (slots[slot].block && !slots[slot].is_aligned && bits % 3 != 0) {
        bits % 3 == 1 ? dallocx(slots[slot].block, 0)
                      : sdallocx(slots[slot].block, slots[slot].size, 0);
        return;
    }
#endif
    free(slots[slot].block);
}

static void *obtain(int way, size_t size) {
    void *block = NULL;
    switch (way) {
    case 0:
        return memalign(64, size);
    case 1:
        // Its padding alone is larger than the threshold.
        return posix_memalign(&block, 1 << 15, size) == 0 ? block : NULL;
    case 2:
        return calloc(size, 1);
#ifdef JEMALLOC
    case 3:
        return mallocx(size, 0);
#endif
    default:
        return malloc(size);
    }
}

NOINLINE static size_t churn(void) {
    uint64_t random = 1;
    size_t allocated_bytes = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = pick_size(next_random(&random));
        int slot = next_random(&random) % SLOTS, way = next_random(&random) % 12;
        if (way >= 10) {
            slots[slot].block = realloc(slots[slot].block, size);
        } else {
            release(slot, next_random(&random));
            slots[slot].block = obtain(way, size);
            slots[slot].is_aligned = way < 2;
        }
        CHECK(slots[slot].block != NULL);
        slots[slot].size = size;
        allocated_bytes += size >= LARGE ? size : 0;
    }
    return allocated_bytes;
}

int main(void) {
    say_figure("allocated_bytes", churn());
    size_t live_bytes = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        live_bytes += slots[slot].size >= LARGE ? slots[slot].size : 0;
    }
    say_figure("live_bytes", live_bytes);
    return 0;
}
