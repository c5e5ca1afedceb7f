//! The types that buffers hold, and how they are reduced.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::fmt;

/// How the values of several sources are merged.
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
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = &[Self::Sum, Self::Min, Self::Max];

    /// The name used in flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    pub(super) fn apply<T: Element>(self, into: &mut [T], other: &[T]) {
        let pairs = into.iter_mut().zip(other);
        match self {
            Self::Sum => pairs.for_each(|(a, &b)| *a = T::sum(b, *a)),
            Self::Min => pairs.for_each(|(a, &b)| *a = T::least(b, *a)),
            Self::Max => pairs.for_each(|(a, &b)| *a = T::most(b, *a)),
        }
    }

    /// [`Self::apply`] on the bytes of whole, aligned elements.
    pub(super) fn apply_to_bytes<T: Element>(self, into: &mut [u8], other: &[u8]) {
        self.apply::<T>(cast_slice_mut(into), cast_slice(other));
    }
}

/// What a buffer may hold: `f32`, `f64`, `i32` or `i64`.
pub trait Element: Number {}

/// Public in a private module, so that no other crate implements [`Element`].
pub trait Number: Pod + PartialEq + fmt::Display + Send + Sync {
    const TYPE: ElementType;
    /// Zero where sums are exact.
    const EPSILON: f64;
    fn sum(a: Self, b: Self) -> Self;
    fn least(a: Self, b: Self) -> Self;
    fn most(a: Self, b: Self) -> Self;
    /// Any integer, or a float from -1 to 1.
    fn from_noise(noise: u64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! element {
    ($number:ty, $name:ident, $epsilon:expr, $sum:expr, $from_noise:expr) => {
        impl Element for $number {}

        impl Number for $number {
            const TYPE: ElementType = ElementType::$name;
            const EPSILON: f64 = $epsilon;
            #[inline]
            fn sum(a: Self, b: Self) -> Self {
                $sum(a, b)
            }
            #[inline]
            fn least(a: Self, b: Self) -> Self {
                // Partners put the two in opposite orders, and `min` may take either of two zeros.
                if a == 0 as Self && b == a { -(-a - b) } else { a.min(b) }
            }
            #[inline]
            fn most(a: Self, b: Self) -> Self {
                if a == 0 as Self && b == a { a + b } else { a.max(b) }
            }
            #[inline]
            fn from_noise(noise: u64) -> Self {
                $from_noise(noise)
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    };
}

element!(f32, F32, f32::EPSILON as f64, |a, b| a + b, |noise| (noise >> 32) as i32 as f32 / i32::MAX as f32);
element!(f64, F64, f64::EPSILON, |a, b| a + b, |noise| noise as i64 as f64 / i64::MAX as f64);
element!(i32, I32, 0.0, i32::wrapping_add, |noise| (noise >> 32) as i32);
element!(i64, I64, 0.0, i64::wrapping_add, |noise| noise as i64);

/// An [`Element`] that is chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    F32,
    F64,
    I32,
    I64,
}

impl ElementType {
    pub const ALL: &[Self] = &[Self::F32, Self::F64, Self::I32, Self::I64];

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
        }
    }

    pub fn bytes(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }
}

/// Evaluates an expression with `T` as the type that an [`ElementType`] names.
macro_rules! with_element {
    ($element:expr, $T:ident => $body:expr) => {
        with_element!($element, $T => $body; F32 f32, F64 f64, I32 i32, I64 i64)
    };
    ($element:expr, $T:ident => $body:expr; $($name:ident $number:ty),*) => {
        match $element {
            $(ElementType::$name => {
                type $T = $number;
                $body
            })*
        }
    };
}
pub(super) use with_element;

#[cfg(test)]
mod tests {
    use super::Number;

    #[test]
    fn two_zeros_give_the_same_bits_in_either_order() {
        for (a, b) in [(0.0, -0.0), (-0.0, 0.0)] {
            assert_eq!([f32::least(a, b), f32::most(a, b)].map(f32::to_bits), [-0.0, 0.0].map(f32::to_bits));
        }
    }
}
