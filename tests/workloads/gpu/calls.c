// Uses the CUDA driver API in the way that its argument names. Each function's sizes are the
// test's expected values.

#include "cuda.h"
#include "handshake.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define CHECK(call) check((call) == CUDA_SUCCESS, #call)
#define FAILS(call) check((call) != CUDA_SUCCESS, #call)

static void check(int holds, const char *call) {
    if (!holds) {
        fprintf(stderr, "unexpected result of %s\n", call);
        exit(1);
    }
}

static CUcontext use_device(int device) {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    return context;
}

// Each of these keeps one block and frees another of the same size.
#define KEEP_ONE(name, Pointer, allocate, release)                                                 \
    NOINLINE static void name(void) {                                                              \
        Pointer p;                                                                                 \
        CHECK(allocate);                                                                           \
        CHECK(release);                                                                            \
        CHECK(allocate);                                                                           \
    }

static size_t pitch;
static char pages[2][16384] __attribute__((aligned(4096)));
static int registered;

KEEP_ONE(tiny, CUdeviceptr, cuMemAlloc_v2(&p, 3), cuMemFree_v2(p))
KEEP_ONE(plain, CUdeviceptr, cuMemAlloc_v2(&p, 5000 * MIB + 1), cuMemFree_v2(p))
KEEP_ONE(pitched, CUdeviceptr, cuMemAllocPitch_v2(&p, &pitch, 1000, 300, 4), cuMemFree_v2(p))
KEEP_ONE(managed, CUdeviceptr, cuMemAllocManaged(&p, 2000003, 1), cuMemFree_v2(p))
KEEP_ONE(async, CUdeviceptr, cuMemAllocAsync(&p, 3000005, NULL), cuMemFreeAsync(p, NULL))
KEEP_ONE(async_ptsz, CUdeviceptr, cuMemAllocAsync_ptsz(&p, 4000007, NULL),
         cuMemFreeAsync_ptsz(p, NULL))
KEEP_ONE(pool, CUdeviceptr, cuMemAllocFromPoolAsync(&p, 5000009, NULL, NULL), cuMemFree_v2(p))
KEEP_ONE(pool_ptsz, CUdeviceptr, cuMemAllocFromPoolAsync_ptsz(&p, 6000011, NULL, NULL),
         cuMemFreeAsync(p, NULL))
KEEP_ONE(alloc_host, void *, cuMemAllocHost_v2(&p, 700001), cuMemFreeHost(p))
KEEP_ONE(host_alloc, void *, cuMemHostAlloc(&p, 800003, 0), cuMemFreeHost(p))
KEEP_ONE(host_register, void *, cuMemHostRegister_v2(p = pages[registered++], 16384, 0),
         cuMemHostUnregister(p))

// As libcudart finds the driver's functions.
NOINLINE static void looked_up(void) {
    CUresult (*allocate)(CUdeviceptr *, size_t);
    CUdeviceptr p;
    CHECK(cuGetProcAddress_v2("cuMemAlloc", (void **)&allocate, 12000, 0, NULL));
    CHECK(allocate(&p, 9000013));
}

NOINLINE static void refused(void) {
    CUdeviceptr p;
    uint32_t narrow;
    CHECK(cuMemAlloc_v2(&p, 1001));
    FAILS(cuMemAlloc_v2(&p, (size_t)1 << 40));
    FAILS(cuMemAlloc_v2(&p, 0));
    FAILS(cuMemFreeHost((void *)p));
    CHECK(cuMemAlloc(&narrow, 4096));
}

static void kinds(void) {
    use_device(0);
    tiny(), plain(), pitched(), managed(), async(), async_ptsz(), pool(), pool_ptsz();
    alloc_host(), host_alloc(), host_register(), looked_up(), refused();
}

static CUhandle create(size_t bytes, uint32_t location) {
    CUhandle handle;
    CHECK(cuMemCreate(&handle, bytes, &(CUmemAllocationProp){.type = 1, .location = location}, 0));
    return handle;
}

static CUdeviceptr reserve(size_t bytes) {
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, bytes, 0, 0, 0));
    return start;
}

// Leaves the mapping as the memory's only reference.
static CUdeviceptr back(CUdeviceptr start, size_t bytes) {
    CUhandle handle = create(bytes, LOCATION_DEVICE);
    CHECK(cuMemMap(start, bytes, 0, handle, 0));
    CHECK(cuMemRelease(handle));
    return start;
}

NOINLINE static void held_by_mapping(void) { keep((void *)back(reserve(64 * MIB), 2 * MIB)); }

NOINLINE static void held_by_handle(void) {
    CUhandle handle = create(4 * MIB, LOCATION_DEVICE);
    CUdeviceptr start = reserve(4 * MIB);
    CHECK(cuMemMap(start, 4 * MIB, 0, handle, 0));
    CHECK(cuMemUnmap(start, 4 * MIB));
}

NOINLINE static void held_by_second_mapping(void) {
    CUhandle handle = create(6 * MIB, LOCATION_DEVICE);
    CUdeviceptr start = reserve(12 * MIB);
    CHECK(cuMemMap(start, 6 * MIB, 0, handle, 0));
    CHECK(cuMemMap(start + 6 * MIB, 6 * MIB, 0, handle, 0));
    CHECK(cuMemRelease(handle));
    CHECK(cuMemUnmap(start, 6 * MIB));
}

NOINLINE static void held_by_retained_handle(void) {
    CUhandle handle;
    CUdeviceptr start = back(reserve(8 * MIB), 8 * MIB);
    CHECK(cuMemRetainAllocationHandle(&handle, (void *)start));
    CHECK(cuMemUnmap(start, 8 * MIB));
}

