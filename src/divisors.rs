//! The ways to split a count evenly.

/// The divisors of `number`, from 1 up to itself.
pub fn divisors(number: u32) -> impl DoubleEndedIterator<Item = u32> + Clone {
    let small = (1..=number.isqrt()).filter(move |&divisor| number.is_multiple_of(divisor));
    let large = small.clone().rev().filter(move |divisor| divisor * divisor != number);
    small.chain(large.map(move |divisor| number / divisor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_divisor_comes_once_and_in_order() {
        for number in 0..200u32 {
            assert!(divisors(number).eq((1..=number).filter(|&divisor| number.is_multiple_of(divisor))), "{number}");
        }
    }
}
