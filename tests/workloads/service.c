// Long-running services with known habits. The first argument picks one:
//   leak BYTES    leaks that many touched bytes a second in `open_session`
//   scratch       50,000 times a second, uses 8 KiB in `format_reply` and frees it, then leaks
//                 500 bytes in `remember_client`, which land on pages that the former touched
//   sawtooth      `fill_batch` grows to 4 MiB every 0.3 s and drops it all, then says "cycled"
//   cache         `warm_cache` grows to 16 MiB, says "full", and from then on replaces entries
//   crowd N KIB   N processes, each holding KIB in `hold` and allocating a little every 20 s
//   churn MS      every MS milliseconds, a child that allocates, then exits or calls exec
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "handshake.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

// A test that fails must not take the machine's memory with it.
static const size_t MAX_LEAKED = (size_t)3 << 30;

// A macro, so that the site is its user.
#define TOUCHED(bytes) keep(memset(keep(malloc(bytes)), 1, bytes))

NOINLINE static void *open_session(size_t bytes) { return TOUCHED(bytes); }
NOINLINE static void *format_reply(void) { return TOUCHED(8 * KIB); }
NOINLINE static void *remember_client(void) { return TOUCHED(500); }
NOINLINE static void *warm_cache(void) { return TOUCHED(64 * KIB); }
NOINLINE static void *hold(size_t kib) { return TOUCHED(kib * KIB); }

NOINLINE static void fill_batch(char *batch, size_t offset) {
    keep(memset(batch + offset, 1, 256 * KIB));
}

static void leak(size_t bytes_a_second) {
    for (size_t leaked = 0; leaked < MAX_LEAKED; leaked += bytes_a_second / 10) {
        open_session(bytes_a_second / 10);
        usleep(100000);
    }
}

static void scratch(void) {
    for (size_t turn = 0; turn < MAX_LEAKED / 500; turn++) {
        free(format_reply());
        remember_client();
        if (turn % 500 == 0) {
            usleep(10000);
        }
    }
}

static void sawtooth(void) {
    char *batch = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(batch, 4 * MIB, MADV_NOHUGEPAGE);
    for (;;) {
        for (size_t offset = 0; offset < 4 * MIB; offset += 256 * KIB) {
            fill_batch(batch, offset);
            usleep(20000);
        }
        madvise(batch, 4 * MIB, MADV_DONTNEED);
        say("cycled");
    }
}

static void cache(void) {
    static void *entries[256];
    for (size_t turn = 0;; turn++) {
        free(entries[turn % 256]);
        entries[turn % 256] = warm_cache();
        if (turn == 255) {
            say("full");
        }
        usleep(2000);
    }
}

static void crowd(int count, size_t kib) {
    int filled[2];
    if (pipe(filled) != 0) {
        exit(1);
    }
    for (int member = 0; member < count; member++) {
        char byte = 0;
        if (fork() == 0) {
            prctl(PR_SET_NAME, "idler");
            hold(kib);
            for (ssize_t told = write(filled[1], &byte, 1); told == 1;) {
                sleep(1 + member % 20);
                free(hold(256));
                sleep(19 - member % 20);
            }
            exit(1);
        }
        if (read(filled[0], &byte, 1) != 1) {
            exit(1);
        }
    }
    say("gathered");
    pause();
}

static void churn(int pause_ms) {
    for (unsigned turn = 0;; turn++) {
        if (fork() == 0) {
            hold((1 + turn % 64) * 16);
            // Some live long enough to get heap probes.
            usleep(turn % 100 == 0 ? 25000000 : 0);
            if (turn % 2 == 1) {
                execlp("sh", "sh", "-c", "ls / | sort >/dev/null", NULL);
            }
            _exit(0);
        }
        usleep(pause_ms * 1000);
        while (waitpid(-1, NULL, WNOHANG) > 0) {
        }
    }
}

int main(int count, char **arguments) {
    const char *habit = arguments[1];
    long first = count > 2 ? atol(arguments[2]) : 0;
    prctl(PR_SET_NAME, habit);
    say("ready");
    if (strcmp(habit, "leak") == 0) {
        leak(first);
    } else if (strcmp(habit, "scratch") == 0) {
        scratch();
    } else if (strcmp(habit, "sawtooth") == 0) {
        sawtooth();
    } else if (strcmp(habit, "cache") == 0) {
        cache();
    } else if (strcmp(habit, "crowd") == 0) {
        crowd(first, atol(arguments[3]));
    } else if (strcmp(habit, "churn") == 0) {
        churn(first);
    }
    return 1;
}
