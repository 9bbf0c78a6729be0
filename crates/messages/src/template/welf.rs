//! The output of `$(format-welf)`: the WebTrends log format, a line of `name=value`.

use super::selection::PairValues;
use crate::value::push_escaped;

/// In ascending order but for `id`, which WELF has first.
pub fn push_pairs(mut values: PairValues, out: &mut Vec<u8>) {
    let id = values.remove_entry("id");
    for (index, (name, value)) in id.into_iter().chain(values).enumerate() {
        if index > 0 {
            out.push(b' ');
        }
        out.extend_from_slice(name.as_bytes());
        out.push(b'=');
        let quote = value.bytes.contains(&b' ').then_some(b'"');
        push_escaped(&value.bytes, quote, out);
    }
}
