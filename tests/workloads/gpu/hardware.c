// Known allocations for `cargo xtask gpu-check`, through NVIDIA's statically linked runtime.
//
// It prints "address NAME same|other" for each function named in its arguments, and after each
// step "step FUNCTION KIND BYTES", then waits for a line.

#include "cuda.h"
#include "handshake.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define CHECK(call) check(call, #call)
#define DRIVER(name) ((__typeof__(&name))dlsym(driver, #name))

int cudaFree(void *pointer);
int cudaMalloc(void **pointer, size_t bytes);
int cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height);
int cudaMallocManaged(void **pointer, size_t bytes, unsigned flags);
int cudaMallocAsync(void **pointer, size_t bytes, void *stream);
int cudaMallocAsync_ptsz(void **pointer, size_t bytes, void *stream);
int cudaHostAlloc(void **pointer, size_t bytes, unsigned flags);
int cudaHostRegister(void *pointer, size_t bytes, unsigned flags);
int cudaMemset(void *pointer, int value, size_t bytes);
int cudaDeviceSynchronize(void);
int cudaDeviceReset(void);

static void *driver, *block;

static void check(int result, const char *call) {
    if (result != 0) {
        fprintf(stderr, "%s gave error %d\n", call, result);
        exit(1);
    }
}

static void done(const char *function, const char *kind, size_t bytes) {
    printf("step %s %s %zu\n", function, kind, bytes);
    await_line();
}

#define STEP(name, kind, bytes, call)                                                              \
    NOINLINE static void name(void) {                                                              \
        CHECK(call);                                                                               \
        CHECK(cudaDeviceSynchronize());                                                            \
        done(#name, kind, bytes);                                                                  \
    }

static size_t pitch;
static CUhandle handle;
static const CUmemAllocationProp on_device = {.type = 1, .location = LOCATION_DEVICE};

STEP(context, "none", 0, cudaFree(NULL))
STEP(plain, "gpu", 256 * MIB, cudaMalloc(&block, 256 * MIB))
STEP(pitched, "gpu", pitch * 4096, cudaMallocPitch(&block, &pitch, 10000, 4096))
STEP(managed, "gpu", 64 * MIB,
     cudaMallocManaged(&block, 64 * MIB, 1) || cudaMemset(block, 1, 64 * MIB))
STEP(pool, "gpu", 100 * MIB, cudaMallocAsync(&block, 100 * MIB, NULL))
STEP(pool_ptsz, "gpu", 48 * MIB, cudaMallocAsync_ptsz(&block, 48 * MIB, NULL))
STEP(virtual_memory, "gpu", 16 * MIB, DRIVER(cuMemCreate)(&handle, 16 * MIB, &on_device, 0))
STEP(host_alloc, "pinned", 32 * MIB, cudaHostAlloc(&block, 32 * MIB, 0))
STEP(host_register, "pinned", 8 * MIB, cudaHostRegister(aligned_alloc(4096, 8 * MIB), 8 * MIB, 0))

// A probe is on the exported function, so that must be the one which the runtime is handed.
static void compare_address(const char *symbol) {
    char name[128];
    snprintf(name, sizeof name, "%s", symbol);
    name[strcspn(name, "_")] = '\0';
    void *function = NULL;
    int per_thread_stream = strstr(symbol, "_ptsz") ? 2 : 1;
    CHECK(DRIVER(cuGetProcAddress_v2)(name, &function, 12000, per_thread_stream, NULL));
    printf("address %s %s\n", symbol, function == dlsym(driver, symbol) ? "same" : "other");
}

int main(int count, char **arguments) {
    setlinebuf(stdout);
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    check(!driver || !DRIVER(cuGetProcAddress_v2), "loading the libcuda.so.1 of CUDA 12 or later");
    printf("pid %d\n", getpid());
    for (int index = 1; index < count; index++)
        compare_address(arguments[index]);
    context(), plain(), pitched(), managed(), pool(), pool_ptsz(), virtual_memory();
    host_alloc(), host_register();
    CHECK(cudaDeviceReset());
    puts("reset");
    return 0;
}
