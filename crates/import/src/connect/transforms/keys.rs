//! The transforms that change a record's key. That matters only where it gives a primary key.

use super::Transform;
use super::values::Replacement;
use crate::connect::chain::{Key, KeyPart};
use crate::span::Spanned;

/// `name` is the transform's.
pub fn from_value(transform: &mut Transform<'_, '_>, name: &str) -> Option<()> {
    transform
        .keys
        .require("fields", "name the fields of the key")?;
    let position = transform.chain.steps.len();
    let part = |field: String| (field.clone(), KeyPart::Field(field, position));
    let fields = transform
        .keys
        .list("fields")
        .into_iter()
        .map(part)
        .collect();
    transform.set_key(Some(Key::Fields(fields)), name);
    Some(())
}

pub fn change(transform: &mut Transform<'_, '_>, kind: &str, name: &str) -> Option<()> {
    let keys = &transform.keys;
    let field = || Some(keys.require("field", "name the field")?.value);
    let own_field = |field: &str| KeyPart::of_own_key(field, &[]);
    let is_nested = keys
        .text_or("field.syntax.version", "V1")
        .eq_ignore_ascii_case("V2")
        && keys.text_or("field", "").contains(['.', '`']);
    let changed = match (kind, transform.chain.key.clone()) {
        (_, unknown @ Key::Unknown(_)) => Some(unknown),
        _ if is_nested => None,
        ("ExtractField", Key::Unchanged) => Some(Key::Single(own_field(&field()?))),
        ("ExtractField", Key::Renamed(renames, _)) => {
            Some(Key::Single(KeyPart::of_own_key(&field()?, &renames)))
        }
        ("ExtractField", Key::Fields(fields)) => {
            let wanted = field()?;
            let found = fields.into_iter().find(|(name, _)| *name == wanted);
            found.map(|(_, part)| Key::Single(part))
        }
        ("HoistField", Key::Unchanged) => Some(Key::Fields(vec![(
            field()?,
            KeyPart::Variable("$key".into()),
        )])),
        ("HoistField", Key::Single(part)) => Some(Key::Fields(vec![(field()?, part)])),
        ("ReplaceField", Key::Fields(fields)) => Some(Replacement::read(keys)?.of_key(fields)),
        ("ReplaceField", Key::Unchanged) => {
            let replacement = Replacement::read(keys)?;
            // Only `include` says which fields the key has.
            let fields: Vec<_> = replacement
                .included
                .iter()
                .map(|it| (it.clone(), own_field(it)))
                .collect();
            Some(match fields.is_empty() {
                true => Key::Renamed(
                    replacement.renames,
                    Spanned::new(name.to_owned(), transform.span()),
                ),
                false => replacement.of_key(fields),
            })
        }
        _ => None,
    };
    keys.pass_over();
    transform.set_key(changed, name);
    Some(())
}

impl Replacement {
    fn of_key(&self, fields: Vec<(String, KeyPart)>) -> Key {
        let is_kept = |name: &String| {
            !self.excluded.contains(name)
                && (self.included.is_empty() || self.included.contains(name))
        };
        let renamed = |(name, part): (String, KeyPart)| {
            let rename = self.renames.iter().find(|(old, _)| *old == name);
            (rename.map_or(name, |(_, new)| new.clone()), part)
        };
        Key::Fields(
            fields
                .into_iter()
                .filter(|(name, _)| is_kept(name))
                .map(renamed)
                .collect(),
        )
    }
}
