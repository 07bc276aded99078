// Defines malloc: as a wrapper of glibc's with -DWRAPPER, and otherwise as an allocator.
#include <sys/mman.h>

#include "check.h"

#ifdef WRAPPER
void *__libc_malloc(size_t size);
void __libc_free(void *block);

__attribute__((noipa)) void *malloc(size_t size) { return keep(__libc_malloc(size)); }

__attribute__((noipa)) void free(void *block) { __libc_free(block); }
#else
__attribute__((noipa)) void *malloc(size_t size) {
    return keep(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

__attribute__((noipa)) void free(void *block) { keep(block); }
#endif

NOINLINE static void leak(void) {
    free(keep(malloc(50)));
    keep(malloc(12345));
}

int main(void) {
    leak();
    return 0;
}
