// Leaks one block on each of 10^N distinct stacks. N is the argument.
#include <stdlib.h>

#include "../handshake.h"

static void descend(int depth);

#define BRANCH(number)                                                                             \
    NOINLINE static void branch_##number(int depth) {                                              \
        descend(depth);                                                                            \
        keep((void *)number);                                                                      \
    }
#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define ADDRESS(number) branch_##number,

EACH(BRANCH)
static void (*const volatile BRANCHES[])(int) = {EACH(ADDRESS)};

NOINLINE static void descend(int depth) {
    if (depth == 0) {
        keep(malloc(16 + rand() % 256));
        return;
    }
    for (int branch = 0; branch < 10; branch++) {
        BRANCHES[branch](depth - 1);
    }
}

int main(int count, char **arguments) {
    descend(count > 1 ? atoi(arguments[1]) : 0);
    return 0;
}
