//! Tells the groups of lines apart without listing their ranks.

use super::Step;
use smallvec::SmallVec;

/// A digit of a rank's number in its group: so many values, so many positions apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Digit {
    size: u32,
    stride: u32,
    /// Whether the stride counts the fold's positions.
    is_folded: bool,
}

type Digits = SmallVec<[Digit; 4]>;

/// Lines with equal keys have the same groups in the same rank order, in any steps of as many ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupKey {
    digits: Digits,
    /// Where the fold's positions lie, if they are not evenly spaced.
    over: Digits,
}

impl GroupKey {
    pub fn is_one_rank(&self) -> bool {
        self.digits.is_empty()
    }
}

impl Step {
    pub fn group_key(&self, axes: &[usize]) -> GroupKey {
        let own =
            |axis: usize| Digit { size: self.axes[axis].size, stride: self.offset(&[axis], 1)[0], is_folded: false };
        let Some(fold) = self.fold.as_ref().filter(|_| axes.iter().any(|&axis| axis >= self.axes.len())) else {
            return GroupKey { digits: merged(axes.iter().map(|&axis| own(axis))), over: Digits::new() };
        };
        let over = merged(fold.over.iter().map(|&axis| own(axis)));
        let spacing = over.first().filter(|_| over.len() == 1).map(|digit| digit.stride);
        let digit = |&axis: &usize| match axis.checked_sub(self.axes.len()) {
            None => own(axis),
            Some(at) => {
                let stride = self.offset(&[axis], 1)[1] * spacing.unwrap_or(1);
                Digit { size: fold.axes[at].size, stride, is_folded: spacing.is_none() }
            }
        };
        GroupKey { digits: merged(axes.iter().map(digit)), over: if spacing.is_some() { Digits::new() } else { over } }
    }
}

/// Without digits of one value, and with those that count on from each other as one.
fn merged(digits: impl Iterator<Item = Digit>) -> Digits {
    let mut all = Digits::new();
    for digit in digits.filter(|digit| digit.size > 1) {
        match all.last_mut() {
            Some(last) if (last.stride * last.size, last.is_folded) == (digit.stride, digit.is_folded) => {
                last.size *= digit.size
            }
            _ => all.push(digit),
        }
    }
    all
}
