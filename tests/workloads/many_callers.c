// Leaks 100 bytes on each of 2^DEPTH distinct call paths.
#include "check.h"

static void branch(int depth);

NOINLINE static void left(int depth) {
    branch(depth);
    keep("left");
}

NOINLINE static void right(int depth) {
    branch(depth);
    keep("right");
}

NOINLINE static void branch(int depth) {
    if (depth == 0) {
        keep(malloc(100));
        return;
    }
    left(depth - 1);
    right(depth - 1);
    keep(NULL);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    say("ready");
    await_line();
    branch(atoi(arguments[1]));
    say("done");
    await_line();
    return 0;
}
