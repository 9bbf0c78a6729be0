//! Finds what a template's output depends on, so that the importer warns of a difference from
//! syslog-ng only where it would show.

use super::selection::{PairTyping, SelectedMacro};
use super::tree::{MessageTemplate, TemplatePart, ValuePairs};
use crate::clock::TimeField;
use crate::macros::Macro;

/// Something that a template's output depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateDependency {
    Priority,
    SentTime,
    Host,
    Tags,
    /// `$1`, `$2` and so on, as pairs.
    Groups,
    /// A value in JSON that the flag `exact-types` changes.
    ExactType,
    /// A macro of the connection or another rare one, which a pattern of names has taken.
    RareMacro,
}

/// Empty for a template that is invalid.
pub fn template_dependencies(template: &str) -> Vec<TemplateDependency> {
    let mut found = Vec::new();
    if let Ok(template) = MessageTemplate::parse(template) {
        visit_template(&template, &mut found);
    }
    found
}

fn visit_template(template: &MessageTemplate, found: &mut Vec<TemplateDependency>) {
    for part in &template.parts {
        match part {
            TemplatePart::Text(_) => {}
            TemplatePart::Macro { name, .. } => visit_macro(name, found),
            TemplatePart::Words {
                words: arguments, ..
            }
            | TemplatePart::Call { arguments, .. } => {
                for argument in arguments {
                    visit_template(argument, found);
                }
            }
            TemplatePart::Json { pairs, .. } => {
                visit_pairs(pairs, found);
                if pairs_have_exact_type(pairs) {
                    found.push(TemplateDependency::ExactType);
                }
            }
            TemplatePart::Welf(pairs) => visit_pairs(pairs, found),
            TemplatePart::If(conditional) => {
                visit_template(&conditional.then, found);
                visit_template(&conditional.otherwise, found);
                visit_template(&conditional.condition.left.template, found);
                visit_template(&conditional.condition.right.template, found);
            }
        }
    }
}

fn visit_macro(name: &Macro, found: &mut Vec<TemplateDependency>) {
    use Macro::*;
    found.push(match name {
        Priority | HexPriority | Facility | FacilityNumber | Level | LevelNumber | BsdTag => {
            TemplateDependency::Priority
        }
        Sent(_) => TemplateDependency::SentTime,
        Host | FullHost => TemplateDependency::Host,
        Tags => TemplateDependency::Tags,
        _ => return,
    });
}

fn visit_pairs(pairs: &ValuePairs, found: &mut Vec<TemplateDependency>) {
    let selection = &pairs.selection;
    for selected in &selection.macros {
        visit_macro(&selected.source, found);
        if is_rare(selected) {
            found.push(TemplateDependency::RareMacro);
        }
    }
    for pair in &pairs.explicit {
        visit_template(&pair.value.template, found);
    }
    if selection.scopes.has_plain_names || selection.selects_stored("1") {
        found.push(TemplateDependency::Groups);
    }
}

fn is_rare(selected: &SelectedMacro) -> bool {
    use Macro::*;
    matches!(
        selected.source,
        Zero | RawSize | BsdTag | Sent(TimeField::WeekOfMonth) | Received(TimeField::WeekOfMonth)
    ) || matches!(selected.name.as_str(), "DESTIP" | "PEERIP")
}

/// Whether the flag `exact-types` can change the JSON.
fn pairs_have_exact_type(pairs: &ValuePairs) -> bool {
    let selection = &pairs.selection;
    if selection.typing == PairTyping::AllText {
        return false;
    }
    let mut uncast = pairs
        .explicit
        .iter()
        .filter(|pair| pair.value.cast.is_none());
    uncast.any(|pair| has_exact_type(&pair.value.template, selection.omits_empty))
        || selection
            .macros
            .iter()
            .any(|selected| selected.source.is_unix_time())
}

/// Whether the flag `exact-types` can change the template's type.
fn has_exact_type(template: &MessageTemplate, omits_empty: bool) -> bool {
    use Macro::*;
    match &template.parts[..] {
        [TemplatePart::Json { .. }] => true,
        // A missing value becomes a null, unless it is left out for being empty.
        [
            TemplatePart::Macro {
                name: Program | Pid | Id | LegacyHeader | Header | Raw | Parameter(_) | Other(_),
                default: None,
            },
        ] => !omits_empty,
        [TemplatePart::Macro { name, .. }] => name.is_unix_time(),
        _ => false,
    }
}
