//! The types and the reductions.

use super::{line, outputs, plan};
use crate::internal::common::fabrics::seeded;
use bytemuck::{cast_slice, cast_slice_mut};
use proptest::prelude::*;
use tacos::runtime::reduction::Terms;
use tacos::runtime::{Element, ElementType, Merge, Plan, Reduction, bf16, f16};
use tacos::{Bytes, Collective, Kind};

fn all_reduce(ranks: u32) -> Plan {
    plan(&line(ranks), &Collective::new(Kind::AllReduce, Bytes(1 << 20)))
}

/// Every rank must end with just the bits of `expected`.
#[track_caller]
fn check<T: Element + Default, const N: usize>(plan: &Plan, reduction: Reduction, inputs: &[[T; N]], expected: [T; N]) {
    let plan = plan.with_size(Bytes(size_of_val(&expected) as u64)).unwrap();
    for output in outputs(&plan, reduction, &Vec::from_iter(inputs.iter().map(|input| &input[..]))) {
        assert_eq!(cast_slice::<T, u8>(&output), cast_slice::<T, u8>(&expected), "{reduction:?} gave {}", output[0]);
    }
}

#[test]
fn integers_wrap_and_have_bitwise_reductions() {
    let plan = all_reduce(3);
    check::<u8, 2>(&plan, Reduction::Sum, &[[255, 1], [2, 2], [0, 3]], [1, 6]);
    check::<u8, 1>(&plan, Reduction::Max, &[[200], [2], [0]], [200]);
    check::<i8, 2>(&plan, Reduction::Product, &[[-2, 16], [3, 16], [5, 1]], [-30, 0]);
    check::<i8, 1>(&plan, Reduction::Minimum, &[[1], [-56], [0]], [-56]);
    check::<i32, 1>(&plan, Reduction::BitAnd, &[[7], [14], [-2]], [6]);
    check::<i64, 1>(&plan, Reduction::BitOr, &[[1], [2], [6]], [7]);
    check::<i64, 1>(&plan, Reduction::BitXor, &[[1], [3], [6]], [4]);
}

#[test]
fn a_nan_loses_or_wins_as_the_reduction_says() {
    fn of<T: Element + Default>(plan: &Plan, from: fn(f32) -> T) {
        let (nan, odd) = (f32::NAN, f32::from_bits(0xffd5_0000));
        let inputs = [[1.0, odd, 0.0, 2.0], [odd, nan, -0.0, -4.0], [3.0, odd, 0.0, 0.5]].map(|input| input.map(from));
        for (reduction, expected) in [
            (Reduction::Min, [1.0, nan, -0.0, -4.0]),
            (Reduction::Max, [3.0, nan, 0.0, 2.0]),
            (Reduction::Minimum, [nan, nan, -0.0, -4.0]),
            (Reduction::Maximum, [nan, nan, 0.0, 2.0]),
            (Reduction::Sum, [nan, nan, 0.0, -1.5]),
            (Reduction::Avg, [nan, nan, 0.0, -0.5]),
            (Reduction::Product, [nan, nan, -0.0, -4.0]),
        ] {
            check(plan, reduction, &inputs, expected.map(from));
        }
    }
    let plan = all_reduce(3);
    of(&plan, f16::from_f32);
    of(&plan, bf16::from_f32);
    of(&plan, |number| number);
    of(&plan, f64::from);
}

#[test]
fn an_average_neither_overflows_nor_loses_small_numbers() {
    for ranks in [1, 2, 3, 5, 8] {
        let (plan, count) = (all_reduce(ranks), ranks as usize);
        // Multiples of it are exact as f16, but for their size.
        let halves = [57344.0, -57344.0, f16::MIN_POSITIVE.to_f32()].map(f16::from_f32);
        check(&plan, Reduction::Avg, &vec![halves; count], halves);
        let large = [2f32.powi(127)];
        check(&plan, Reduction::Avg, &vec![large; count], large);
        let squares = Vec::from_iter((0..ranks).map(|rank| [f64::from(rank * rank)]));
        check(&plan, Reduction::Avg, &squares, [squares.as_flattened().iter().sum::<f64>() / f64::from(ranks)]);
    }
}

/// Rounding a partial sum up must not take the average past the largest number.
#[test]
fn an_average_of_the_largest_numbers_is_finite() {
    let merge = Merge::new(ElementType::F16, Reduction::Avg).unwrap();
    for (ranks, largest) in (2..300).flat_map(|ranks| [(ranks, f16::MAX), (ranks, f16::MIN)]) {
        let mut held = [largest];
        for into in 1..ranks {
            merge.apply(
                cast_slice_mut(&mut held),
                cast_slice(&[largest]),
                Terms { into, other: 1, are_all: into + 1 == ranks },
            );
        }
        assert!((held[0].to_f32() / largest.to_f32() - 1.0).abs() < 0.05, "{ranks} ranks give {}", held[0]);
    }
}

#[test]
fn every_16_bit_float_is_rounded_as_the_half_crate_rounds() {
    fn of<T: Element>(widen: fn(T) -> f32, round: fn(f32) -> T) {
        // One more than all patterns, so that the last block is short.
        let patterns = |factor: u32| Vec::from_iter((0..=1 << 16).map(|index: u32| (index * factor + 0x3bff) as u16));
        for (reduction, factor) in itertools::iproduct!([Reduction::Sum, Reduction::Product], [1, 3, 40503]) {
            let (into, other) = (patterns(1), patterns(factor));
            let (mut found, terms) = (into.clone(), Terms { into: 1, other: 1, are_all: true });
            Merge::new(T::TYPE, reduction).unwrap().apply(cast_slice_mut(&mut found), cast_slice(&other), terms);
            let expected = cast_slice(&into).iter().zip(cast_slice(&other)).map(|(&a, &b)| {
                let exact = if reduction == Reduction::Sum { widen(a) + widen(b) } else { widen(a) * widen(b) };
                round(if exact.is_nan() { f32::NAN } else { exact })
            });
            assert!(found == cast_slice::<T, u16>(&Vec::from_iter(expected)), "{:?} {reduction:?}", T::TYPE);
        }
    }
    of(f16::to_f32, f16::from_f32);
    of(bf16::to_f32, bf16::from_f32);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn partners_get_the_same_bits_from_any_bits(
        element in prop::sample::select(ElementType::ALL),
        reduction in prop::sample::select(Reduction::ALL),
        words in prop::collection::vec(any::<[u64; 2]>(), 0..200),
        (into, other, are_all) in (1u32..9, 1u32..9, any::<bool>()),
    ) {
        let Ok(merge) = Merge::new(element, reduction) else { return Ok(()) };
        // Every other word has full exponents, and so holds NaNs of each float type.
        let side = |side: usize| Vec::from_iter(words.iter().zip([0, 0x7ff0_7f80_7f80_7f80].iter().cycle()).map(|(pair, nan)| pair[side] | nan));
        let (mut first, mut second) = (side(0), side(1));
        merge.apply(cast_slice_mut(&mut first), cast_slice(&side(1)), Terms { into, other, are_all });
        merge.apply(cast_slice_mut(&mut second), cast_slice(&side(0)), Terms { into: other, other: into, are_all });
        prop_assert_eq!(first, second);
    }
}
