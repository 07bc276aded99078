//! Makes the stacks' shares add up to a total that was counted apart from them.

use memtrace_common::pages::PAGE_BYTES;

use crate::model::Amount;

/// Shrinks the shares in proportion if they exceed `total`, and returns what is left of it.
pub fn fit_pages<'a>(shares: impl IntoIterator<Item = &'a mut Amount>, total: u64) -> Amount {
    let mut shares: Vec<_> = shares.into_iter().collect();
    let (booked, total_pages): (u64, u64) =
        (shares.iter().map(|share| share.blocks).sum(), total / PAGE_BYTES);
    if booked <= total_pages {
        return pages(total_pages - booked);
    }
    // Rounding the running sum, not each share, loses no page.
    let (mut seen, mut given) = (0, 0);
    for share in &mut shares {
        seen += share.blocks;
        let due = (u128::from(seen) * u128::from(total_pages) / u128::from(booked)) as u64;
        (**share, given) = (pages(due - given), due);
    }
    Amount::default()
}

fn pages(count: u64) -> Amount {
    Amount { bytes: count * PAGE_BYTES, blocks: count }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shares_and_remainder_make_the_total(booked in prop::collection::vec(0..1u64 << 30, 0..20), total in 0..1u64 << 33) {
            let mut shares: Vec<_> = booked.iter().copied().map(pages).collect();
            let rest = fit_pages(&mut shares, total * PAGE_BYTES);
            prop_assert_eq!(shares.iter().map(|share| share.bytes).sum::<u64>() + rest.bytes, total * PAGE_BYTES);
            prop_assert!(shares.iter().zip(&booked).all(|(share, booked)| share.blocks <= *booked));
        }
    }
}
