//! The loops that merge two runs of elements. They are inlined, so that they take their caller's vector instructions.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;

#[inline(always)]
pub fn pairs<T: Pod>(into: &mut [u8], other: &[u8], merge: impl Fn(T, T) -> T) {
    for (a, &b) in cast_slice_mut::<u8, T>(into).iter_mut().zip(cast_slice::<u8, T>(other)) {
        *a = merge(*a, b);
    }
}

/// A bf16 is the upper half of an f32. `half`'s conversions branch on NaNs, which keeps the loop from being vectorized.
#[inline(always)]
pub fn pairs_of_bf16(into: &mut [u8], other: &[u8], merge: impl Fn(f32, f32) -> f32) {
    let widen = |bits: u16| f32::from_bits(u32::from(bits) << 16);
    // To the nearest, and from halfway to the even. The one NaN that a merge gives stays as it is.
    let round = |bits: u32| (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16;
    pairs(into, other, |a, b| round(merge(widen(a), widen(b)).to_bits()));
}

/// By blocks, which are converted as a whole.
#[inline(always)]
pub fn pairs_of_f16<const IS_WIDE: bool>(into: &mut [u8], other: &[u8], merge: impl Fn(f32, f32) -> f32) {
    const BLOCK: usize = 256;
    let (mut a, mut b) = ([0.0; BLOCK], [0.0; BLOCK]);
    for (into, other) in
        cast_slice_mut::<u8, f16>(into).chunks_mut(BLOCK).zip(cast_slice::<u8, f16>(other).chunks(BLOCK))
    {
        // `half` makes a call for every eight elements, which costs several times what converting them does.
        #[cfg(target_arch = "x86_64")]
        if IS_WIDE && into.len() == BLOCK {
            use bytemuck::cast;
            use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};
            for (halves, floats) in [(&*into, &mut a), (other, &mut b)] {
                for (&halves, floats) in halves.as_chunks::<8>().0.iter().zip(floats.as_chunks_mut::<8>().0) {
                    // SAFETY: `IS_WIDE` vouches for the instruction.
                    *floats = cast(unsafe { _mm256_cvtph_ps(cast(halves)) });
                }
            }
            pairs(cast_slice_mut(&mut a), cast_slice(&b), &merge);
            for (halves, &floats) in into.as_chunks_mut::<8>().0.iter_mut().zip(a.as_chunks::<8>().0) {
                // SAFETY: as above.
                *halves = cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(floats)) });
            }
            continue;
        }
        let (a, b) = (&mut a[..into.len()], &mut b[..into.len()]);
        into.convert_to_f32_slice(a);
        other.convert_to_f32_slice(b);
        pairs(cast_slice_mut(a), cast_slice(b), &merge);
        into.convert_from_f32_slice(a);
    }
}
