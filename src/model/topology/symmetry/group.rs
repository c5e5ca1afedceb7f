//! How translations add up.
//!
//! Their numbers are read as digits, one per axis, and add like the digits of a number, except that an axis that wraps
//! carries its twist (usually nothing) instead of one.

/// A translation, named by the block to which it takes block 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shift(pub u32);

/// No number of NPUs within the limit has more prime factors.
const MAX_AXES: usize = 20;

#[derive(Clone, Debug)]
pub struct Axis {
    pub size: u32,
    /// The digits on the later axes that a wrap adds.
    pub twist: Vec<u32>,
}

/// The axes, innermost first.
#[derive(Clone, Debug)]
pub struct Group(pub Vec<Axis>);

impl Group {
    pub fn add(&self, a: Shift, b: Shift) -> Shift {
        let mut rest = b.0;
        self.fold(a, |size, _| next_digit(&mut rest, size)).0
    }

    pub fn negate(&self, a: Shift) -> Shift {
        self.fold(a, |size, digit| (size - digit % size) % size).1
    }

    /// Adds to each digit of `a` what `pick` says, given the axis's size and the digit with its carries.
    /// Returns the sum, and the shift whose digits were picked.
    fn fold(&self, a: Shift, mut pick: impl FnMut(u32, u32) -> u32) -> (Shift, Shift) {
        let (mut carries, mut rest, mut stride, mut sum, mut picked) = ([0; MAX_AXES + 1], a.0, 1, 0, 0);
        for (index, axis) in self.0.iter().enumerate() {
            let own = rest % axis.size + carries[index];
            let other = pick(axis.size, own);
            let wraps = (own + other) / axis.size;
            carries[index + 1..].iter_mut().zip(&axis.twist).for_each(|(carry, twist)| *carry += wraps * twist);
            (sum, picked) = (sum + (own + other) % axis.size * stride, picked + other * stride);
            (rest, stride) = (rest / axis.size, stride * axis.size);
        }
        (Shift(sum), Shift(picked))
    }
}

pub fn next_digit(rest: &mut u32, size: u32) -> u32 {
    let digit = *rest % size;
    *rest /= size;
    digit
}
