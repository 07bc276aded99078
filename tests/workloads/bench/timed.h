// Every benchmark workload says "ready", waits for a line, works, prints "result NUMBER", and then
// holds its memory until its input ends.
#pragma once

#include <stdio.h>
#include <time.h>

#include "handshake.h"

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline void report_and_hold(double result) {
    char line[64];
    snprintf(line, sizeof line, "result %f", result);
    say(line);
    while (await_line()) {
    }
}
