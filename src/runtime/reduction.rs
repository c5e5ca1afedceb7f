//! How values are merged. Every merge gives the same bits with its operands swapped, as two partners have them.

use super::pairs::{pairs, pairs_of_bf16, pairs_of_f16};
use super::{ElementType, RunError};
use half::{bf16, f16};

/// How the values of several sources are merged. The 16-bit floats are merged as `f32`, and then rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Integers wrap.
    #[default]
    Sum,
    /// A NaN loses against a number.
    Min,
    /// A NaN loses against a number.
    Max,
    /// The sum over the number of sources, for floats. It is right even where the sum would overflow.
    Avg,
    /// Integers wrap.
    Product,
    /// As [`Self::Min`], but a NaN wins, as in IEEE 754's `minimum` and in PyTorch.
    Minimum,
    /// As [`Self::Max`], but a NaN wins.
    Maximum,
    /// For integers.
    BitAnd,
    /// For integers.
    BitOr,
    /// For integers.
    BitXor,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = &[
        Self::Sum,
        Self::Min,
        Self::Max,
        Self::Avg,
        Self::Product,
        Self::Minimum,
        Self::Maximum,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
    ];

    /// The name used in flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::Product => "product",
            Self::Minimum => "minimum",
            Self::Maximum => "maximum",
            Self::BitAnd => "band",
            Self::BitOr => "bor",
            Self::BitXor => "bxor",
        }
    }
}

/// How many sources each operand of a merge stands for.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub into: u32,
    pub other: u32,
    /// Whether together they are all sources.
    pub are_all: bool,
}

impl Terms {
    /// An average of n terms travels as their sum over the power of two at or above n. That scaling is exact and keeps
    /// the sum in range, and the last merge divides by the rest. Returns the operands' factors, and that divisor.
    fn scales(self) -> [f64; 3] {
        let (total, power) = (self.into + self.other, |terms: u32| f64::from(terms.next_power_of_two()));
        let divisor = if self.are_all { f64::from(total) } else { power(total) };
        [power(self.into), power(self.other), divisor].map(|number| number / power(total))
    }
}

/// A reduction of one element type.
#[derive(Clone, Copy, Debug)]
pub struct Merge {
    pub element: ElementType,
    pub reduction: Reduction,
}

impl Merge {
    pub fn new(element: ElementType, reduction: Reduction) -> Result<Self, RunError> {
        use {ElementType::*, Reduction::*};
        let fix = match (element, reduction) {
            (F16 | Bf16 | F32 | F64, BitAnd | BitOr | BitXor) => "use an integer type",
            (U8 | I8 | I32 | I64, Avg) => "use a float type, or sum",
            _ => return Ok(Self { element, reduction }),
        };
        Err(RunError::Usage(format!("{} cannot reduce {}; {fix}", reduction.name(), element.name())))
    }

    /// On the bytes of whole, aligned elements.
    pub fn apply(self, into: &mut [u8], other: &[u8], terms: Terms) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            #[target_feature(enable = "avx2,f16c")]
            fn wide(merge: Merge, into: &mut [u8], other: &[u8], terms: Terms) {
                merge.loops::<true>(into, other, terms);
            }
            // SAFETY: this processor has the instructions.
            return unsafe { wide(self, into, other, terms) };
        }
        self.loops::<false>(into, other, terms);
    }

    /// Inlined with all that it calls, so that it is vectorized for its caller's instructions. `IS_WIDE` says
    /// that those include F16C.
    #[inline(always)]
    fn loops<const IS_WIDE: bool>(self, into: &mut [u8], other: &[u8], terms: Terms) {
        macro_rules! integers {
            ($T:ty) => {
                match self.reduction {
                    Reduction::Sum => pairs(into, other, <$T>::wrapping_add),
                    Reduction::Product => pairs(into, other, <$T>::wrapping_mul),
                    Reduction::Min | Reduction::Minimum => pairs(into, other, <$T>::min),
                    Reduction::Max | Reduction::Maximum => pairs(into, other, <$T>::max),
                    Reduction::BitAnd => pairs(into, other, |a: $T, b| a & b),
                    Reduction::BitOr => pairs(into, other, |a: $T, b| a | b),
                    Reduction::BitXor => pairs(into, other, |a: $T, b| a ^ b),
                    Reduction::Avg => unreachable!("`new` refuses it"),
                }
            };
        }
        macro_rules! floats {
            ($T:ty, $each:expr, $largest:expr) => {{
                // The bits of a NaN would depend on which operand came first.
                let plain = |result: $T| if result.is_nan() { <$T>::NAN } else { result };
                // Equal numbers can differ in the sign of zero, and -0 counts as less than +0.
                let least = |a: $T, b: $T, a_wins: bool| {
                    plain(if a == b {
                        <$T>::from_bits(a.to_bits() | b.to_bits())
                    } else if a_wins | (a < b) {
                        a
                    } else {
                        b
                    })
                };
                let most = |a: $T, b: $T, a_wins: bool| {
                    plain(if a == b {
                        <$T>::from_bits(a.to_bits() & b.to_bits())
                    } else if a_wins | (a > b) {
                        a
                    } else {
                        b
                    })
                };
                // Rounding alone must not make an average infinite.
                let mean = |a: $T, b: $T, mean: $T| {
                    let larger = |a: $T, b: $T| if a > b { a } else { b };
                    let limit = larger(larger(a.abs(), b.abs()), $largest);
                    plain(larger(-limit, if limit < mean { limit } else { mean }))
                };
                match self.reduction {
                    Reduction::Sum => $each(into, other, |a: $T, b| plain(a + b)),
                    Reduction::Product => $each(into, other, |a: $T, b| plain(a * b)),
                    Reduction::Min => $each(into, other, |a, b| least(a, b, b.is_nan())),
                    Reduction::Max => $each(into, other, |a, b| most(a, b, b.is_nan())),
                    Reduction::Minimum => $each(into, other, |a, b| least(a, b, a.is_nan())),
                    Reduction::Maximum => $each(into, other, |a, b| most(a, b, a.is_nan())),
                    Reduction::Avg => match terms.scales().map(|scale| scale as $T) {
                        [x, y, 1.0] => $each(into, other, |a: $T, b| mean(a, b, a * x + b * y)),
                        [x, y, divisor] => $each(into, other, |a: $T, b| mean(a, b, (a * x + b * y) / divisor)),
                    },
                    Reduction::BitAnd | Reduction::BitOr | Reduction::BitXor => unreachable!("`new` refuses it"),
                }
            }};
        }
        match self.element {
            ElementType::F16 => floats!(f32, pairs_of_f16::<IS_WIDE>, const { f16::MAX.to_f32_const() }),
            ElementType::Bf16 => floats!(f32, pairs_of_bf16, const { bf16::MAX.to_f32_const() }),
            ElementType::F32 => floats!(f32, pairs, f32::MAX),
            ElementType::F64 => floats!(f64, pairs, f64::MAX),
            ElementType::U8 => integers!(u8),
            ElementType::I8 => integers!(i8),
            ElementType::I32 => integers!(i32),
            ElementType::I64 => integers!(i64),
        }
    }
}
