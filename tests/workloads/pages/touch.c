// Brings pages into RAM, and out again, in every way there is. The argument names the scene.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "check.h"

#define MIB (1ul << 20)
#define PAGE 4096

// Each mapping gets addresses of its own, so that none shares a granule with another.
static char *map_with(size_t size, int flags, int file) {
    static uintptr_t next = 1ul << 44;
    int fixed = flags | MAP_FIXED_NOREPLACE;
    char *start = mmap((void *)next, size, PROT_READ | PROT_WRITE, fixed, file, 0);
    CHECK(start != MAP_FAILED);
    next += (size / MIB + 1024) / 2 * 2 * MIB;
    return start;
}

static char *map(size_t size, int flags) { return map_with(size, flags | MAP_ANONYMOUS, -1); }

#define WRITER(name)                                                                               \
    NOINLINE static void name(volatile char *start, size_t size) {                                 \
        for (size_t at = 0; at < size; at += PAGE) {                                               \
            start[at] = 1;                                                                         \
        }                                                                                          \
        keep(#name);                                                                               \
    }

WRITER(write_small_pages)
WRITER(write_and_unmap)
WRITER(write_and_discard)
WRITER(write_again)
WRITER(write_and_move)
WRITER(write_shared)
WRITER(write_file)
WRITER(write_heap)
WRITER(write_spike)
WRITER(write_steady)
WRITER(write_in_parent)
WRITER(write_in_child)
WRITER(write_cold)

NOINLINE static void read_pages(volatile char *start, size_t size) {
    for (size_t at = 0; at < size; at += PAGE) {
        (void)start[at];
    }
}

// One write a huge page. The kernel says how many it granted.
NOINLINE static void write_huge_pages(size_t size) {
    volatile char *start = map(size, MAP_PRIVATE);
    madvise((void *)start, size, MADV_HUGEPAGE);
    for (size_t at = 0; at < size; at += 2 * MIB) {
        start[at] = 1;
    }
    static unsigned char in_ram[1 << 16];
    CHECK(mincore((void *)start, size, in_ram) == 0);
    size_t pages = 0;
    for (size_t page = 0; page < size / PAGE; page++) {
        pages += in_ram[page] & 1;
    }
    say_figure("huge", pages * PAGE);
}

NOINLINE static void fill_by_read(size_t size) {
    CHECK(read(open("/dev/zero", O_RDONLY), map(size, MAP_PRIVATE), size) == (ssize_t)size);
}

NOINLINE static void populate(size_t size) { keep(map(size, MAP_PRIVATE | MAP_POPULATE)); }

NOINLINE static void lock(size_t size) { CHECK(mlock(map(size, MAP_PRIVATE), size) == 0); }

static char *small_pages(size_t size) {
    char *start = map(size, MAP_PRIVATE);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static void arrivals(void) {
    write_small_pages(small_pages(24 * MIB), 24 * MIB);
    write_huge_pages(32 * MIB);
    fill_by_read(20 * MIB);
    populate(28 * MIB);
    lock(6 * MIB);
    write_shared(map(12 * MIB, MAP_SHARED), 12 * MIB);
    read_pages(small_pages(64 * MIB), 64 * MIB);
}

static void departures(void) {
    char *unmapped = small_pages(32 * MIB), *discarded = small_pages(32 * MIB);
    write_and_unmap(unmapped, 32 * MIB);
    write_and_discard(discarded, 32 * MIB);
    munmap(unmapped, 24 * MIB);
    int again = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    write_again(mmap(unmapped, 8 * MIB, PROT_READ | PROT_WRITE, again, -1, 0), 8 * MIB);
    madvise(discarded, 20 * MIB, MADV_DONTNEED);
    write_again(discarded, 6 * MIB);

    char *moved = small_pages(16 * MIB), *target = small_pages(64 * MIB) + 5 * PAGE;
    write_and_move(moved, 16 * MIB);
    CHECK(mremap(moved, 16 * MIB, 32 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(mremap(target, 32 * MIB, 10 * MIB, 0) == target);
}

NOINLINE static char *reserve_heap(size_t size) { return keep(malloc(size)); }

static void spike(void) {
    write_steady(small_pages(20 * MIB), 20 * MIB);
    char *start = small_pages(100 * MIB);
    write_spike(start, 100 * MIB);
    nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, NULL);
    munmap(start, 100 * MIB);
}

// Three workers share all of the parent's pages, and each copies 10 MiB of them.
static void forks(void) {
    char *inherited = small_pages(100 * MIB), *shared = map(40 * MIB, MAP_SHARED);
    write_in_parent(inherited, 100 * MIB);
    write_shared(shared, 40 * MIB);
    int done[2], leave[2];
    char byte = 0;
    CHECK(pipe(done) == 0 && pipe(leave) == 0);
    for (int worker = 0; worker < 3; worker++) {
        if (fork() == 0) {
            close(leave[1]);
            write_in_child(inherited, 10 * MIB);
            read_pages(shared, 40 * MIB);
            _exit(write(done[1], &byte, 1) != 1 || read(leave[0], &byte, 1) != 0);
        }
        CHECK(read(done[0], &byte, 1) == 1);
    }
    // The workers keep the old copies of these.
    write_again(inherited + 50 * MIB, 20 * MIB);
    close(leave[1]);
    while (wait(NULL) > 0) {
    }
}

static void before_attach(void) {
    char *sparse = map(1ul << 40, MAP_PRIVATE | MAP_NORESERVE), *heap = sbrk(16 * MIB);
    madvise(sparse, 1ul << 40, MADV_NOHUGEPAGE);
    write_small_pages(sparse, 40 * MIB);
    write_heap(heap, 16 * MIB);
    say("ready");
    await_line();
    munmap(sparse, 10 * MIB);
    write_again(sparse + 512 * MIB, 12 * MIB);
}

// The pages leave RAM through no call on the mapping: by swap, or as their file is cut.
static void taken_away(int by_swap) {
    int file = by_swap ? -1 : memfd_create("cold", 0);
    CHECK(by_swap || ftruncate(file, 48 * MIB) == 0);
    char *cold = by_swap ? small_pages(48 * MIB) : map_with(48 * MIB, MAP_SHARED, file);
    write_cold(cold, 48 * MIB);
    write_steady(small_pages(20 * MIB), 20 * MIB);
    if (by_swap) {
        CHECK(madvise(cold + 8 * MIB, 40 * MIB, MADV_PAGEOUT) == 0);
    } else {
        CHECK(ftruncate(file, 8 * MIB) == 0);
    }
    say("ready");
    await_line();
    if (by_swap) {
        read_pages(cold + 24 * MIB, 24 * MIB);
    }
}

static void file_pages(const char *path) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, 32 * MIB) == 0);
    write_file(map_with(32 * MIB, MAP_SHARED, file), 32 * MIB);
    write_again(map_with(32 * MIB, MAP_PRIVATE, file), 8 * MIB);
}

int main(int count, char **arguments) {
    const char *scene = count > 1 ? arguments[1] : "";
    if (!strcmp(scene, "arrivals")) {
        arrivals();
    } else if (!strcmp(scene, "departures")) {
        departures();
    } else if (!strcmp(scene, "reservation")) {
        write_heap(reserve_heap(5000ul * 1000 * 1000), 100 * 1000 * 1000);
    } else if (!strcmp(scene, "spike")) {
        spike();
    } else if (!strcmp(scene, "forks")) {
        forks();
    } else if (!strcmp(scene, "before-attach")) {
        before_attach();
    } else if (!strcmp(scene, "truncated") || !strcmp(scene, "swapped")) {
        taken_away(!strcmp(scene, "swapped"));
    } else if (!strcmp(scene, "file") && count > 2) {
        file_pages(arguments[2]);
    } else {
        return 2;
    }
    return 0;
}
