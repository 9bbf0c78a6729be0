//! Gathers the evidence for the decision, and remembers what must outlast a store's losing its
//! positions.

use std::collections::BTreeMap;

use offtake_core::{ImportOrigin, OnGap, Partition, Positions, Start, Store, Target};

use super::{
    Evidence, Group, GroupUse, HandOver, PartitionLog, Predecessor, Rules, SinkSurvey, Survey,
    decide, select_sets,
};
use crate::{
    ConnectorError, NoteStore, Notes, Outcome, PositionStore, Saved, Source, Trace, lowest,
};

/// Asks the stores, the group, the log and a replaced program, and has [`decide`] answer for each
/// sink and partition.
pub struct Surveyor {
    pipeline: String,
    pub(crate) rules: Rules,
    store: Store,
    /// Each sink's label and target, in the order of the list.
    sinks: Vec<(String, Target)>,
    /// Where the pipeline would keep positions under other settings.
    other_stores: Vec<Box<dyn PositionStore>>,
    note_store: Option<Box<dyn NoteStore>>,
    /// False for stdout, where a new group is how any consumer reads a topic again.
    has_lasting_output: bool,
    predecessor: Option<Box<dyn Predecessor>>,
    origin: ImportOrigin,
    /// Those of the sinks' sets, once they are selected.
    set_numbers: Option<Vec<u32>>,
    /// What this process has claimed.
    pub(crate) claimed: Option<Positions>,
}

