// Lets a test step a workload over pipes. Nothing here allocates, so byte counts stay exact.
#pragma once

#include <string.h>
#include <unistd.h>

// Keeps a function, and its name, in the stack.
#define NOINLINE __attribute__((noinline, noclone))

// Stops the compiler from removing an allocation or turning it into a tail call.
static inline void *keep(void *block) {
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

// Prints a short line in one write, for `Child::expect`.
static inline void say(const char *text) {
    char line[256];
    size_t length = strnlen(text, sizeof line - 1);
    memcpy(line, text, length);
    line[length] = '\n';
    if (write(STDOUT_FILENO, line, length + 1) < 0) {
        _exit(1);
    }
}

// Waits for `Child::send`. Returns 0 once the test has closed the pipe.
static inline int await_line(void) {
    char byte = 0;
    while (read(STDIN_FILENO, &byte, 1) == 1) {
        if (byte == '\n') {
            return 1;
        }
    }
    return 0;
}
