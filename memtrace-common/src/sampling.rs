//! Which blocks are recorded, and what each then stands for.

use crate::books::Quantity;

/// The largest sampling interval: 32 random bits must cover it evenly.
pub const MAX_INTERVAL: u64 = 1 << 30;

/// Records a block with probability `size / interval` and weighs it to match, so the expected
/// bytes and blocks are the true ones. An interval of 0 records every block.
#[inline(always)]
pub fn sample(size: u64, interval: u64, mut random: impl FnMut() -> u32) -> Option<Quantity> {
    if size >= interval {
        return Some(Quantity { bytes: size, blocks: 1 });
    }
    let draw = (u64::from(random()) * interval) >> 32;
    // `draw` is uniform below `size` here, so it also rounds the block count without bias.
    (draw < size).then(|| Quantity { bytes: interval, blocks: (interval + draw) / size.max(1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn all_draws_together_weigh_the_true_amount(size in 1..5000u64, shift in 0..12u32) {
            let interval = 1u64 << shift;
            let mut sum = Quantity::default();
            for draw in 0..interval {
                let weight = sample(size, interval, || (draw << (32 - shift)) as u32).unwrap_or_default();
                sum = Quantity { bytes: sum.bytes + weight.bytes, blocks: sum.blocks + weight.blocks };
            }
            prop_assert_eq!(sum, Quantity { bytes: size * interval, blocks: interval });
        }
    }
}
