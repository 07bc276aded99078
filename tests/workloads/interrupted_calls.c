// An allocator with the prefix `pool_`, whose calls are interrupted at a chosen point.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "check.h"

#define OPAQUE __attribute__((noipa))

static char arena[1 << 20];
static size_t used;
static void *recycled;
static void (*volatile interruption)(void);
static sigjmp_buf escape;

static void interrupt_once(void) {
    void (*action)(void) = interruption;
    interruption = NULL;
    if (action) {
        action();
    }
}

// Nothing is stored in a block, so any distinct address will do.
static void *carve(void) {
    void *block = recycled ? recycled : arena + (used += 16);
    recycled = NULL;
    return block;
}

OPAQUE void *pool_malloc(size_t size) {
    void *block = carve();
    interrupt_once();
    return block;
}

OPAQUE void *pool_realloc(void *old, size_t size) {
    void *block = carve();
    recycled = old;
    interrupt_once();
    return block;
}

OPAQUE void pool_free(void *block) { keep(block); }

NOINLINE static void *reuses_address(void *old) {
    CHECK(pool_malloc(70) == old);
    return NULL;
}

static void *old_block;

static void run_other_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, reuses_address, old_block) == 0);
    pthread_join(thread, NULL);
}

NOINLINE static void before_realloc(void) { keep(old_block = pool_malloc(100)); }

NOINLINE static void slow_realloc(void) {
    interruption = run_other_thread;
    keep(pool_realloc(old_block, 2000));
}

NOINLINE static void handler_allocates(int signal) {
    keep(pool_malloc(31));
    pool_free(pool_malloc(signal));
    keep(NULL);
}

static void raise_signal(void) { raise(SIGUSR1); }

NOINLINE static void signalled(int flags) {
    struct sigaction action = {.sa_handler = handler_allocates, .sa_flags = flags};
    sigaction(SIGUSR1, &action, NULL);
    interruption = raise_signal;
    keep(pool_malloc(500));
}

static void jump_out(void) { siglongjmp(escape, 1); }

NOINLINE static void abandoned(void) {
    interruption = jump_out;
    keep(pool_malloc(9000));
}

NOINLINE static void after_jump(int depth) {
    keep(pool_malloc(11));
    if (depth > 0) {
        after_jump(depth - 1);
    }
    keep(NULL);
}

NOINLINE static void outlives_jump(void) { keep(old_block = pool_malloc(123)); }

NOINLINE static void abandoned_realloc(void) {
    interruption = jump_out;
    keep(pool_realloc(old_block, 9000));
}

int main(void) {
    before_realloc();
    slow_realloc();

    static char signal_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    signalled(0);
    signalled(SA_ONSTACK);

    // More jumps than the kernel nests return probes, each followed by calls at and below the
    // abandoned one's depth.
    for (volatile int round = 0; round < 100; round++) {
        if (sigsetjmp(escape, 0) == 0) {
            abandoned();
        }
        after_jump(2);
    }

    outlives_jump();
    if (sigsetjmp(escape, 0) == 0) {
        abandoned_realloc();
    }
    recycled = NULL;
    after_jump(0);
    return 0;
}
