// Touches pages inside malloc, inside calloc and memset, and in its own code.
#include "check.h"

#define MIB (1ul << 20)

// malloc writes each block's header, and so touches every page itself.
NOINLINE static void many_small_blocks(void) {
    for (int block = 0; block < 20000; block++) {
        keep(malloc(1000));
    }
}

NOINLINE static void one_filled_block(void) { keep(memset(keep(malloc(30 * MIB)), 1, 30 * MIB)); }

int main(void) {
    many_small_blocks();
    one_filled_block();
    return 0;
}
