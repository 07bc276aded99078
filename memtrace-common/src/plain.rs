//! Types that cross the kernel boundary as bytes.

use core::{mem, ptr, slice};

/// # Safety
/// The type is `repr(C)`, has no padding, and is valid for every bit pattern.
pub unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: every bit pattern is valid.
        unsafe { mem::zeroed() }
    }

    /// Reads a value from the start of `bytes`.
    fn read_from(bytes: &[u8]) -> Option<Self> {
        // SAFETY: the length is checked, the read is unaligned, and every bit pattern is valid.
        (bytes.len() >= size_of::<Self>())
            .then(|| unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte of the value is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// Defines a `repr(C)` struct that is [`Plain`], and fails the build if it would not be.
#[macro_export]
macro_rules! plain_struct {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* $vis:vis $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[repr(C)]
        pub struct $name { $($(#[$field_meta])* $vis $field: $type,)* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ $crate::plain::size_of_plain::<$type>())*, "padding");

        // SAFETY: the assertion above shows that all fields are plain and leave no padding.
        unsafe impl $crate::plain::Plain for $name {}
    };
}

#[doc(hidden)]
pub const fn size_of_plain<T: Plain>() -> usize {
    size_of::<T>()
}

macro_rules! plain_integers {
    ($($type:ty),*) => {
        // SAFETY: integers have no padding and no invalid values.
        $(unsafe impl Plain for $type {})*
    };
}

plain_integers!(u8, u16, u32, u64, i16, i32, i64);

// SAFETY: an array adds no padding between plain elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}
