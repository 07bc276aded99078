// For each line of input, leaks 16 touched blocks of 1 MiB in `leak_block` and says "leaked".
#include <stdlib.h>

#include "handshake.h"

enum { BLOCKS = 16, BLOCK_BYTES = 1 << 20 };

NOINLINE static void leak_block(void) {
    char *block = keep(malloc(BLOCK_BYTES));
    for (size_t offset = 0; offset < BLOCK_BYTES; offset += 4096) {
        block[offset] = 1;
    }
    keep(block);
}

int main(void) {
    say("ready");
    while (await_line()) {
        for (int block = 0; block < BLOCKS; block++) {
            leak_block();
        }
        say("leaked");
    }
    return 0;
}
