//! Which stack first touched which pages.

use crate::{plain_struct, shared::Shared};

pub const PAGE_SHIFT: u32 = 12;
pub const PAGE_BYTES: u64 = 1 << PAGE_SHIFT;
/// A granule is 64 pages, one bit each, with one owner.
pub const GRANULE_SHIFT: u32 = PAGE_SHIFT + 6;
pub const GRANULE_BYTES: u64 = 1 << GRANULE_SHIFT;
/// A region is one table entry.
pub const REGION_SHIFT: u32 = GRANULE_SHIFT + 5;
pub const REGION_GRANULES: usize = 1 << (REGION_SHIFT - GRANULE_SHIFT);

plain_struct! {
    pub struct Holding {
        pub stack: Shared,
        pub pages: Shared,
    }
}

plain_struct! {
    pub struct Granule {
        pub touched: Holding,
        /// Pages from before the attach or the fork. They are kept apart so that they do not
        /// take the blame for new pages beside them.
        pub earlier: Holding,
    }
}

plain_struct! {
    pub struct Region {
        pub granules: [Granule; REGION_GRANULES],
        /// A bit for each granule that is in shared memory, where a read makes pages resident.
        pub shared: Shared,
    }
}

/// The bits of the granule at address `base` for the pages from `start` to `end`, all
/// page-aligned.
#[inline(always)]
pub fn pages_within(base: u64, start: u64, end: u64) -> u64 {
    let below = |address: u64| match address.saturating_sub(base) >> PAGE_SHIFT {
        pages @ 0..64 => (1 << pages) - 1,
        _ => u64::MAX,
    };
    below(end) & !below(start)
}

#[inline(always)]
pub fn round_up_to_page(address: u64) -> u64 {
    address.wrapping_add(PAGE_BYTES - 1) & !(PAGE_BYTES - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_mask_holds_just_the_pages_in_range(granule in 0..4u64, start in 0..300u64, end in 0..300u64) {
            let expected = (0..64).filter(|bit| (start..end).contains(&(granule * 64 + bit)));
            let mask = pages_within(granule * GRANULE_BYTES, start * PAGE_BYTES, end * PAGE_BYTES);
            prop_assert_eq!(mask, expected.fold(0, |mask, bit| mask | 1 << bit));
        }
    }
}
