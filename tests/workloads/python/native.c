// A library for Python to call: it calls back, and it has work done on threads of its own.
#include "handshake.h"
#include <pthread.h>
#include <stdlib.h>

static NOINLINE void relay(void (*callback)(void)) {
    callback();
    keep(callback);
}

void call_back(void (*callback)(void)) {
    relay(callback);
    keep(callback);
}

static NOINLINE void *native_work(void *size) { return keep(malloc((size_t)size)); }

// Has `size` bytes allocated on a new thread, and waits for it.
void delegate(size_t size) {
    pthread_t worker;
    pthread_create(&worker, NULL, native_work, (void *)size);
    pthread_join(worker, NULL);
}

static pthread_barrier_t meeting;

__attribute__((constructor)) static void prepare(void) { pthread_barrier_init(&meeting, NULL, 2); }

// Two threads call this. Both are inside it for as long as the work takes.
void delegate_together(size_t size) {
    if (pthread_barrier_wait(&meeting) == PTHREAD_BARRIER_SERIAL_THREAD) {
        delegate(size);
    }
    pthread_barrier_wait(&meeting);
}
