// A stand-in for libcuda.so.1, with the documented ABI and the documented lifetimes.
//
// It has two devices of 80 GiB together, and hands out made-up device addresses, the lowest free
// one first, so that they are reused at once. Some entry points call others, by a tail call or a
// plain one, because nothing says that the real ones do not. If $STAND_IN_GPU names a folder, the
// stand-in NVML learns there what this process holds, 300 MiB for each context included.

#define _GNU_SOURCE
#include "cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define ENTRY __attribute__((noipa)) CUresult

static const uint64_t CAPACITY = 80ull << 30, CONTEXT_BYTES = 300 << 20;
static const uint64_t FIRST_ADDRESS = 0x300000000000, ADDRESS_STEP = 1ull << 37;
enum { DEVICES = 2, MAX_CONTEXTS = 16, MAX_BLOCKS = 256, PITCH_ALIGNMENT = 512 };

typedef enum { UNUSED, DEVICE, MANAGED, ASYNC, HOST, REGISTERED, BACKING, MAPPING } Kind;

struct Context {
    bool alive;
    int retained;
};

typedef struct Block {
    Kind kind;
    uint64_t address, bytes;
    bool on_device;
    CUcontext context;
    int references;
    struct Block *backing;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// The first are the devices' primary contexts.
static struct Context contexts[MAX_CONTEXTS];
static Block blocks[MAX_BLOCKS];
static _Thread_local CUcontext current[MAX_CONTEXTS];
static _Thread_local int depth;

static uint64_t device_bytes(void) {
    uint64_t bytes = 0;
    for (int index = 0; index < MAX_CONTEXTS; index++)
        bytes += contexts[index].alive ? CONTEXT_BYTES : 0;
    for (Block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        bytes += block->on_device ? block->bytes : 0;
    return bytes;
}

static void tell_nvml(const char *folder) {
    static uint64_t start, peak;
    struct timeval now;
    gettimeofday(&now, NULL);
    start = start ? start : (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_usec;
    uint64_t live = device_bytes();
    peak = live > peak ? live : peak;
    char path[4096], draft[4096];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    snprintf(draft, sizeof draft, "%s/draft-%d", folder, getpid());
    FILE *file = fopen(draft, "we");
    if (!file || fprintf(file, "%lu %lu %lu\n", start, live, peak) < 0 || fclose(file) ||
        rename(draft, path))
        abort();
}

static void begin(void) { pthread_mutex_lock(&lock); }

static CUresult end(CUresult result) {
    const char *folder = getenv("STAND_IN_GPU");
    if (folder)
        tell_nvml(folder);
    pthread_mutex_unlock(&lock);
    return result;
}

static Block *find(Kind kind, uint64_t address) {
    for (Block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->kind == kind && (kind == UNUSED || block->address == address))
            return block;
    return NULL;
}

static void drop(Block *block) {
    if (block->kind == HOST)
        munmap((void *)block->address, block->bytes);
    *block = (Block){0};
}

// Makes an address up unless `wanted` has one. A failure leaves `*address` as it was.
static CUresult add(Block wanted, uint64_t *address) {
    begin();
    bool outlives_context = wanted.kind == ASYNC || wanted.kind == BACKING;
    wanted.context = outlives_context ? NULL : current[depth];
    Block *block = find(UNUSED, 0);
    if (!outlives_context && !(wanted.context && wanted.context->alive))
        return end(CUDA_INVALID_CONTEXT);
    if (wanted.bytes == 0)
        return end(CUDA_INVALID_VALUE);
    if (!block || wanted.bytes > CAPACITY - device_bytes())
        return end(CUDA_OUT_OF_MEMORY);
    if (wanted.kind == HOST)
        wanted.address = (uint64_t)mmap(NULL, wanted.bytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!wanted.address)
        wanted.address = FIRST_ADDRESS + (uint64_t)(block - blocks) * ADDRESS_STEP;
    *block = wanted;
    *address = wanted.address;
    return end(CUDA_SUCCESS);
}

static CUresult release(Kind first, Kind last, uint64_t address) {
    begin();
    for (Kind kind = first; kind <= last; kind++) {
        Block *block = find(kind, address);
        if (block) {
            drop(block);
            return end(CUDA_SUCCESS);
        }
    }
    return end(CUDA_INVALID_VALUE);
}

static CUresult destroy(CUcontext context) {
    begin();
    if (!context || !context->alive)
        return end(CUDA_INVALID_CONTEXT);
    context->alive = false;
    for (Block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->context == context)
            drop(block);
    return end(CUDA_SUCCESS);
}

ENTRY cuInit(unsigned flags) { return flags ? CUDA_INVALID_VALUE : CUDA_SUCCESS; }

ENTRY cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                          int *status) {
    (void)version;
    const char *suffixes[] = {flags == 2 ? "_ptsz" : "_v2", "_v2", ""};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = NULL;
    for (int index = 0; index < 3 && !*function; index++) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, suffixes[index]);
        *function = dlsym(library, symbol);
    }
    if (status)
        *status = !*function;
    return *function ? CUDA_SUCCESS : CUDA_NOT_FOUND;
}