impl Surveyor {
    pub fn new(pipeline: &str, rules: Rules, store: Store, sinks: Vec<(String, Target)>) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            rules,
            store,
            sinks,
            other_stores: Vec::new(),
            note_store: None,
            has_lasting_output: false,
            predecessor: None,
            origin: ImportOrigin::default(),
            set_numbers: None,
            claimed: None,
        }
    }

    /// For positions that last only as long as the process.
    pub fn without_traces(start: Start, on_gap: OnGap) -> Self {
        Self::new(
            "",
            Rules {
                start,
                on_gap,
                group_use: GroupUse::StartOnly,
            },
            Store::None,
            Vec::new(),
        )
    }

    pub fn with_traces(
        self,
        other_stores: Vec<Box<dyn PositionStore>>,
        note_store: Box<dyn NoteStore>,
        has_lasting_output: bool,
    ) -> Self {
        Self {
            has_lasting_output,
            other_stores,
            note_store: Some(note_store),
            ..self
        }
    }

    pub fn with_origin(self, origin: ImportOrigin) -> Self {
        Self { origin, ..self }
    }

    pub fn set_predecessor(&mut self, predecessor: Option<Box<dyn Predecessor>>) {
        self.predecessor = predecessor;
    }

    pub fn other_stores(&mut self) -> &mut [Box<dyn PositionStore>] {
        &mut self.other_stores
    }

    /// Empty before the first survey.
    pub fn set_numbers(&self) -> &[u32] {
        self.set_numbers.as_deref().unwrap_or_default()
    }

    pub fn has_claimed(&self) -> bool {
        self.claimed.is_some()
    }

    /// Changes nothing. The survey has further partitions than `all` if saved positions make the
    /// source recall them.
    pub fn survey(
        &mut self,
        source: &mut dyn Source,
        stores: &mut [&mut dyn PositionStore],
        all: &[Partition],
        starts_over: bool,
    ) -> Outcome<Survey> {
        if self.set_numbers.is_none() {
            self.set_numbers = Some(select_sets(stores, all)?);
        }
        let survey = self.survey_once(source, stores, all.to_vec(), starts_over)?;
        // Another instance may have committed between two of the questions.
        if survey.has_stop() {
            self.survey_once(source, stores, survey.partitions, starts_over)
        } else {
            Ok(survey)
        }
    }

    /// In this order, no answer can be ahead of a later one: copies follow positions, and positions
    /// follow the log.
    fn survey_once(
        &mut self,
        source: &mut dyn Source,
        stores: &mut [&mut dyn PositionStore],
        mut partitions: Vec<Partition>,
        starts_over: bool,
    ) -> Outcome<Survey> {
        let group = source
            .group(&partitions)
            .map_err(ConnectorError::at_source)?;
        let mut saved = stores
            .iter_mut()
            .map(|store| store.read(&partitions))
            .collect::<Outcome<Vec<_>>>()?;
        let lowest = lowest(saved.iter().map(|each| &each.positions));
        let has_more_partitions = source.recall(&lowest);
        if has_more_partitions {
            partitions = source.partitions().map_err(ConnectorError::at_source)?;
        }
        let notes = self.notes();
        self.add_traces(stores, &mut saved, &notes, &group, &partitions)?;
        let in_other_stores =
            self.read_other_stores(&partitions, notes.in_sinks && self.store != Store::Sink)?;
        let is_usable = |other: &&Saved| other.other_target.is_none() && !other.is_unmoved();
        let mut other_stores = crate::lowest(
            in_other_stores
                .iter()
                .filter(is_usable)
                .map(|other| &other.positions),
        );
        let mut hand_over = self.ask_predecessor(&saved, &notes, &partitions)?;
        let in_targets = saved
            .iter()
            .chain(&in_other_stores)
            .find_map(|each| each.unreadable_progress.clone());
        hand_over.unreadable = hand_over.unreadable.or(in_targets);
        for (partition, former) in self.in_former_group(source, &notes, &group) {
            let known = other_stores.entry(partition).or_insert(former.clone());
            *known = std::cmp::max_by_key(known.clone(), former, |at| at.offset);
        }
        let logs = source
            .logs(&partitions)
            .map_err(ConnectorError::at_source)?;
        other_stores.retain(|partition, other| {
            let is_further = |own: &Saved| {
                own.positions
                    .get(partition)
                    .is_none_or(|own| own.offset < other.offset)
            };
            logs.get(partition).is_some_and(|log| log.is_log_of(other))
                && saved.iter().all(is_further)
        });

        let shared = SharedEvidence {
            surveyor: self,
            source,
            starts_over,
            has_positions: saved
                .iter()
                .any(|each| !each.positions.is_empty() && !each.is_foreign),
            has_moved: saved.iter().any(|each| !each.is_unmoved()),
            lowest: &lowest,
            notes: &notes,
            group: &group,
            other_stores: &other_stores,
            hand_over: &hand_over,
        };
        let decisions: Vec<BTreeMap<_, _>> = saved
            .iter()
            .map(|own| {
                logs.iter()
                    .map(|(each, log)| (each.clone(), decide(&shared.evidence(own, each, log))))
                    .collect()
            })
            .collect();
        let labels = self
            .sinks
            .iter()
            .map(|(label, _)| (saved.len() > 1).then(|| label.clone()));
        let labels: Vec<_> = labels
            .chain(std::iter::repeat(None))
            .take(saved.len())
            .collect();
        let sinks = saved.into_iter().zip(decisions).zip(labels);
        let sinks = sinks
            .map(|((saved, decisions), label)| SinkSurvey {
                label,
                saved,
                decisions,
            })
            .collect();
        Ok(Survey {
            pipeline: self.pipeline.clone(),
            partitions,
            logs,
            group,
            other_stores,
            hand_over,
            sinks,
        })
    }

    /// Once every partition has a position, it matters only whether the predecessor has run between
    /// two of our runs.
    fn ask_predecessor(
        &mut self,
        saved: &[Saved],
        notes: &Notes,
        partitions: &[Partition],
    ) -> Outcome<HandOver> {
        let lacks_position = saved.iter().any(|own| {
            partitions
                .iter()
                .any(|each| !own.positions.contains_key(each))
        });
        let may_have_run_since = !notes.handed_over.is_empty() && !self.has_claimed();
        match &mut self.predecessor {
            Some(predecessor) if lacks_position || may_have_run_since => {
                predecessor.hand_over(partitions)
            }
            _ => Ok(HandOver::default()),
        }
    }

    /// To be called once positions are claimed or set, so that only what the predecessor reads from
    /// now on is news.
    pub fn note_hand_over(&self, offsets: &Positions) {
        let Some(note_store) = &self.note_store else {
            return;
        };
        if offsets.is_empty() {
            return;
        }
        let mut notes = note_store.read();
        notes.handed_over.extend(offsets.clone());
        note_store.write(&notes);
    }

    /// The first release kept no notes, so this speaks once: before a pipeline that it has run
    /// leaves its first.
    pub(crate) fn tell_corrections(&self, survey: &Survey) {
        let has_written = survey
            .positions()
            .values()
            .any(|position| position.delivered);
        if has_written && !self.has_claimed() && self.notes().sinks.is_empty() {
            self.origin
                .corrections
                .iter()
                .for_each(|change| tracing::warn!("since the first release, {change}"));
        }
    }

    fn notes(&self) -> Notes {
        self.note_store
            .as_ref()
            .map(|store| store.read())
            .unwrap_or_default()
    }

    fn is_in_noted_group(&self, notes: &Notes, group: &Group) -> bool {
        self.store == Store::Broker && notes.group.as_ref() == Some(&group.name)
    }

    /// Whether the notes have offsets of a group for any of the present targets.
    fn has_noted_offsets(&self, notes: &Notes) -> bool {
        let is_present = |stored: &String| {
            self.sinks
                .iter()
                .any(|(_, target)| Target::parse(stored).matches(target))
        };
        !notes.positions.is_empty() && notes.sinks.iter().any(is_present)
    }

    /// The positions of a last run that kept them in a group, if this one does not keep them there.
    fn in_former_group(&self, source: &mut dyn Source, notes: &Notes, group: &Group) -> Positions {
        let is_former = self.has_lasting_output
            && !self.is_in_noted_group(notes, group)
            && self.has_noted_offsets(notes);
        let Some(former) = &notes.group else {
            return Positions::new();
        };
        if !is_former {
            return Positions::new();
        }
        // After a kill the group is further than the notes. If it is out of reach, they still stop
        // the run.
        let mut positions = notes.positions.clone();
        positions.extend(
            source
                .former_group(former)
                .unwrap_or_default()
                .into_iter()
                .filter(|(each, _)| notes.positions.contains_key(each)),
        );
        positions
    }

    /// To be called once an operator has set the positions of `partitions`, after which noted ones
    /// mean nothing.
    pub fn forget_noted(&self, partitions: &Positions) {
        let (Some(note_store), mut notes) = (&self.note_store, self.notes()) else {
            return;
        };
        let before = notes.positions.len();
        notes
            .positions
            .retain(|partition, _| !partitions.contains_key(partition));
        if notes.positions.len() < before {
            note_store.write(&notes);
        }
    }

    /// Gives each store that has no trace of its own what this process and the notes know.
    fn add_traces(
        &self,
        stores: &mut [&mut dyn PositionStore],
        saved: &mut [Saved],
        notes: &Notes,
        group: &Group,
        partitions: &[Partition],
    ) -> Outcome {
        let noted: Vec<_> = notes
            .sinks
            .iter()
            .map(|stored| Target::parse(stored))
            .collect();
        let is_noted = |target: &Target| noted.iter().filter(|each| each.matches(target)).count();
        let has_noted_positions =
            self.is_in_noted_group(notes, group) && self.has_noted_offsets(notes);
        let has_positions: Vec<_> = saved
            .iter()
            .map(|each| !each.positions.is_empty())
            .collect();
        for (index, own) in saved
            .iter_mut()
            .enumerate()
            .filter(|(_, own)| own.trace.is_none())
        {
            let trace = |shown_by: &str, positions: &Positions| {
                Some(Trace {
                    shown_by: shown_by.to_owned(),
                    positions: positions.clone(),
                })
            };
            // A restore also takes away the partitions that came after the backup, with their rows.
            let is_restored = |claimed: &Positions| {
                self.store == Store::Sink
                    && own.positions.iter().any(|(each, now)| {
                        claimed.get(each).is_some_and(|had| now.offset < had.offset)
                    })
            };
            let claimed = self.claimed.as_ref();
            if let Some(claimed) = claimed.filter(|it| !it.is_empty() && !is_restored(it)) {
                own.trace = trace("this process has had one", claimed);
            } else if has_noted_positions {
                own.trace = trace(
                    "its notes in `data_dir` show that the group once had an offset",
                    &notes.positions,
                );
            } else if self.store == Store::Sink && !has_positions[index] {
                // Sinks on different servers may look alike, so they are counted.
                let target = &self.sinks[index].1;
                let alike = self
                    .sinks
                    .iter()
                    .zip(&has_positions)
                    .filter(|((_, each), has)| **has && each.matches(target));
                if is_noted(target) <= alike.count() {
                    continue;
                }
                // An empty target that is loaded from the same start again gets each record once.
                let would_skip = has_positions.contains(&true)
                    || matches!(self.rules.start, Start::Latest | Start::BeforeEnd(_));
                if would_skip || !stores[index].is_target_empty(partitions)? {
                    own.trace = trace(
                        "its notes in `data_dir` show that it once had positions",
                        &Positions::new(),
                    );
                }
            }
        }
        Ok(())
    }

    /// A store that is not in use may be out of this user's reach, so an error there is no
    /// evidence. But one that the last run has used is waited for.
    fn read_other_stores(
        &mut self,
        partitions: &[Partition],
        were_in_use: bool,
    ) -> Outcome<Vec<Saved>> {
        let mut stores: Vec<_> = self
            .other_stores
            .iter_mut()
            .map(|store| store.as_mut() as _)
            .collect();
        let answers = match select_sets(&mut stores, partitions) {
            Ok(_) => stores
                .iter_mut()
                .map(|store| store.read(partitions))
                .collect(),
            Err(error) => vec![Err(error)],
        };
        let mut answered = Vec::new();
        for answer in answers {
            match answer {
                Ok(saved) => answered.push(saved),
                Err(error @ ConnectorError::Retry(_)) if were_in_use => return Err(error),
                Err(_) => {}
            }
        }
        Ok(answered)
    }

    /// To be called once positions are claimed, and with the latest ones when they are given up.
    pub(crate) fn remember(&mut self, positions: &Positions, group: &str) {
        let claimed = self.claimed.get_or_insert_default();
        claimed.extend(positions.clone());
        if claimed.is_empty() {
            return;
        }
        // What they held has been weighed.
        self.other_stores.clear();
        let (Some(note_store), before) = (&self.note_store, self.notes()) else {
            return;
        };
        let mut notes = Notes {
            sinks: self
                .sinks
                .iter()
                .map(|(_, target)| target.to_string())
                .collect(),
            in_sinks: self.store == Store::Sink,
            former_names: before.former_names.clone(),
            handed_over: before.handed_over.clone(),
            syslog_ng_file: self.origin.syslog_ng_file.clone(),
            ..Notes::default()
        };
        if self.store == Store::Broker {
            notes.group = Some(group.to_owned());
            notes.positions = if notes.group == before.group {
                before.positions.clone()
            } else {
                Positions::new()
            };
            notes.positions.extend(positions.clone());
        }
        if notes != before {
            note_store.write(&notes);
        }
    }
}

