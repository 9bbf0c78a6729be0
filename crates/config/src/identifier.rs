//! The names of pipelines and sinks, which are saved with their positions.

use offtake_core::text::printable;

use crate::item::Item;
use crate::value_type::Custom;

pub const MAX_NAME_BYTES: usize = 64;
pub(crate) const IDENTIFIER: Custom<String> = Custom::text("name", identifier);

fn identifier(item: &Item<'_>) -> Option<String> {
    let name = item.text()?;
    if name.len() > MAX_NAME_BYTES || printable(&name) != name {
        return item.invalid(
            &format!("printable text of at most {MAX_NAME_BYTES} bytes"),
            "choose a short name, such as `orders`",
        );
    }
    Some(name)
}
