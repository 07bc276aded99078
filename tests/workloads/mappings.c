// Anonymous mappings that are cut, moved and overlaid. Sizes are in MiB.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "check.h"

#define MIB(count) ((size_t)(count) << 20)

static char *map(void *address, size_t size, int flags) {
    char *start = mmap(address, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

#define MAPPER(name)                                                                               \
    NOINLINE __attribute__((no_icf)) static char *name(size_t size) {                              \
        return keep(map(NULL, size, MAP_PRIVATE));                                                 \
    }

MAPPER(whole)
MAPPER(unmapped)
MAPPER(trimmed)
MAPPER(holed)
MAPPER(overlaid)
MAPPER(under_file)
MAPPER(before_remap)
MAPPER(remap_target)
MAPPER(remap_refused)

NOINLINE static void odd_length(void) { keep(map(NULL, 5000, MAP_PRIVATE)); }

NOINLINE static void shared(void) { keep(map(NULL, MIB(3), MAP_SHARED)); }

NOINLINE static void overlay(char *start) { keep(map(start, MIB(2), MAP_PRIVATE | MAP_FIXED)); }

NOINLINE static void pieces(char *start) {
    for (int piece = 0; piece < 4; piece++) {
        map(start + MIB(2 * piece), MIB(1), MAP_PRIVATE | MAP_FIXED);
    }
}

NOINLINE static void maps_file(char *start) {
    int file = open("/proc/self/exe", O_RDONLY);
    CHECK(mmap(start, MIB(1), PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == start);
}

NOINLINE static void grown(char *start) {
    CHECK(mremap(start, MIB(4), MIB(40), MREMAP_MAYMOVE) != MAP_FAILED);
}

NOINLINE static void shrunk(char *start) { CHECK(mremap(start, MIB(4), MIB(1), 0) == start); }

NOINLINE static void moved(char *start, char *target) {
    CHECK(mremap(start, MIB(4), MIB(4), MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
}

NOINLINE static void failures(char *start) {
    CHECK(mmap(NULL, MIB(1) << 40, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
    CHECK(mremap(start, MIB(1), MIB(8), 0) == MAP_FAILED);
    CHECK(munmap(start + 1, MIB(1)) != 0);
}

NOINLINE static void through_malloc(void) { keep(realloc(keep(malloc(MIB(64))), MIB(128))); }

NOINLINE static void many_pages(void) {
    char *pages[300];
    for (int page = 0; page < 300; page++) {
        pages[page] = map(NULL, 4096, MAP_PRIVATE);
    }
    for (int page = 0; page < 300; page++) {
        munmap(pages[page], 4096);
    }
}

// Small blocks, in a thread that has an arena of its own, until the allocator needs more memory.
NOINLINE static void *through_small_blocks(void *unused) {
    for (int block = 0; block < 40000; block++) {
        keep(malloc(1000));
    }
    return unused;
}

// With an argument, it only makes many small mappings.
int main(int count, __attribute__((unused)) char **arguments) {
    if (count > 1) {
        many_pages();
        return 0;
    }
    whole(MIB(7));
    odd_length();
    shared();
    munmap(unmapped(MIB(9)), MIB(9));

    char *start = trimmed(MIB(10));
    munmap(start, MIB(1));
    munmap(start + MIB(8), MIB(2));
    munmap(holed(MIB(10)) + MIB(4), MIB(2));
    overlay(overlaid(MIB(8)) + MIB(3));
    maps_file(under_file(MIB(6)) + MIB(2));

    // One call removes half of a piece, two whole ones and the gaps between them.
    start = unmapped(MIB(8));
    munmap(start, MIB(8));
    pieces(start);
    munmap(start + MIB(1) / 2, MIB(5));

    grown(before_remap(MIB(4)));
    shrunk(before_remap(MIB(4)));
    moved(before_remap(MIB(4)), remap_target(MIB(5)));
    failures(remap_refused(MIB(2)));
    through_malloc();
    pthread_t thread;
    return pthread_create(&thread, NULL, through_small_blocks, NULL) || pthread_join(thread, NULL);
}
