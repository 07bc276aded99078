// Reaches one allocating function by several paths, starting in main's first line.
#include <pthread.h>
#include <stdlib.h>

#include "handshake.h"

NOINLINE static void *obtain(size_t bytes) { return keep(malloc(bytes)); }

// Frees nine blocks in ten.
NOINLINE static void hot_loop(void) {
    for (int round = 0; round < 20000; round++) {
        void *block = obtain(48);
        if (round % 10 != 0) {
            free(block);
        }
    }
}

NOINLINE static void load_index(void) {
    for (int entry = 0; entry < 100; entry++) {
        obtain(1001);
    }
}

NOINLINE static void spike(void) { free(obtain(8000000)); }

NOINLINE static void descend(int depth) {
    if (depth == 0) {
        obtain(777);
    } else {
        descend(depth - 1);
    }
    keep(NULL);
}

NOINLINE static void *worker(void *unused) {
    obtain(300000);
    return unused;
}

int main(void) {
    hot_loop();
    load_index();
    spike();
    descend(200);
    pthread_t thread;
    return pthread_create(&thread, NULL, worker, NULL) || pthread_join(thread, NULL);
}
