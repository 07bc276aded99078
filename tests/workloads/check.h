// For workloads that verify their own premises, or keep their own books.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "handshake.h"

#define CHECK(condition) check((condition), #condition)

static inline void check(int holds, const char *condition) {
    if (!holds) {
        say(condition);
        _exit(1);
    }
}

// Hides a constant from the compiler, which would fold or refuse the call that gets it.
static inline size_t opaque(size_t value) {
    __asm__ volatile("" : "+r"(value));
    return value;
}

// Prints "NAME VALUE" without allocating.
static inline void say_figure(const char *name, size_t value) {
    char line[128];
    snprintf(line, sizeof line, "%s %zu", name, value);
    say(line);
}

// SplitMix64.
static inline uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}
