//! A target's columns and the `columns` rules, compiled to the places in a record that are wanted.

mod explosion;

use std::collections::HashSet;

use foldhash::HashMap;
use offtake_core::spelling::same_ignoring_case;
use offtake_core::text::excerpt;
use offtake_core::{
    ColumnRule, ColumnSource, Decoding, Format, OnUnknownField, Reading, RowSettings, Step,
    Variable,
};
use offtake_schema::Type;
use parking_lot::Mutex;

pub(crate) use self::explosion::Explosion;
pub use self::explosion::ParentKey;
use crate::debezium::{FLATTENED_MARKS, flattened_path};
use crate::names::Rank;
use crate::scan::Label;
use crate::{Decoder, Naming};

/// How many fields without a column are warned of by name.
const MAX_WARNED_FIELDS: usize = 100;

/// The columns that records are read for.
pub struct ColumnSet<'a> {
    /// As a message names it, such as `table orders`.
    pub description: String,
    pub columns: Vec<&'a str>,
    pub naming: Naming,
}

/// A place in the value that a column wants, or that leads to one. Node 0 is the whole value.
#[derive(Default)]
pub(crate) struct Node {
    pub name: Box<str>,
    pub label: Label,
    pub fields: HashMap<Box<str>, usize>,
    pub elements: Vec<(usize, usize)>,
}

impl Node {
    #[inline]
    pub fn has_children(&self) -> bool {
        !self.fields.is_empty() || !self.elements.is_empty()
    }

    pub fn children(&self) -> impl Iterator<Item = usize> {
        self.fields
            .values()
            .copied()
            .chain(self.elements.iter().map(|&(_, child)| child))
    }
}

pub(crate) enum ColumnInput {
    Node(usize),
    /// A node whose text is itself JSON.
    Embedded(usize),
    /// A node of CSV whose column is not for text, so that spaces around it mean nothing.
    Trimmed(usize),
    /// A node whose column is an integer, and takes a time as its count.
    Counted(usize),
    /// A node that counts only where the record's key has nothing for its column.
    AfterKey(usize),
    /// The text of its [`ColumnSource::Constant`].
    Constant(String),
    /// A node of the paths into the record that is exploded.
    Record(usize),
    Index,
    /// A node of the paths into the change event.
    Event(usize),
    DeletionTime,
    Variable(Variable),
    Header(String),
    KeyField,
    /// Nothing fills the column.
    Nothing,
}

pub(crate) struct MappedColumn {
    pub input: ColumnInput,
    pub reading: Reading,
    pub source: ColumnSource,
}

/// What a field that is no node's exact name stands for.
#[derive(Clone, Copy)]
pub(crate) enum Alias {
    Of(usize, Rank),
    Ambiguous(usize, usize),
    /// A column that `evolve` will add.
    New,
    /// It is never stored, and nothing is said of it.
    Excluded,
    Unknown,
}

/// Says which part of a record fills each column of one target. Workers share it.
pub struct Mapping {
    pub(crate) format: Format,
    pub(crate) settings: RowSettings,
    pub(crate) nodes: Vec<Node>,
    pub(crate) columns: Vec<MappedColumn>,
    /// The nodes of the columns that are filled by name.
    pub(crate) named: Vec<usize>,
    /// Whether a field without a column is lost. It is not if a column takes the whole value.
    pub(crate) drops_fields: bool,
    /// Whether a column takes all the fields, as JSON.
    pub(crate) takes_whole: bool,
    /// The places that are wanted in the whole change event.
    pub(crate) event_paths: Option<Box<Mapping>>,
    pub(crate) explosion: Option<Box<Explosion>>,
    /// Set if an exploded record replaces its earlier rows.
    pub(crate) parent_key: Option<ParentKey>,
    pub(crate) reads_keys_of_deletes: bool,
    /// Fields that are used though they need no column.
    used_fields: Vec<String>,
    pub(crate) gives_advice: bool,
    pub(crate) description: String,
    pub(crate) naming: Naming,
    /// For a format that is not JSON already.
    pub(crate) decoder: Option<Decoder>,
    pub(crate) key_decoder: Option<(Format, Decoder)>,
    /// Without that, for the keys that name a schema of the value's registry.
    pub(crate) framed_key_decoder: Option<Decoder>,
    /// The columns, with their names, that the record's key fills where its value does not.
    pub(crate) key_columns: Vec<(usize, String)>,
    /// Whether the key is read even where the value has all of those.
    pub(crate) prefers_key: bool,
    /// The columns that take a time as its count.
    pub(crate) counted_columns: Vec<usize>,
    /// False where the columns ask for Kafka Connect's envelope itself.
    pub(crate) opens_envelopes: bool,
    /// In a file, a line of spaces is no record.
    pub(crate) drops_blank_lines: bool,
    /// While the target may gain columns, the names that it has.
    taken_names: Option<Vec<String>>,
    warned: Mutex<HashSet<Box<str>>>,
}

