//! Pieces of the JSON that all decoders write.

use crate::json::push_json_string;

/// `"name":`, ready to be copied.
pub fn json_label(name: &str) -> String {
    let mut label = String::new();
    push_json_string(&mut label, name);
    label + ":"
}

/// Ends a list whose items were each written with a comma after them.
#[inline]
pub fn close(out: &mut String, bracket: char) {
    if out.ends_with(',') {
        out.pop();
    }
    out.push(bracket);
}
