//! Bruco reads its file by YAML 1.1 and writes each value out again, so a handler gets some in
//! another spelling.

use std::sync::LazyLock;

use regex::Regex;

/// What a handler gets for a value that is written without quotes.
pub fn respelt(plain: &str) -> String {
    let word = match plain {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "True" | "TRUE" => "true",
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "False" | "FALSE" => "false",
        ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => ".inf",
        "-.Inf" | "-.INF" => "-.inf",
        ".NaN" | ".NAN" => ".nan",
        _ if plain.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let number = plain.replace('_', "");
            return integer(&number)
                .or_else(|| float(&number))
                .unwrap_or_else(|| plain.to_owned());
        }
        _ => plain,
    };
    word.to_owned()
}

fn integer(text: &str) -> Option<String> {
    let unsigned = text
        .strip_prefix(['+', '-'])
        .unwrap_or(text)
        .to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, radix) = prefixes
        .iter()
        .find_map(|&(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    if digits.starts_with('+') {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') { -size } else { size };
    (number >= i64::MIN.into()).then(|| number.to_string())
}

/// Go writes the fewest digits that tell the number, with an exponent below 1e-4 and from 1e6 on.
fn float(text: &str) -> Option<String> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$")
            .expect("the pattern is fixed")
    });
    if !FORM.is_match(text) {
        return None;
    }
    let number: f64 = text.parse().ok()?;
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    Some(if (-4..6).contains(&exponent) {
        number.to_string()
    } else {
        format!("{digits}e{exponent:+03}")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_value_is_spelt_as_go_does() {
        let changed = "010=8 08=8 0x1F=31 0b11=3 0o17=15 +5=5 1_000=1000 -010=-8 yes=true N=false \
                       Off=false TRUE=true 1.50=1.5 1.0=1 .5=0.5 1e3=1000 1000000.5=1.0000005e+06 \
                       0.00001=1e-05 .INF=.inf 99999999999999999999=1e+20";
        for (written, got) in changed.split(' ').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(super::respelt(written), got, "{written}");
        }
        for kept in [
            "0",
            "8",
            "-3",
            "1.5",
            "true",
            "yEs",
            "1.2.3",
            "12:30",
            "2021-07-12",
            "0x",
            "-",
            "_1",
            "1e999",
            "inf",
        ] {
            assert_eq!(super::respelt(kept), kept);
        }
    }
}