ENTRY cuCtxCreate_v2(CUcontext *context, unsigned flags, int device) {
    (void)flags, (void)device;
    begin();
    for (*context = contexts + DEVICES; (*context)->alive;)
        ++*context;
    (*context)->alive = true;
    end(CUDA_SUCCESS);
    return cuCtxPushCurrent_v2(*context);
}

ENTRY cuCtxDestroy_v2(CUcontext context) {
    if (depth > 0 && current[depth] == context)
        cuCtxPopCurrent_v2(NULL);
    return destroy(context);
}

ENTRY cuCtxSetCurrent(CUcontext context) {
    if (!context) {
        depth -= depth > 0;
        return CUDA_SUCCESS;
    }
    depth += depth == 0;
    current[depth] = context;
    return CUDA_SUCCESS;
}

ENTRY cuCtxPushCurrent_v2(CUcontext context) {
    if (!context || depth + 1 == MAX_CONTEXTS)
        return CUDA_INVALID_CONTEXT;
    current[++depth] = context;
    return CUDA_SUCCESS;
}

ENTRY cuCtxPopCurrent_v2(CUcontext *context) {
    if (depth == 0)
        return CUDA_INVALID_CONTEXT;
    if (context)
        *context = current[depth];
    depth--;
    return CUDA_SUCCESS;
}

ENTRY cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    begin();
    *context = &contexts[device];
    (*context)->alive = true;
    (*context)->retained++;
    return end(CUDA_SUCCESS);
}

ENTRY cuDevicePrimaryCtxRelease_v2(int device) {
    begin();
    bool is_last = --contexts[device].retained == 0;
    end(CUDA_SUCCESS);
    return is_last ? destroy(&contexts[device]) : CUDA_SUCCESS;
}

ENTRY cuDevicePrimaryCtxReset_v2(int device) { return destroy(&contexts[device]); }

// The old ABI, whose arguments must not be read as those of `_v2`.
ENTRY cuMemAlloc(uint32_t *pointer, uint32_t bytes) {
    *pointer = bytes;
    return CUDA_SUCCESS;
}

ENTRY cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    return add((Block){.kind = DEVICE, .bytes = bytes, .on_device = true}, pointer);
}

ENTRY cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                         unsigned element_bytes) {
    (void)element_bytes;
    size_t padded = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    CUresult result = cuMemAlloc_v2(pointer, padded * height);
    if (result == CUDA_SUCCESS)
        *pitch = padded;
    return result;
}

ENTRY cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
    (void)flags;
    return add((Block){.kind = MANAGED, .bytes = bytes}, pointer);
}

ENTRY cuMemFree_v2(CUdeviceptr pointer) { return release(DEVICE, ASYNC, pointer); }

ENTRY cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, void *stream) {
    return cuMemAllocFromPoolAsync(pointer, bytes, NULL, stream);
}

