// One function for each awkward call. The test knows what each leaves allocated.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>

#include "check.h"

#if defined(JEMALLOC)
#include <jemalloc/jemalloc.h>
#elif defined(MIMALLOC)
#include <mimalloc.h>
#endif

#define TOO_MUCH opaque((size_t)1 << 62)

NOINLINE static void failed_calls(void) {
    void *untouched = &untouched;
    CHECK(malloc(TOO_MUCH) == NULL);
    CHECK(aligned_alloc(64, TOO_MUCH) == NULL);
    CHECK(posix_memalign(&untouched, 64, TOO_MUCH) == ENOMEM);
    CHECK(posix_memalign(&untouched, opaque(3), 100) == EINVAL);
    free(keep(NULL));
}

// The product wraps to 4096.
NOINLINE static void overflowing_calloc(void) {
    CHECK(calloc(opaque(((size_t)1 << 60) + 256), 16) == NULL);
}

NOINLINE static void zeroed_array(void) { keep(calloc(7, 143)); }

NOINLINE static void aligned_calls(void) {
    void *block = NULL;
    CHECK(posix_memalign(&block, 4096, 1000) == 0);
    CHECK(posix_memalign(&block, 8, 200) == 0);
    keep(aligned_alloc(256, 30208));
    keep(memalign(16, 40));
    keep(valloc(5));
    free(keep(memalign(1 << 16, 600)));
}

NOINLINE static void *replaced(size_t bytes) { return keep(malloc(bytes)); }

NOINLINE static void realloc_moves(void *block) { keep(realloc(block, 3000000)); }

NOINLINE static void realloc_shrinks(void *block) { keep(realloc(block, 4990)); }

NOINLINE static void realloc_of_mapped(void *block) { keep(realloc(block, 90000000)); }

NOINLINE static void realloc_of_null(void) { keep(realloc(keep(NULL), 333)); }

// Some allocators free the block, and others return an empty one.
NOINLINE static void realloc_to_zero(void *block) { keep(realloc(block, opaque(0))); }

NOINLINE static void *survives_failure(void) { return keep(malloc(555)); }

NOINLINE static void realloc_fails(void *block) {
    CHECK(realloc(keep(block), TOO_MUCH) == NULL);
    // The product wraps to 0, which must not pass for a free.
    CHECK(reallocarray(keep(block), TOO_MUCH, 4) == NULL);
}

NOINLINE static void array_grows(void *block) { keep(reallocarray(block, 11, 101)); }

NOINLINE static void library_allocates(void) { keep(strdup(keep("twelve bytes"))); }

NOINLINE static void *freed_elsewhere(void) { return keep(malloc(8888)); }

static void *release(void *block) {
    free(block);
    return NULL;
}

#if defined(JEMALLOC)
NOINLINE static void own_interface(void) {
    keep(mallocx(1000, MALLOCX_ALIGN(128)));
    keep(rallocx(mallocx(10, 0), 20000, 0));
    dallocx(mallocx(50, 0), 0);
    sdallocx(mallocx(60, 0), 60, 0);
    sdallocx(mallocx(70000, MALLOCX_ALIGN(64)), 70000, MALLOCX_ALIGN(64));
    // Its size class is 112 bytes: it grows to 110 but not to 5,000.
    void *block = mallocx(100, 0);
    CHECK(xallocx(block, 110, 0, 0) == 112);
    CHECK(xallocx(block, 5000, 0, 0) == 112);
}
#elif defined(MIMALLOC)
NOINLINE static void own_interface(void) {
    mi_heap_t *heap = mi_heap_get_default();
    keep(mi_malloc_aligned(1000, 128));
    keep(mi_realloc_aligned(mi_zalloc_aligned(10, 64), 20000, 64));
    keep(mi_heap_calloc(heap, 10, 11));
    mi_free_size(mi_heap_zalloc(heap, 50), 50);
    mi_free_aligned(mi_heap_malloc_aligned(heap, 70000, 4096), 4096);
    mi_free(mi_recalloc(mi_mallocn(3, 4), 5, 6));
}
#else
static void own_interface(void) {}
#endif

int main(void) {
    failed_calls();
    overflowing_calloc();
    zeroed_array();
    aligned_calls();
    realloc_moves(replaced(100));
    realloc_shrinks(replaced(5000));
    realloc_of_mapped(replaced(40000000));
    realloc_of_null();
    realloc_to_zero(replaced(444));
    realloc_fails(survives_failure());
    array_grows(replaced(20));
    library_allocates();
    own_interface();
    pthread_t thread;
    return pthread_create(&thread, NULL, release, freed_elsewhere()) || pthread_join(thread, NULL);
}
