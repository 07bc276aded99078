// The program of the demo and the tutorial. It serves 400 requests, or one a tick without end
// under --forever. Each leaks a thumbnail of 128 KiB; all else is freed or held once.
#include <stdlib.h>
#include <string.h>

#include "handshake.h"

enum { KIB = 1024, MIB = 1024 * KIB, REQUESTS = 400, TICK_MICROSECONDS = 100000 };

#define FILLED(bytes) keep(memset(keep(malloc(bytes)), 1, bytes))

NOINLINE static void *load_index(void) { return FILLED(16 * MIB); }

NOINLINE static void *decode_photo(void) { return FILLED(4 * MIB); }

NOINLINE static void remember_thumbnail(void) { FILLED(128 * KIB); }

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
