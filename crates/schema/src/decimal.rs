//! Exact numbers of any size, kept as the digits that were written so that no float rounds them on
//! the way.

/// A number as its decimal digits: `digits * 10^exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal<'a> {
    /// The number as it was written.
    pub text: &'a str,
    pub negative: bool,
    /// The significant digits, on either side of where the point was written. Zero has none.
    digits: [&'a [u8]; 2],
    pub exponent: i64,
}

impl<'a> Decimal<'a> {
    /// Reads `[+-]digits[.digits][e[+-]digits]`.
    #[inline(always)]
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut rest = text.as_bytes();
        let negative = take_sign(&mut rest);
        let whole = take_digits(&mut rest);
        let fraction = if take(&mut rest, b".") {
            take_digits(&mut rest)
        } else {
            &[]
        };
        let mut exponent = 0;
        if take(&mut rest, b"eE") {
            let sign = if take_sign(&mut rest) { -1 } else { 1 };
            let digits = Some(take_digits(&mut rest)).filter(|digits| !digits.is_empty())?;
            // Far past what any column holds, and far from overflow.
            exponent = sign
                * digits.iter().fold(0, |sum: i64, digit| {
                    (sum * 10 + i64::from(digit - b'0')).min(1 << 40)
                });
        }
        if !rest.is_empty() || whole.len() + fraction.len() == 0 {
            return None;
        }
        let significant =
            |digits: &'a [u8]| &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..];
        let whole = significant(whole);
        let digits = [
            whole,
            if whole.is_empty() {
                significant(fraction)
            } else {
                fraction
            },
        ];
        Some(Self {
            text,
            negative,
            digits,
            exponent: exponent - fraction.len() as i64,
        })
    }

    /// Each digit from 0 to 9, most significant first.
    #[inline]
    pub fn digits(&self) -> impl Iterator<Item = u8> + use<'a> {
        self.digits[0]
            .iter()
            .chain(self.digits[1])
            .map(|digit| digit - b'0')
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        self.digits[0].is_empty() && self.digits[1].is_empty()
    }

    /// How many digits stand before the point: 2 for 12.5, 0 for 0.5, -1 for 0.05.
    #[inline]
    pub fn magnitude(&self) -> i64 {
        if self.is_zero() {
            0
        } else {
            (self.digits[0].len() + self.digits[1].len()) as i64 + self.exponent
        }
    }

    /// How many digits it has from its first to its last one that is not zero.
    pub fn significant_digits(&self) -> i64 {
        let all = self.digits[0].iter().chain(self.digits[1]);
        all.rev().skip_while(|&&digit| digit == b'0').count() as i64
    }

    /// The least scale that holds it: 1 for 12.50, and -2 for 300.
    pub fn least_scale(&self) -> i64 {
        self.significant_digits() - self.magnitude()
    }

    /// The whole part of `self * 10^shift` without its sign, and the digits that follow it.
    #[inline]
    fn split(&self, shift: i64) -> Option<(i128, impl Iterator<Item = u8> + use<'a>)> {
        let whole_digits = if self.is_zero() {
            0
        } else {
            self.magnitude() + shift
        };
        if whole_digits > 38 {
            return None;
        }
        let mut digits = self.digits();
        let (mut whole, mut zeros) = (0, whole_digits.max(0) as usize);
        for digit in digits.by_ref().take(zeros) {
            (whole, zeros) = (whole * 10 + i128::from(digit), zeros - 1);
        }
        if zeros > 0 {
            whole *= 10_i128.pow(zeros as u32);
        }
        Some((
            whole,
            std::iter::repeat_n(0, usize::from(whole_digits < 0)).chain(digits),
        ))
    }

    /// The number, if it is whole. One too large for an `i128` comes back as that type's limit.
    #[inline]
    pub fn to_integer(&self) -> Option<i128> {
        let Some((whole, mut fraction)) = self.split(0) else {
            return Some(i128::MAX);
        };
        fraction
            .all(|digit| digit == 0)
            .then_some(if self.negative { -whole } else { whole })
    }

    /// `self * 10^shift`, rounded half away from zero.
    #[inline]
    pub fn rounded(&self, shift: i64) -> Option<i128> {
        let (whole, mut fraction) = self.split(shift)?;
        let whole = whole + i128::from(fraction.next() >= Some(5));
        Some(if self.negative { -whole } else { whole })
    }

    /// The number as a float, if the float's shortest form is this very number.
    pub fn to_exact_float(&self) -> Option<f64> {
        let float: f64 = self.text.parse().ok()?;
        let is_short =
            self.digits[0].len() + self.digits[1].len() <= 15 && self.magnitude().abs() < 300;
        (is_short
            || Decimal::parse(&format!("{float:e}")).is_some_and(|back| back.has_digits_of(self)))
        .then_some(float)
    }

    /// Whatever their signs, and however they are written.
    pub fn has_digits_of(&self, other: &Decimal<'_>) -> bool {
        let mut others = other.digits();
        self.magnitude() == other.magnitude()
            && self
                .digits()
                .all(|digit| digit == others.next().unwrap_or(0))
            && others.all(|digit| digit == 0)
    }
}

#[inline]
fn take(rest: &mut &[u8], any_of: &[u8]) -> bool {
    let found = rest.first().is_some_and(|first| any_of.contains(first));
    *rest = &rest[usize::from(found)..];
    found
}

/// Returns whether it was a minus.
#[inline]
fn take_sign(rest: &mut &[u8]) -> bool {
    if take(rest, b"+") {
        false
    } else {
        take(rest, b"-")
    }
}

#[inline]
fn take_digits<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (digits, after) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    *rest = after;
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_found_however_they_are_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let number = random.i64(..) >> random.u32(..64);
            let shift = random.usize(..5);
            let zeros = "0".repeat(shift);
            for text in [
                format!("{number}.{zeros}"),
                format!("{number}{zeros}e-{shift}"),
                format!("{number}E+0"),
            ] {
                assert_eq!(
                    Decimal::parse(&text).unwrap().to_integer(),
                    Some(number.into()),
                    "{text}"
                );
            }
            assert_eq!(
                Decimal::parse(&format!("{number}.{zeros}1"))
                    .unwrap()
                    .to_integer(),
                None
            );
        }
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for text in [
            "", ".", "-", "1e", "1e+", "1.2.3", "0x10", " 1", "1 ", "--1", "+-1", "NaN", "１",
        ] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
        assert_eq!(
            Decimal::parse("1e99999999999999999999999")
                .unwrap()
                .to_integer(),
            Some(i128::MAX)
        );
        assert_eq!(
            Decimal::parse("0e99999999999999999999999")
                .unwrap()
                .to_integer(),
            Some(0)
        );
    }

    #[test]
    fn rounding_looks_at_the_right_digit() {
        let rounded = |text, shift| Decimal::parse(text).unwrap().rounded(shift);
        assert_eq!(
            [
                rounded("0.5", 0),
                rounded("0.05", 0),
                rounded("-1.2345", 3),
                rounded("12", -1)
            ],
            [1, 0, -1235, 1].map(Some)
        );
    }

    #[test]
    fn only_numbers_that_come_back_are_floats() {
        let float = |text| Decimal::parse(text).unwrap().to_exact_float();
        assert_eq!(
            [float("0.1"), float("-1.10"), float("0.30000000000000004")],
            [0.1, -1.1, 0.30000000000000004].map(Some)
        );
        for text in [
            "0.1000000000000000055511151231257827",
            "512000000000000000000017",
            "1e400",
            "1e-400",
            "9007199254740993",
        ] {
            assert_eq!(float(text), None, "{text}");
        }
    }
}