/// What holds for all sinks and partitions of one survey.
struct SharedEvidence<'a> {
    surveyor: &'a Surveyor,
    source: &'a dyn Source,
    starts_over: bool,
    has_positions: bool,
    has_moved: bool,
    lowest: &'a Positions,
    notes: &'a Notes,
    group: &'a Group,
    other_stores: &'a Positions,
    hand_over: &'a HandOver,
}

impl<'a> SharedEvidence<'a> {
    fn evidence(
        &self,
        own: &'a Saved,
        partition: &Partition,
        log: &'a PartitionLog,
    ) -> Evidence<'a> {
        let saved = own.positions.get(partition);
        let Self {
            has_positions,
            has_moved,
            ..
        } = *self;
        let trace = own
            .trace
            .as_ref()
            .filter(|it| it.positions.is_empty() || it.positions.contains_key(partition));
        let other_name = own.other_name.as_ref();
        // Members of a group that is shared with other applications may have nothing to do with
        // these topics.
        let other_member = self.group.other_members.iter().find(|member| {
            let reads_topic = member.topics.contains(&partition.topic);
            if has_moved {
                reads_topic && !member.may_be_instance
            } else {
                reads_topic || member.topics.is_empty()
            }
        });
        Evidence {
            rules: self.surveyor.rules,
            starts_over: self.starts_over,
            saved,
            is_unmoved: if saved.is_some() {
                own.unmoved.contains(partition)
            } else {
                !has_moved
            },
            is_rewritten: saved.is_some_and(|saved| self.source.is_rewritten(partition, saved)),
            has_started: has_positions || self.surveyor.has_claimed() || own.trace.is_some(),
            has_positions,
            trace: trace.map(|trace| (trace.shown_by.as_str(), trace.positions.get(partition))),
            other_store: self.other_stores.get(partition),
            other_sinks: if own.positions.is_empty() {
                self.lowest.get(partition)
            } else {
                None
            },
            other_name: other_name
                .and_then(|it| Some((it.pipeline.as_str(), it.positions.get(partition)?))),
            was_renamed: other_name
                .is_some_and(|it| self.notes.former_names.contains(&it.pipeline)),
            group_offset: self.group.offsets.get(partition),
            predecessor: self
                .hand_over
                .progress_in(partition, &self.notes.handed_over),
            other_member: other_member
                .map(|member| member.description.as_str())
                .or(self.hand_over.member.as_deref()),
            log,
        }
    }
}
