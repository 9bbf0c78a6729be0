//! Decimals that come as an unscaled number in two's complement, most significant byte first.

use crate::document::{Document, Item};

/// About 9,800 digits.
const MAX_DECIMAL_BYTES: usize = 4096;
const MAX_SCALE: u64 = 16_383;

/// Pushes `unscaled / 10^scale`.
#[inline]
pub fn push_decimal(out: &mut Document, unscaled: &[u8], scale: i64) -> Result<(), &'static str> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE {
        return Err("a decimal may have 4096 bytes and a scale of 16383 at most");
    }
    out.push_with(Item::Number, |text| push_digits(text, unscaled, scale));
    Ok(())
}

fn push_digits(out: &mut String, unscaled: &[u8], scale: i64) {
    let is_negative = unscaled.first().is_some_and(|first| first & 0x80 != 0);
    let (mut buffer, long);
    let digits = if unscaled.len() <= 16 {
        let number = unscaled
            .iter()
            .fold(-i128::from(is_negative), |number, &byte| {
                number << 8 | i128::from(byte)
            });
        buffer = itoa::Buffer::new();
        buffer.format(number.unsigned_abs())
    } else {
        long = long_magnitude(unscaled, is_negative);
        &long
    };
    if is_negative {
        out.push('-');
    }
    let zeros = |count| std::iter::repeat_n('0', count);
    match usize::try_from(scale) {
        Ok(scale @ 1..) => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            out.push_str(if whole.is_empty() { "0" } else { whole });
            out.push('.');
            out.extend(zeros(scale - fraction.len()));
            out.push_str(fraction);
        }
        _ => {
            out.push_str(digits);
            out.extend(zeros(if digits == "0" {
                0
            } else {
                scale.unsigned_abs() as usize
            }));
        }
    }
}

fn long_magnitude(unscaled: &[u8], is_negative: bool) -> String {
    const BASE: u64 = 1_000_000_000_000_000;
    // Least significant first.
    let mut limbs = vec![0];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for limb in &mut limbs {
            let sum = *limb * factor + carry;
            *limb = sum % BASE;
            carry = sum / BASE;
        }
        if carry > 0 {
            limbs.push(carry);
        }
    };
    for &byte in unscaled {
        multiply_and_add(256, if is_negative { !byte } else { byte }.into());
    }
    multiply_and_add(1, is_negative.into());
    let mut digits = limbs.pop().unwrap_or(0).to_string();
    digits.extend(limbs.iter().rev().map(|limb| format!("{limb:015}")));
    digits
}
