//! The ways to split a count evenly.

/// The divisors of `number`, from 1 up to itself.
pub fn divisors(number: u32) -> impl DoubleEndedIterator<Item = u32> + Clone {
    let small = (1..=number.isqrt()).filter(move |&divisor| number.is_multiple_of(divisor));
    let large = small.clone().rev().filter(move |divisor| divisor * divisor != number);
    small.chain(large.map(move |divisor| number / divisor))
}

/// Every way to write `number` as a product with one divisor of each of `limits`, in rising order.
pub fn factorings(number: u32, limits: &[u32]) -> Vec<Vec<u32>> {
    let Some((first, rest)) = limits.split_first() else { return Vec::from_iter((number == 1).then(Vec::new)) };
    let with =
        |factor| factorings(number / factor, rest).into_iter().map(move |others| [vec![factor], others].concat());
    divisors(number).filter(|&factor| first.is_multiple_of(factor)).flat_map(with).collect()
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
