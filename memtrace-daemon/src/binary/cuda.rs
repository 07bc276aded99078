//! Where the CUDA driver library is probed.

use memtrace_common::{
    cuda::CudaCall::{self, *},
    probe::{Argument, Cookie, Effect, NO_ARGUMENT as NONE, Signature},
};
use rustc_hash::FxHashMap;

use super::{
    Binary,
    linkage::Linkage,
    x86::{Callee, Code, Site, Tail},
};

/// Each call with the positions of its pointer, size and count, and its symbols. Without `_v2`,
/// the older allocation calls take 32-bit sizes and pointers, so they are left out.
const CALLS: &[(CudaCall, [Argument; 3], &[&str])] = &[
    (Allocate, [0, 1, NONE], &["cuMemAlloc_v2", "cuMemAllocManaged"]),
    (AllocatePitched, [0, 1, 3], &["cuMemAllocPitch_v2"]),
    (AllocateFromPool, [0, 1, NONE], &["cuMemAllocAsync", "cuMemAllocAsync_ptsz"]),
    (AllocateFromPool, [0, 1, NONE], &["cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz"]),
    (AllocateHost, [0, 1, NONE], &["cuMemAllocHost_v2", "cuMemHostAlloc"]),
    (Register, [0, 1, NONE], &["cuMemHostRegister_v2", "cuMemHostRegister"]),
    (Free, [0, NONE, NONE], &["cuMemFree_v2", "cuMemFreeAsync", "cuMemFreeAsync_ptsz"]),
    (Free, [0, NONE, NONE], &["cuMemFreeHost", "cuMemHostUnregister"]),
    (CreateHandle, [0, 1, 2], &["cuMemCreate"]),
    (RetainHandle, [0, NONE, NONE], &["cuMemRetainAllocationHandle"]),
    (ReleaseHandle, [0, NONE, NONE], &["cuMemRelease"]),
    (Map, [0, 1, 3], &["cuMemMap"]),
    (Unmap, [0, 1, NONE], &["cuMemUnmap"]),
    (CreateContext, [0, NONE, NONE], &["cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"]),
    (DestroyContext, [0, NONE, NONE], &["cuCtxDestroy_v2", "cuCtxDestroy"]),
    (SetContext, [0, NONE, NONE], &["cuCtxSetCurrent"]),
    (PushContext, [0, NONE, NONE], &["cuCtxPushCurrent_v2", "cuCtxPushCurrent"]),
    (PopContext, [NONE; 3], &["cuCtxPopCurrent_v2", "cuCtxPopCurrent"]),
    (RetainPrimary, [0, 1, NONE], &["cuDevicePrimaryCtxRetain"]),
    (
        ReleasePrimary,
        [0, NONE, NONE],
        &["cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease"],
    ),
    (ResetPrimary, [0, NONE, NONE], &["cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxReset"]),
];

#[derive(Clone, Copy, Debug)]
pub struct CudaProbe {
    /// In the file.
    pub offset: u64,
    pub cookie: Cookie,
    /// A return probe goes on the same instruction.
    pub catch_return: bool,
}

impl Binary {
    /// By name, because interposers and lazy-loading stubs have its symbols but pass calls on.
    pub fn is_cuda_driver(&self) -> bool {
        let name = self.path().file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"libcuda.so") && self.is_intact()
    }

    /// `None` if some call's end cannot be seen: one missed free could falsify every figure.
    pub fn cuda_probes(&self, no_return_probes: bool) -> Option<Vec<CudaProbe>> {
        let entries: FxHashMap<u64, _> = (self.symbols().filter(|symbol| symbol.is_function))
            .filter_map(|symbol| Some((symbol.address, describe(symbol.name)?)))
            .collect();
        let linkage = Linkage::of(self);
        let code = Code::new(self, &linkage);
        let tail = |callee: Callee| {
            let is_probed = callee.address.is_some_and(|address| entries.contains_key(&address))
                || callee.linked_name.and_then(describe).is_some();
            if is_probed { Tail::Probed } else { Tail::Other }
        };
        let mut probes = Vec::new();
        for (&entry, &(call, signature)) in &entries {
            let site = code.site(entry, signature);
            probes.extend(self.cuda_probe(call, site, !no_return_probes));
            if no_return_probes {
                let returns = code.returns(entry, &[site], tail)?;
                let probe = |site| self.cuda_probe(Return, site, false);
                probes.extend(returns.into_iter().filter_map(probe));
            }
        }
        probes.sort_by_key(|probe| probe.offset);
        probes.dedup_by_key(|probe| probe.offset);
        Some(probes)
    }

    fn cuda_probe(&self, call: CudaCall, site: Site, catch_return: bool) -> Option<CudaProbe> {
        let offset = self.offset_of(site.address)?;
        Some(CudaProbe { offset, cookie: call.cookie(site.signature), catch_return })
    }
}

fn describe(symbol: &[u8]) -> Option<(CudaCall, Signature)> {
    let has_symbol = |names: &[&str]| names.iter().any(|name| name.as_bytes() == symbol);
    let &(call, [pointer, size, count], _) = CALLS.iter().find(|(.., names)| has_symbol(names))?;
    // For placement, each is a call whose 32-bit result matters.
    Some((call, Signature { effect: Effect::AllocateThrough, size, count, pointer }))
}
