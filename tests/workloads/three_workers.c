// Three workers each hold 100 MB: "in-turn" one after another, or "together" all at once. They all
// live until the end.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "handshake.h"

enum { WORKERS = 3, BYTES = 100 * 1000 * 1000 };

NOINLINE static void *hold(void) { return keep(memset(keep(malloc(BYTES)), 1, BYTES)); }

static void work(int worker, int together, pthread_barrier_t *barrier) {
    for (int turn = 0; turn < (together ? 1 : WORKERS); turn++) {
        void *block = together || turn == worker ? hold() : NULL;
        pthread_barrier_wait(barrier);
        free(block);
        pthread_barrier_wait(barrier);
    }
}

int main(int count, char **arguments) {
    pthread_barrier_t *barrier =
        mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &shared, WORKERS);
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() == 0) {
            work(worker, !strcmp(arguments[1], "together"), barrier);
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
    return 0;
}