impl Mapping {
    /// The error names a rule whose column the target lacks.
    pub fn new(settings: &RowSettings, target: ColumnSet<'_>) -> Result<Self, String> {
        let mut rules = vec![None; target.columns.len()];
        for rule in &settings.columns {
            let ranked = target
                .columns
                .iter()
                .enumerate()
                .filter_map(|(index, column)| {
                    Some((target.naming.rank(&rule.column, column)?, index))
                });
            let Some((_, index)) = ranked.max() else {
                return Err(format!(
                    "`columns` names `{}`, but {} has no such column that can be written. It has: \
                     {}",
                    excerpt(rule.column.as_bytes()),
                    target.description,
                    offtake_core::text::printable(&target.columns.join(", "))
                ));
            };
            if let Some(earlier) = rules[index].replace(rule) {
                return Err(format!(
                    "`columns` names one column of {} twice, as {:?} and {:?}",
                    target.description, earlier.column, rule.column
                ));
            }
        }
        Ok(Self::compile(settings, target, &rules))
    }

    /// A target whose columns are those of the rules, in their order.
    pub fn of_rules(settings: &RowSettings, description: &str) -> Self {
        let columns = settings
            .columns
            .iter()
            .map(|rule| rule.column.as_str())
            .collect();
        let target = ColumnSet {
            description: description.to_owned(),
            columns,
            naming: Naming::EXACT,
        };
        Self::compile(
            settings,
            target,
            &settings.columns.iter().map(Some).collect::<Vec<_>>(),
        )
    }

    fn compile(
        settings: &RowSettings,
        target: ColumnSet<'_>,
        rules: &[Option<&ColumnRule>],
    ) -> Self {
        let needs_fields = settings.explode.is_some()
            || rules
                .iter()
                .any(|rule| rule.is_none_or(|rule| matches!(rule.source, ColumnSource::Path(_))));
        let mut mapping = Self {
            format: settings.format.unwrap_or(if needs_fields {
                Format::Json
            } else {
                Format::Raw
            }),
            settings: settings.clone(),
            nodes: vec![Node::default()],
            columns: Vec::new(),
            named: Vec::new(),
            drops_fields: true,
            takes_whole: false,
            event_paths: None,
            explosion: settings.explode.as_deref().map(Explosion::new),
            parent_key: None,
            reads_keys_of_deletes: false,
            used_fields: Vec::new(),
            gives_advice: false,
            description: target.description,
            naming: target.naming,
            decoder: None,
            key_decoder: settings
                .decoding
                .key
                .as_ref()
                .map(|(format, options)| (*format, Decoder::new(*format, options))),
            framed_key_decoder: settings
                .decoding
                .framed_key
                .as_ref()
                .map(|(format, options)| Decoder::new(*format, options)),
            key_columns: Vec::new(),
            prefers_key: false,
            counted_columns: Vec::new(),
            opens_envelopes: true,
            drops_blank_lines: settings.decoding.value.csv.is_from_file,
            taken_names: None,
            warned: Mutex::default(),
        };
        let mut options = settings.decoding.value.clone();
        let is_in_table_order = options.csv.fields.is_empty();
        for (name, rule) in target.columns.into_iter().zip(rules) {
            let by_name = ColumnSource::Path(vec![Step::Field(name.to_owned())]);
            let source = rule.map_or(&by_name, |rule| &rule.source).clone();
            if is_in_table_order && source == by_name {
                options.csv.fields.push(name.to_owned());
            }
            if let ColumnSource::Record(steps) = &source {
                mapping.use_elsewhere(steps);
            }
            mapping.add_column(name, source, rule.map(|rule| rule.reading.clone()));
        }
        mapping.decoder = mapping
            .format
            .is_decoded()
            .then(|| Decoder::new(mapping.format, &options));
        let top = &mapping.nodes[0].fields;
        let wants_envelope = top.get("payload").is_some_and(|&payload| {
            top.contains_key("schema") || mapping.nodes[payload].children().next().is_some()
        });
        mapping.opens_envelopes =
            settings.decoding.debezium.is_some() || (mapping.drops_fields && !wants_envelope);
        mapping
    }