ENTRY cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, void *stream) {
    return cuMemAllocAsync(pointer, bytes, stream);
}

ENTRY cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, void *pool, void *stream) {
    (void)pool, (void)stream;
    return add((Block){.kind = ASYNC, .bytes = bytes, .on_device = true}, pointer);
}

ENTRY cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, void *pool, void *stream) {
    (void)pool, (void)stream;
    return add((Block){.kind = ASYNC, .bytes = bytes, .on_device = true}, pointer);
}

ENTRY cuMemFreeAsync(CUdeviceptr pointer, void *stream) {
    (void)stream;
    return cuMemFree_v2(pointer);
}

ENTRY cuMemFreeAsync_ptsz(CUdeviceptr pointer, void *stream) {
    (void)stream;
    return release(DEVICE, ASYNC, pointer);
}

ENTRY cuMemAllocHost_v2(void **pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

ENTRY cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    (void)flags;
    uint64_t address;
    CUresult result = add((Block){.kind = HOST, .bytes = bytes}, &address);
    if (result == CUDA_SUCCESS)
        *pointer = (void *)address;
    return result;
}

ENTRY cuMemFreeHost(void *pointer) { return release(HOST, HOST, (uint64_t)pointer); }

ENTRY cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags) {
    (void)flags;
    uint64_t address = (uint64_t)pointer;
    return add((Block){.kind = REGISTERED, .address = address, .bytes = bytes}, &address);
}

ENTRY cuMemHostUnregister(void *pointer) {
    return release(REGISTERED, REGISTERED, (uint64_t)pointer);
}

ENTRY cuMemAddressReserve(CUdeviceptr *pointer, size_t bytes, size_t alignment, CUdeviceptr hint,
                          uint64_t flags) {
    static uint64_t reserved;
    (void)alignment, (void)hint, (void)flags;
    begin();
    *pointer = FIRST_ADDRESS + MAX_BLOCKS * ADDRESS_STEP + reserved;
    reserved += bytes;
    return end(CUDA_SUCCESS);
}

ENTRY cuMemCreate(CUhandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                  uint64_t flags) {
    (void)flags;
    bool on_device = properties->location == LOCATION_DEVICE;
    return add((Block){.kind = BACKING, .bytes = bytes, .on_device = on_device, .references = 1},
               handle);
}

static void let_go(Block *backing) {
    if (--backing->references == 0)
        drop(backing);
}

ENTRY cuMemRelease(CUhandle handle) {
    begin();
    Block *backing = find(BACKING, handle);
    if (backing)
        let_go(backing);
    return end(backing ? CUDA_SUCCESS : CUDA_INVALID_VALUE);
}

ENTRY cuMemRetainAllocationHandle(CUhandle *handle, void *address) {
    begin();
    Block *mapping = find(MAPPING, (uint64_t)address);
    if (mapping) {
        mapping->backing->references++;
        *handle = mapping->backing->address;
    }
    return end(mapping ? CUDA_SUCCESS : CUDA_INVALID_VALUE);
}

ENTRY cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset, CUhandle handle, uint64_t flags) {
    (void)flags;
    begin();
    Block *backing = find(BACKING, handle), *mapping = find(UNUSED, 0);
    if (!backing || !mapping || offset + bytes > backing->bytes || find(MAPPING, pointer))
        return end(CUDA_INVALID_VALUE);
    backing->references++;
    *mapping = (Block){.kind = MAPPING, .address = pointer, .bytes = bytes, .backing = backing};
    return end(CUDA_SUCCESS);
}

// The range may span several mappings, but not a part of one.
ENTRY cuMemUnmap(CUdeviceptr pointer, size_t bytes) {
    begin();
    for (uint64_t limit = pointer + bytes; pointer < limit;) {
        Block *mapping = find(MAPPING, pointer);
        if (!mapping || mapping->bytes > limit - pointer)
            return end(CUDA_INVALID_VALUE);
        pointer += mapping->bytes;
        let_go(mapping->backing);
        drop(mapping);
    }
    return end(CUDA_SUCCESS);
}
