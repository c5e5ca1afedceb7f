//! The types that buffers hold.

use bytemuck::Pod;
use half::{bf16, f16};
use std::fmt;

/// What a buffer may hold: [`f16`](struct@f16), [`bf16`], `f32`, `f64`, `u8`, `i8`, `i32` or `i64`.
///
/// Booleans travel as `u8`, and have the bitwise reductions.
pub trait Element: Number {}

/// Public in a private module, so that no other crate implements [`Element`].
pub trait Number: Pod + PartialEq + fmt::Display + Send + Sync {
    const TYPE: ElementType;
    /// The spacing of the numbers at 1 and at 0. Both are zero where sums are exact.
    const EPSILON: f64 = 0.0;
    const TINY: f64 = 0.0;
    /// Any integer, or a float from -1 to 1.
    fn from_noise(noise: u64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! integer {
    ($number:ty, $name:ident) => {
        impl Element for $number {}

        impl Number for $number {
            const TYPE: ElementType = ElementType::$name;
            #[inline]
            fn from_noise(noise: u64) -> Self {
                (noise >> (u64::BITS - Self::BITS)) as Self
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    };
}

macro_rules! float {
    ($number:ty, $name:ident, $from_noise:expr) => {
        impl Element for $number {}

        impl Number for $number {
            const TYPE: ElementType = ElementType::$name;
            const EPSILON: f64 = 1.0 / (1u64 << (Self::MANTISSA_DIGITS - 1)) as f64;
            const TINY: f64 = <Self as Number>::EPSILON * f64::from_bits(((1022 + Self::MIN_EXP) as u64) << 52);
            #[inline]
            fn from_noise(noise: u64) -> Self {
                $from_noise(noise)
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    };
}

float!(f16, F16, |noise| f16::from_f32(f32::from_noise(noise)));
float!(bf16, Bf16, |noise| bf16::from_f32(f32::from_noise(noise)));
float!(f32, F32, |noise| i32::from_noise(noise) as f32 / i32::MAX as f32);
float!(f64, F64, |noise| noise as i64 as f64 / i64::MAX as f64);
integer!(u8, U8);
integer!(i8, I8);
integer!(i32, I32);
integer!(i64, I64);

/// An [`Element`] that is chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    F16,
    Bf16,
    F32,
    F64,
    U8,
    I8,
    I32,
    I64,
}

impl ElementType {
    pub const ALL: &[Self] = &[Self::F16, Self::Bf16, Self::F32, Self::F64, Self::U8, Self::I8, Self::I32, Self::I64];

    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U8 => "u8",
            Self::I8 => "i8",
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
        with_element!($element, $T => $body; F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64, U8 u8, I8 i8, I32 i32, I64 i64)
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
