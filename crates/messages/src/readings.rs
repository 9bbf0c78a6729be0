//! What a template's output depends on. An importer asks, to tell only those users of a change whom it concerns.

use crate::clock::Field;
use crate::macros::Macro;
use crate::template::Template;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Priority,
    SentTime,
    Host,
    Tags,
    /// `$1` and its kin, as pairs.
    Groups,
    /// A value in JSON that the flag `exact-types` changes.
    ExactType,
    /// A macro of the connection or another rare one, which a pattern of names has taken.
    RareMacro,
}

/// Empty for a template that is faulty.
pub fn readings(template: &str) -> Vec<Reading> {
    let mut readings = Vec::new();
    Template::parse(template, 0).iter().for_each(|template| template.note_readings(&mut readings));
    readings
}

impl Reading {
    pub(crate) fn of(found: &Macro) -> Option<Self> {
        use Macro::*;
        match found {
            Priority | HexPriority | Facility | FacilityNumber | Level | LevelNumber | BsdTag => Some(Self::Priority),
            Sent(_) => Some(Self::SentTime),
            Host | FullHost => Some(Self::Host),
            Tags => Some(Self::Tags),
            _ => None,
        }
    }

    /// Of a macro that `$(format-json)` has chosen by its name.
    pub(crate) fn of_chosen(name: &str, found: &Macro) -> impl Iterator<Item = Self> {
        use Macro::*;
        let is_rare =
            matches!(found, Zero | RawSize | BsdTag | Sent(Field::WeekOfMonth) | Received(Field::WeekOfMonth))
                || matches!(name, "DESTIP" | "PEERIP");
        Self::of(found).into_iter().chain(is_rare.then_some(Self::RareMacro))
    }
}
