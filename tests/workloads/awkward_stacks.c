// Allocates from places that are hard to walk out of. Each size occurs once.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>

#include "check.h"

NOINLINE static void descend(int depth, size_t size) {
    volatile char locals[600] = {0};
    if (depth > 1) {
        descend(depth - 1, size);
    } else {
        keep(malloc(size));
    }
    keep((void *)locals);
}

static void *worker(void *size) {
    descend(300, (size_t)size);
    return keep(NULL);
}

static void on_signal(int number) { keep(malloc(3000 + (number == 0))); }

NOINLINE static void interrupted(void) {
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    keep(NULL);
}

// GCC realigns the stack here, and describes the frame by an expression.
NOINLINE static void realigned(size_t extra, long a, long b, long c, long d, long e, long f) {
    _Alignas(128) volatile char block[128] = {(char)(a + b + c + d + e + f)};
    keep(alloca(extra));
    keep(malloc(4000));
    keep((void *)block);
}

static inline __attribute__((always_inline)) void inlined_helper(void) {
    keep(malloc(5000)); // The line that a test looks for.
}

NOINLINE static void calls_inlined(void) { inlined_helper(); }

// A name that is also a mangled C++ type.
NOINLINE static void b(void) { keep(malloc(6000)); }

NOINLINE void from_unwalkable(void) { keep(malloc(7000)); }

// No unwind table, no size, and no frame pointer.
__asm__(".text\nunwalkable:\n push %rbp\n mov $1, %ebp\n call from_unwalkable\n pop %rbp\n ret\n");
void unwalkable(void);

int main(void) {
    // The second round is walked by the kernel alone, if the rules have arrived by then.
    for (int round = 0; round < 2; round++) {
        pthread_t thread;
        descend(300, 1000);
        CHECK(pthread_create(&thread, NULL, worker, (void *)2000) == 0);
        pthread_join(thread, NULL);
        interrupted();
        realigned(opaque(50), 1, 2, 3, 4, 5, opaque(6));
        calls_inlined();
        b();
        unwalkable();
        descend(1200, 8000);
        usleep(round == 0 ? 200 * 1000 : 0);
    }
    return 0;
}