    /// For finding places by their exact names, in a value that may hold anything else.
    pub(crate) fn of_paths() -> Self {
        let settings = RowSettings::lenient(Some(Format::Json), Decoding::default());
        Self {
            drops_fields: false,
            ..Self::of_rules(&settings, "")
        }
    }

    /// Returns the node at the end of `steps`.
    pub(crate) fn add_path(&mut self, steps: &[Step]) -> usize {
        steps
            .iter()
            .fold(0, |parent, step| self.child(parent, step))
    }

    #[inline]
    pub(crate) fn reads_whole_events(&self) -> bool {
        let debezium = self.settings.decoding.debezium.as_ref();
        debezium.is_some_and(|settings| !settings.is_flattened)
    }

    /// Has readers look for records that are most likely read wrongly.
    pub fn give_advice(&mut self) {
        self.gives_advice = true;
    }

    #[inline]
    pub(crate) fn changes_fields(&self) -> bool {
        let settings = &self.settings;
        !(settings.excluded.is_empty()
            && settings.included.is_empty()
            && settings.renames.is_empty())
    }

    /// Whether `exclude` names the field, or `include` leaves it out.
    pub(crate) fn excludes(&self, field: &str) -> bool {
        let column = self.naming.column_for(field);
        let names_it = |name: &String| name == field || self.naming.matches(name, column);
        let RowSettings {
            excluded, included, ..
        } = &self.settings;
        excluded.iter().any(names_it) || !(included.is_empty() || included.iter().any(names_it))
    }

    /// Whether the field gets no column unless it has one: it is excluded, holds what `hmac` hides, or
    /// only marks a change.
    pub(crate) fn passes_over(&self, field: &str) -> bool {
        let hides = |rule: &ColumnRule| match (&rule.source, &rule.reading) {
            (ColumnSource::Path(steps) | ColumnSource::Record(steps), Reading::Hmac(_)) => {
                matches!(&steps[..], [Step::Field(name), ..] if same_ignoring_case(name, field))
            }
            _ => false,
        };
        self.excludes(field)
            || self.settings.columns.iter().any(hides)
            || (self.is_flattened() && FLATTENED_MARKS.contains(&field))
    }

    fn is_flattened(&self) -> bool {
        let debezium = self.settings.decoding.debezium.as_ref();
        debezium.is_some_and(|settings| settings.is_flattened)
    }

    /// Whether a value that has no fields would reach no column.
    pub(crate) fn needs_object(&self) -> bool {
        self.drops_fields && self.nodes[0].elements.is_empty()
    }

    /// Lets the record's key fill `column`.
    pub fn key_by(&mut self, column: usize, name: &str) {
        if !matches!(self.columns[column].input, ColumnInput::KeyField) {
            self.key_columns.push((column, name.to_owned()));
        }
    }

    /// Lets the record's key outrank the value, for the columns that it fills.
    pub fn prefer_key(&mut self) {
        self.prefers_key = true;
        for &(column, _) in &self.key_columns {
            let input = &mut self.columns[column].input;
            if let ColumnInput::Node(node)
            | ColumnInput::Trimmed(node)
            | ColumnInput::Counted(node) = *input
            {
                *input = ColumnInput::AfterKey(node);
            }
        }
    }

    /// Says that `column` holds JSON, which CSV and Debezium carry as text.
    pub fn expect_json(&mut self, column: usize) {
        let carries_text = self.format == Format::Csv || self.settings.decoding.debezium.is_some();
        if carries_text
            && let ColumnSource::Path(_) = self.columns[column].source
            && let ColumnInput::Node(node) = &self.columns[column].input
        {
            self.columns[column].input = ColumnInput::Embedded(*node);
        }
    }

