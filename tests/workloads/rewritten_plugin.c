// Two libraries in one. With OWN_ALLOCATOR it has an allocator to probe. Without, the same offsets
// hold one long sum, which a stray breakpoint would spoil.
#include <stdlib.h>

#include "handshake.h"

#ifdef OWN_ALLOCATOR
NOINLINE void *own_malloc(size_t size) { return keep(malloc(size)); }

NOINLINE void own_free(void *block) { free(keep(block)); }

void enter_plugin(void) { own_free(own_malloc(100)); }
#else
void enter_plugin(void) {
    long sum = 0;
    __asm__(".rept 5000; addq $0x01010101, %0; .endr" : "+r"(sum));
    if (sum != 5000L * 0x01010101) {
        abort();
    }
}
#endif
