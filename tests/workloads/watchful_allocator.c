// Leaks 100 blocks of 1,000 bytes from an allocator that notices a return probe, which replaces
// the return address of the function that it is on.
#include <stdlib.h>

#include "handshake.h"

extern char etext;
static int diverted;

NOINLINE void *own_malloc(size_t size) {
    void *block = keep(malloc(size));
    diverted |= (char *)__builtin_return_address(0) > &etext;
    return block;
}

NOINLINE void own_free(void *block) { free(keep(block)); }

int main(void) {
    for (int block = 0; block < 100; block++) {
        keep(own_malloc(1000));
        own_free(own_malloc(50));
    }
    say(diverted ? "return probes" : "none");
    return 0;
}