    /// Says that `column` holds a number, a time or the like, which CSV may pad with spaces.
    pub fn expect_no_text(&mut self, column: usize) {
        if self.format == Format::Csv
            && let ColumnInput::Node(node @ 1..) = self.columns[column].input
            && !matches!(self.columns[column].reading, Reading::Hmac(_))
        {
            self.columns[column].input = ColumnInput::Trimmed(node);
        }
    }

    /// Says that `column` holds integers, and takes a time as the count that its record has.
    pub fn expect_count(&mut self, column: usize) {
        self.counted_columns.push(column);
        if let ColumnInput::Node(node @ 1..) = self.columns[column].input {
            self.columns[column].input = ColumnInput::Counted(node);
        }
    }

    /// Says that the field at `path` is not lost if it has no column.
    pub fn use_elsewhere(&mut self, path: &[Step]) {
        if let Some(Step::Field(name)) = path.first() {
            self.used_fields.push(name.clone());
        }
    }

    /// Whether a field of this name fills a column, or would get one.
    pub(crate) fn has_use_for(&self, field: &str) -> bool {
        !self.drops_fields
            || self.nodes.len() == 1
            || self.nodes[0].fields.contains_key(field)
            || !matches!(self.alias(field), Alias::Unknown | Alias::Excluded)
    }

