// A tight malloc loop that sees for itself when it is probed, by the breakpoints in its code.
// Start it before the tracer. It idles until it is probed, says "probed", and on a line of input
// turns hot. It says "unprobed MS" when the probes are gone. After the seconds in its argument it
// says "result PERCENT PAIRS LOST_NS": the share of that time that probes took, how many pairs of
// calls they saw, and the CPU time that they added.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "handshake.h"

enum { CODE_BYTES = 64, BATCH = 200 };

static char malloc_code[CODE_BYTES], free_code[CODE_BYTES];

static int is_probed(void) {
    return memcmp(keep(malloc), malloc_code, CODE_BYTES) != 0 ||
           memcmp(keep(free), free_code, CODE_BYTES) != 0;
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

// Runs while the probes stay as they are, and returns how many pairs it made.
NOINLINE static double spin(int probed, double until) {
    double pairs = 0;
    for (; is_probed() == probed && seconds(CLOCK_MONOTONIC) < until; pairs += BATCH) {
        for (int turn = 0; turn < BATCH; turn++) {
            free(keep(malloc(64)));
        }
    }
    return pairs;
}

int main(int count, char **arguments) {
    memcpy(malloc_code, malloc, CODE_BYTES);
    memcpy(free_code, free, CODE_BYTES);
    char line[128];
    say("ready");
    while (!is_probed()) {
        usleep(5000);
    }
    say("probed");
    await_line();

    double start = seconds(CLOCK_MONOTONIC), length = count > 1 ? atof(arguments[1]) : 0;
    double cpu[2] = {0}, pairs[2] = {0}, until = start + 1e6;
    for (int probed = 1; seconds(CLOCK_MONOTONIC) < until; probed = !probed) {
        double before = seconds(CLOCK_THREAD_CPUTIME_ID);
        pairs[probed] += spin(probed, until);
        cpu[probed] += seconds(CLOCK_THREAD_CPUTIME_ID) - before;
        if (until > start + length + 1e5) {
            double now = seconds(CLOCK_MONOTONIC);
            snprintf(line, sizeof line, "unprobed %.0f", (now - start) * 1e3);
            say(line);
            until = (start + length > now ? start + length : now) + 0.05;
        }
    }
    double lost = cpu[1] - pairs[1] * cpu[0] / pairs[0];
    snprintf(line, sizeof line, "result %.3f %.0f %.0f", lost / (until - start) * 100, pairs[1],
             lost * 1e9);
    say(line);
    await_line();
    return 0;
}
