// The program of the demo and the tutorial. It serves 400 requests, or one a tick without end
// under --forever. Each leaks a thumbnail of 128 KiB; all else is freed or held once.
#include <stdlib.h>
#include <string.h>

#include "handshake.h"

enum { KIB = 1024, MIB = 1024 * KIB, REQUESTS = 400, TICK_MICROSECONDS = 100000 };

static inline __attribute__((always_inline)) void *touch(char *block, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += 4 * KIB) {
        block[offset] = 1;
    }
    return keep(block);
}

NOINLINE static void *load_index(void) { return touch(malloc(16 * MIB), 16 * MIB); }

NOINLINE static void *decode_photo(void) { return touch(malloc(4 * MIB), 4 * MIB); }

NOINLINE static void remember_thumbnail(void) { touch(malloc(128 * KIB), 128 * KIB); }

NOINLINE static void handle_request(void) {
    void *pixels = decode_photo();
    remember_thumbnail();
    free(pixels);
    keep(NULL);
}

int main(int argc, char **argv) {
    int forever = argc > 1 && strcmp(argv[1], "--forever") == 0;
    load_index();
    say("ready");
    for (int request = 0; request < REQUESTS; request++) {
        handle_request();
    }
    while (forever) {
        handle_request();
        usleep(TICK_MICROSECONDS);
    }
    return 0;
}