    /// What a schema says of the value at `steps`.
    pub(crate) fn type_at<'t>(&self, whole: &'t Type, steps: &[Step]) -> Option<&'t Type> {
        steps
            .iter()
            .enumerate()
            .try_fold(whole, |outer, (depth, step)| match (outer.base(), step) {
                (Type::Struct(fields), Step::Field(name)) => {
                    let ranked = fields.iter().filter_map(|field| {
                        let own = match depth {
                            0 => self.settings.renamed(&field.name),
                            _ => &field.name,
                        };
                        Some((self.naming.rank(own, name)?, field))
                    });
                    ranked
                        .max_by_key(|(rank, _)| *rank)
                        .map(|(_, field)| &field.kind)
                }
                (Type::Map(inner), Step::Field(_)) | (Type::Array(inner), Step::Index(_)) => {
                    Some(&**inner)
                }
                _ => None,
            })
    }

    /// Has readers report, rather than leave out, the fields that could be columns beside those
    /// named `taken`.
    pub fn evolve(&mut self, taken: Vec<String>) {
        self.taken_names = Some(taken);
    }

    fn may_add(&self, field: &str) -> bool {
        let is_free = |taken: &Vec<String>| {
            taken
                .iter()
                .all(|name| self.naming.rank(field, name).is_none())
        };
        !field.is_empty() && !field.contains('\0') && self.taken_names.as_ref().is_some_and(is_free)
    }

    /// A column without a rule has no `reading`.
    fn add_column(&mut self, name: &str, mut source: ColumnSource, reading: Option<Reading>) {
        let has_fields = self.format.has_fields();
        if !has_fields
            && reading.is_none()
            && let Some(variable) = Variable::named(&name.to_lowercase())
            && variable != Variable::Meta
        {
            source = ColumnSource::Variable(variable);
        }
        let input = match &source {
            ColumnSource::Path(_) if reading.is_none() && self.excludes(name) => {
                ColumnInput::Nothing
            }
            ColumnSource::Path(steps) if has_fields => ColumnInput::Node(self.add_path(steps)),
            ColumnSource::Event(steps) if self.is_flattened() => {
                ColumnInput::Node(self.add_path(&flattened_path(steps)))
            }
            ColumnSource::Event(steps) => {
                let paths = self
                    .event_paths
                    .get_or_insert_with(|| Self::of_paths().into());
                ColumnInput::Event(paths.add_path(steps))
            }
            ColumnSource::Record(steps) => match &mut self.explosion {
                Some(explosion) => ColumnInput::Record(explosion.paths.add_path(steps)),
                None => ColumnInput::Nothing,
            },
            ColumnSource::Constant(text) => ColumnInput::Constant(text.clone()),
            ColumnSource::Index => ColumnInput::Index,
            ColumnSource::DeletionTime => ColumnInput::DeletionTime,
            ColumnSource::Path(steps) if steps.is_empty() => ColumnInput::Variable(Variable::Value),
            ColumnSource::Path(_) => ColumnInput::Nothing,
            ColumnSource::Variable(variable) => ColumnInput::Variable(*variable),
            ColumnSource::Header(name) => ColumnInput::Header(name.clone()),
            ColumnSource::KeyField(field) => {
                self.key_columns.push((self.columns.len(), field.clone()));
                ColumnInput::KeyField
            }
        };
        self.takes_whole |= matches!(input, ColumnInput::Node(0));
        match input {
            ColumnInput::Node(0) if matches!(source, ColumnSource::Event(_)) => {}
            ColumnInput::Node(0) | ColumnInput::Variable(Variable::Value) => {
                self.drops_fields = false
            }
            ColumnInput::Node(node) if self.named.contains(&node) => {}
            ColumnInput::Node(node) if reading.is_none() => self.named.push(node),
            // So that no other spelling of the field gets past it.
            ColumnInput::Node(node)
                if matches!(reading, Some(Reading::Hmac(_)))
                    && self.nodes[0].fields.values().any(|top| *top == node) =>
            {
                self.named.push(node)
            }
            _ => {}
        }
        self.columns.push(MappedColumn {
            input,
            reading: reading.unwrap_or_default(),
            source,
        });
    }

    fn child(&mut self, parent: usize, step: &Step) -> usize {
        let new = self.nodes.len();
        // A node has the name that its column knows, and is found by the one in the record.
        let in_record = match step {
            Step::Field(name) if parent == 0 => self.settings.field_named(name),
            Step::Field(name) => Some(name.as_str()),
            Step::Index(_) => None,
        };
        let parent = &mut self.nodes[parent];
        let (child, name) = match step {
            Step::Field(name) => (
                in_record.map_or(new, |field| {
                    *parent.fields.entry(field.into()).or_insert(new)
                }),
                name.as_str(),
            ),
            Step::Index(index) => match parent.elements.iter().find(|(known, _)| known == index) {
                Some(&(_, child)) => (child, ""),
                None => {
                    parent.elements.push((*index, new));
                    (new, "")
                }
            },
        };
        if child == new {
            self.nodes.push(Node {
                name: name.into(),
                label: Label::new(in_record.unwrap_or(name)),
                ..Node::default()
            });
        }
        child
    }

    /// Where a column's value comes from, for errors.
    pub fn source(&self, column: usize) -> &ColumnSource {
        &self.columns[column].source
    }

    pub fn reading(&self, column: usize) -> &Reading {
        &self.columns[column].reading
    }

    /// Whether anything of a record reaches the target.
    pub fn feeds_any_column(&self) -> bool {
        self.columns
            .iter()
            .any(|column| !matches!(column.input, ColumnInput::Nothing))
    }

    /// Whether a field that is no node's exact name can make any difference.
    #[inline]
    pub(crate) fn needs_other_fields(&self) -> bool {
        self.drops_fields || !self.named.is_empty() || self.taken_names.is_some()
    }

    pub(crate) fn alias(&self, field: &str) -> Alias {
        let field = self.settings.renamed(field);
        let mut ranked: Vec<_> = self
            .named
            .iter()
            .filter_map(|&node| Some((self.naming.rank(field, &self.nodes[node].name)?, node)))
            .collect();
        ranked.sort_unstable();
        match ranked[..] {
            _ if self.excludes(field) => Alias::Excluded,
            [] if self.passes_over(field) => Alias::Excluded,
            [] if self.may_add(field) => Alias::New,
            [] if self.used_fields.iter().any(|used| used == field) => Alias::Excluded,
            [] => Alias::Unknown,
            [.., (second, other), (best, node)] if second == best => Alias::Ambiguous(other, node),
            [.., (rank, node)] => Alias::Of(node, rank),
        }
    }

    pub(crate) fn warn_of_unknown(&self, field: &str) {
        if !self.drops_fields || self.settings.on_unknown_field != OnUnknownField::Warn {
            return;
        }
        let mut warned = self.warned.lock();
        let shown = excerpt(field.as_bytes());
        if warned.len() >= MAX_WARNED_FIELDS {
            return;
        }
        let is_first = warned.insert(shown.as_str().into());
        if is_first {
            tracing::warn!(
                "field `{shown}` has no column in {} and is left out. Add the column, or set \
                 `on_unknown_field: ignore`",
                self.description
            );
        }
    }
}
