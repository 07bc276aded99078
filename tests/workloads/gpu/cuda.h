// The part of the CUDA driver API that the stand-in and the workloads share.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_INVALID_CONTEXT = 201,
    CUDA_NOT_FOUND = 500,
};
enum { LOCATION_DEVICE = 1, LOCATION_HOST_NUMA = 3 };

typedef int CUresult;
typedef uint64_t CUdeviceptr;
typedef uint64_t CUhandle;
typedef struct Context *CUcontext;

typedef struct {
    uint32_t type, handle_types, location;
    int32_t location_id;
    uint64_t rest[2];
} CUmemAllocationProp;

CUresult cuInit(unsigned flags);
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *status);

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, int device);
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device);
CUresult cuDevicePrimaryCtxRelease_v2(int device);
CUresult cuDevicePrimaryCtxReset_v2(int device);

CUresult cuMemAlloc(uint32_t *pointer, uint32_t bytes);
CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes);
CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes);
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr pointer);

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, void *stream);
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, void *stream);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, void *pool, void *stream);
CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, void *pool, void *stream);
CUresult cuMemFreeAsync(CUdeviceptr pointer, void *stream);
CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, void *stream);

CUresult cuMemAllocHost_v2(void **pointer, size_t bytes);
CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
CUresult cuMemFreeHost(void *pointer);
CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags);
CUresult cuMemHostUnregister(void *pointer);

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t bytes, size_t alignment, CUdeviceptr hint,
                             uint64_t flags);
CUresult cuMemCreate(CUhandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     uint64_t flags);
CUresult cuMemRelease(CUhandle handle);
CUresult cuMemRetainAllocationHandle(CUhandle *handle, void *address);
CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset, CUhandle handle,
                  uint64_t flags);
CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes);