NOINLINE static void shrunk_segment(void) {
    CUdeviceptr start = reserve(100 * MIB);
    for (size_t step = 0; step < 5; step++)
        back(start + step * 20 * MIB, 20 * MIB);
    FAILS(cuMemUnmap(start, 10 * MIB));
    CHECK(cuMemUnmap(start + 20 * MIB, 80 * MIB));
}

NOINLINE static void never_mapped(void) { CHECK(cuMemRelease(create(10 * MIB, LOCATION_DEVICE))); }

NOINLINE static void backed_by_host(void) { keep((void *)create(12 * MIB, LOCATION_HOST_NUMA)); }

static void virtual_memory(void) {
    use_device(0);
    held_by_mapping(), held_by_handle(), held_by_second_mapping(), held_by_retained_handle();
    shrunk_segment(), never_mapped(), backed_by_host();
}

// A context's end takes 111 bytes of device memory and 11000 pinned with it, and leaves 2 MiB + 7.
#define FILL_CONTEXT(name)                                                                         \
    NOINLINE static void name(void) {                                                              \
        CUdeviceptr p;                                                                             \
        void *host;                                                                                \
        CHECK(cuMemAlloc_v2(&p, 100));                                                             \
        CHECK(cuMemAllocManaged(&p, 11, 1));                                                       \
        CHECK(cuMemHostAlloc(&host, 1000, 0));                                                     \
        CHECK(cuMemHostRegister_v2(malloc(10000), 10000, 0));                                      \
        CHECK(cuMemAllocAsync(&p, 7, NULL));                                                       \
        keep((void *)create(2 * MIB, LOCATION_DEVICE));                                            \
        keep(#name);                                                                               \
    }

FILL_CONTEXT(in_destroyed)
FILL_CONTEXT(in_destroyed_by_worker)
FILL_CONTEXT(in_kept)
FILL_CONTEXT(in_kept_after_pop)
FILL_CONTEXT(in_reset)
FILL_CONTEXT(in_released)

static void *worker(void *context) {
    CHECK(cuCtxSetCurrent(context));
    in_destroyed_by_worker();
    return NULL;
}

static void contexts(void) {
    CUcontext kept = use_device(0), destroyed, other;
    in_kept();
    CHECK(cuCtxCreate_v2(&destroyed, 0, 0));
    in_destroyed();
    CHECK(cuCtxPopCurrent_v2(&other));
    in_kept_after_pop();
    pthread_t thread;
    pthread_create(&thread, NULL, worker, destroyed);
    pthread_join(thread, NULL);
    CHECK(cuCtxDestroy_v2(destroyed));

    CHECK(cuDevicePrimaryCtxRetain(&other, 1));
    CHECK(cuCtxPushCurrent_v2(other));
    in_reset();
    CHECK(cuCtxPopCurrent_v2(&other));
    CHECK(cuDevicePrimaryCtxReset_v2(1));
    use_device(1);
    in_released();
    CHECK(cuDevicePrimaryCtxRelease_v2(1));
    CHECK(cuDevicePrimaryCtxRelease_v2(1));

    CHECK(cuDevicePrimaryCtxRetain(&kept, 0));
    CHECK(cuDevicePrimaryCtxRelease_v2(0));
}

// Threads hand each other's addresses around, since the lowest free one is reused.
NOINLINE static void *churn(void *context) {
    CHECK(cuCtxSetCurrent(context));
    for (int round = 0; round < 2000; round++) {
        CUdeviceptr p;
        CHECK(cuMemAlloc_v2(&p, 1000));
        if (round > 0)
            CHECK(cuMemFree_v2(p));
    }
    return NULL;
}

static void threads(void) {
    CUcontext context = use_device(0);
    pthread_t all[4];
    for (int index = 0; index < 4; index++)
        pthread_create(&all[index], NULL, churn, context);
    for (int index = 0; index < 4; index++)
        pthread_join(all[index], NULL);
}

NOINLINE static void step(void) {
    CUdeviceptr p;
    void *host;
    CHECK(cuMemAlloc_v2(&p, 64 * MIB));
    CHECK(cuMemHostAlloc(&host, MIB, 0));
}

// The context and one step are older than any probe of an `attach`.
static void stepped(void) {
    CUcontext context = use_device(0);
    step();
    for (say("ready"); await_line(); say("stepped")) {
        step();
        // As a library does that shares the primary context for a moment.
        CHECK(cuDevicePrimaryCtxRetain(&context, 0));
        CHECK(cuDevicePrimaryCtxRelease_v2(0));
    }
    CHECK(cuDevicePrimaryCtxReset_v2(0));
}

// Calls the driver without a pause, until its input ends.
static void busy(void) {
    CUcontext context = use_device(0);
    say("ready");
    for (struct pollfd input = {.events = POLLIN}; poll(&input, 1, 0) == 0;)
        for (int call = 0; call < 1000; call++)
            CHECK(cuCtxSetCurrent(context));
}

// Lingers a little, as a real driver does, so that its record is clearly older than its end.
static void spike(void) {
    CUdeviceptr p;
    use_device(0);
    CHECK(cuMemAlloc_v2(&p, 700 * MIB));
    CHECK(cuMemFree_v2(p));
    usleep(20000);
}

int main(int count, char **arguments) {
    const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"kinds", kinds},     {"virtual", virtual_memory}, {"contexts", contexts},
                  {"threads", threads}, {"stepped", stepped},        {"spike", spike},
                  {"busy", busy}};
    CHECK(cuInit(0));
    for (size_t index = 0; count == 2 && index < sizeof scenes / sizeof *scenes; index++)
        if (strcmp(arguments[1], scenes[index].name) == 0) {
            scenes[index].run();
            return 0;
        }
    return 2;
}
