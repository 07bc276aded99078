// A library that leaks BYTES in a function called NAME. Built twice, the two differ in nothing
// else, so the same addresses mean different names.
#include <stdlib.h>

#include "handshake.h"

NOINLINE static void NAME(void) { keep(malloc(BYTES)); }

void enter_plugin(void) {
    NAME();
    keep(NULL);
}
