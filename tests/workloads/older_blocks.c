// Frees and resizes blocks that it allocated before it said "ready".
#include "check.h"

enum { BLOCKS = 1000 };

NOINLINE static void resized(void *block) { keep(realloc(block, 7000)); }

// These take the addresses that the older blocks had.
NOINLINE static void newer(void) {
    for (int block = 0; block < 10; block++) {
        keep(malloc(100));
    }
}

int main(void) {
    static void *older[BLOCKS];
    for (int block = 0; block < BLOCKS; block++) {
        older[block] = keep(malloc(100));
    }
    say("ready");
    await_line();
    resized(older[0]);
    for (int block = 1; block < BLOCKS; block++) {
        free(older[block]);
    }
    newer();
    return 0;
}
