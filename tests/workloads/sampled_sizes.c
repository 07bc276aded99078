// Sites of 64 MiB each, in strict rotation, which a sampler with a fixed stride would confuse.
#include "check.h"

enum { ROUNDS = 16384 };

NOINLINE static void small_blocks(void) {
    for (int block = 0; block < 16; block++) {
        keep(malloc(256));
    }
}

NOINLINE static void page_blocks(void) { keep(malloc(4096)); }

NOINLINE static void freed_blocks(void) {
    free(keep(malloc(4096)));
    keep(NULL);
}

NOINLINE static void half_interval_blocks(void) { keep(malloc(32768)); }

NOINLINE static void large_blocks(void) { keep(malloc(65536)); }

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        small_blocks();
        page_blocks();
        freed_blocks();
        if (round % 8 == 0) {
            half_interval_blocks();
        }
        if (round % 16 == 0) {
            large_blocks();
        }
    }
    return 0;
}
