//! What a probe on the CUDA driver means. As for allocators, one BPF program serves them all.

use crate::probe::{Cookie, Signature};

/// What a driver call does if it succeeds. `pointer`, `size` and `count` are the arguments that
/// its [`Signature`] names, and `*pointer` is written by the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CudaCall {
    /// `*pointer` is `size` bytes of device memory in the current context.
    Allocate,
    /// The same, of `*size` × `count` bytes.
    AllocatePitched,
    /// The same as [`Self::Allocate`], but it outlives the context.
    AllocateFromPool,
    /// `*pointer` is `size` pinned bytes in the current context.
    AllocateHost,
    /// Pins `size` bytes at `pointer`.
    Register,
    /// Undoes any of the above for the memory at `pointer`.
    Free,
    /// `*pointer` is a handle to `size` bytes, whose location is in the properties at `count`.
    CreateHandle,
    /// Adds a reference to the handle `*pointer`.
    RetainHandle,
    ReleaseHandle,
    /// Maps `size` bytes of the handle `count` at `pointer`.
    Map,
    /// Ends all mappings in the `size` bytes at `pointer`.
    Unmap,
    /// `*pointer` is a new context, and the current one.
    CreateContext,
    DestroyContext,
    SetContext,
    PushContext,
    PopContext,
    /// `*pointer` is the primary context of device `size`.
    RetainPrimary,
    /// `pointer` is the device, here and below.
    ReleasePrimary,
    ResetPrimary,
    /// A `ret` instruction, on a kernel whose return probes are not safe.
    Return,
}

/// The first byte that a [`Cookie`] leaves free.
const CALL_SHIFT: u32 = 40;

impl CudaCall {
    pub const fn cookie(self, signature: Signature) -> Cookie {
        Cookie(Cookie::new(signature, 0).0 | (self as u64) << CALL_SHIFT)
    }

    pub const fn is_in(self, cookie: Cookie) -> bool {
        (cookie.0 >> CALL_SHIFT) as u8 == self as u8
    }
}
