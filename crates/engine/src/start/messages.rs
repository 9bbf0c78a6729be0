//! Decisions in words. Every stop names the command that is the way out of it.

use offtake_core::text::{printable, shell_word};
use offtake_core::{Commands, ErrorKind, FatalError, OffsetsCommand, Partition};

use super::{Decision, Problem, Reason};

/// How many partitions a message names.
const LISTED: usize = 8;

/// What a message may refer to besides the partitions.
#[derive(Clone)]
pub(super) struct Subject {
    pub group: String,
    /// What goes on from the offsets of the program that the pipeline replaces.
    pub hand_over_command: Option<OffsetsCommand>,
    /// Set if the message is about one of several sinks.
    pub sink: Option<String>,
    /// Whether every sink has this kind of problem.
    pub is_about_all: bool,
    pub has_group_offsets: bool,
    /// Whether a trace or another sink tells how far this one had come.
    pub has_offsets_elsewhere: bool,
}

impl Decision {
    pub fn word(&self) -> &'static str {
        match self {
            Self::GoOn { .. } => "go-on",
            Self::StartAfresh { .. } => "start-afresh",
            Self::Wait(_) => "wait",
            Self::Stop(_) => "stop",
        }
    }

    /// The same for all partitions that are decided alike.
    pub fn explanation(&self, group: &str) -> String {
        printable(&match self {
            Self::GoOn {
                past_gap: Some(_), ..
            } => "`on_gap` passes over records that are gone".to_owned(),
            Self::GoOn { reason, .. } | Self::StartAfresh { reason, .. } => {
                reason.explanation(group)
            }
            Self::Wait(member) => {
                format!("{member}. Stop it, and its offsets are looked at once it has left")
            }
            Self::Stop(problem) => problem.summary().to_owned(),
        })
    }
}

impl Reason {
    fn explanation(&self, group: &str) -> String {
        match self {
            Self::Saved => "the position is saved".into(),
            Self::TakenOver => format!("taking over the committed offsets of group {group}"),
            Self::HandedOver(place) => {
                format!("taking over the offsets in {place}, whose reader must have stopped")
            }
            Self::NewSink => "a sink that is new to the list starts where the others are".into(),
            Self::Restored => format!(
                "the position is gone though group {group} has its copy, as after a restore, so \
                 the records are loaded again"
            ),
            Self::OtherName(pipeline) => {
                format!("pipeline `{pipeline}` has come this far in the same group and target")
            }
            Self::FirstStart => "nothing shows an earlier start, so `start` decides".into(),
            Self::NotReachedBefore(millis) => format!(
                "the replaced program has no offset here, so reading starts at {}, when it was at \
                 work",
                time_text(*millis)
            ),
            Self::AppearedLater => {
                "a partition that appears after the first start is read whole".into()
            }
            Self::StartsOver => "the run is told to start over".into(),
        }
    }
}

impl Problem {
    pub fn summary(&self) -> &'static str {
        match self {
            Self::OtherCluster { .. } => "the brokers are another cluster",
            Self::ReCreated { .. } => "the topic was re-created",
            Self::PastEnd { .. } => "the log ends before the position",
            Self::Gap { .. } => "unread records were deleted",
            Self::Rewritten { .. } => "the file was truncated or rewritten",
            Self::GroupMoved { .. } => "another consumer has moved the group's offset",
            Self::PredecessorMoved { .. } => "the replaced program has read further",
            Self::UnreadableProgress(_) => {
                "the replaced program has left progress that cannot be read"
            }
            Self::OtherStore { .. } => "another store has the position",
            Self::PositionLost(_) | Self::OnlyCopy { .. } => "the position is gone",
            Self::OthersCopy { .. } => "the group's offset is another pipeline's copy",
            Self::UnderFormerName(_) => "the position is under a former name",
        }
    }

    /// Whether the fault lies with the log, and not with what is known of the positions.
    pub fn is_in_log(&self) -> bool {
        matches!(
            self,
            Self::OtherCluster { .. }
                | Self::ReCreated { .. }
                | Self::PastEnd { .. }
                | Self::Gap { .. }
                | Self::Rewritten { .. }
        )
    }

    fn detail(&self, partition: &Partition) -> String {
        match self {
            Self::Gap { position, start } => {
                format!("{partition} offsets {position} to {}", start - 1)
            }
            Self::GroupMoved {
                position,
                group: offset,
            }
            | Self::PredecessorMoved {
                position, offset, ..
            } => {
                format!("{partition} from {position} to {offset}")
            }
            Self::OtherStore { offset }
            | Self::OnlyCopy { offset }
            | Self::OthersCopy { offset, .. } => {
                format!("{partition} at {offset}")
            }
            _ => partition.to_string(),
        }
    }

    /// `alike` has each partition with a problem of this kind, this one first.
    pub(super) fn failure(&self, alike: &[(&Partition, &Self)], subject: Subject) -> FatalError {
        let mut details: Vec<_> = alike
            .iter()
            .take(LISTED)
            .map(|(each, problem)| problem.detail(each))
            .collect();
        if alike.len() > LISTED {
            details.push(format!("and {} more", alike.len() - LISTED));
        }
        let (problem, details, first) = (self.clone(), details.join(", "), alike[0].0.clone());
        FatalError::with_commands(ErrorKind::DataMissing, move |commands| {
            printable(&problem.explain(&details, &first, &subject, commands))
        })
    }

    /// `details` lists the partitions, of which `first` is the first.
    fn explain(
        &self,
        details: &str,
        first: &Partition,
        subject: &Subject,
        commands: &Commands,
    ) -> String {
        let Subject {
            group,
            is_about_all,
            has_group_offsets,
            has_offsets_elsewhere,
            ..
        } = subject;
        let sink = subject.sink.as_deref();
        let reset = |how: &str| {
            let flags = match sink {
                Some(sink) if !is_about_all => format!("--sink {} {how}", shell_word(sink)),
                _ => how.to_owned(),
            };
            commands.show(&OffsetsCommand::Reset(flags))
        };
        let import = commands.show(&OffsetsCommand::Import {
            file: "OFFSETS".into(),
            sink: subject.sink.clone(),
        });
        let [earliest, saved_offsets, group_offsets] =
            ["--to earliest", "--to saved", "--to group"].map(reset);
        let [all_to_saved, all_to_group] =
            ["saved", "group"].map(|target| commands.reset_to(target));
        let rename = |former: &str| commands.show(&OffsetsCommand::Rename(former.to_owned()));
        let hand_over = subject
            .hand_over_command
            .as_ref()
            .map(|command| commands.show(command));
        let read_anew = format!(
            "To read it from its start, run {}",
            reset(&format!("--topic {} --to earliest", first.topic))
        );
        let for_each_sink = if sink.is_some() && *is_about_all {
            ". Add `--sink` to choose for each sink"
        } else {
            ""
        };
        let whose = sink.map_or("this pipeline".to_owned(), |sink| format!("sink {sink}"));
        match self {
            Self::OtherCluster { saved, now } => format!(
                "the saved positions are from Kafka cluster {saved}, but the brokers belong to \
                 cluster {now}, so the saved offsets no longer mean the same records. \
                 {read_anew}. If it has the same records at the same offsets, run {saved_offsets}"
            ),
            Self::ReCreated { saved, now } => format!(
                "topic {} was deleted and re-created: its id was {saved} and is now {now}, so the \
                 saved offsets no longer mean the same records. {read_anew}",
                first.topic
            ),
            Self::PastEnd { position, end } => format!(
                "the saved position of {first} is {position}, but its log ends at {end}: it was \
                 truncated or re-created. {read_anew}"
            ),
            Self::Gap { .. } => format!(
                "records were deleted from Kafka before they were read: {details}. To go on \
                 without them, set `source.on_gap: skip`. Raising the topic's retention keeps \
                 this from recurring"
            ),
            Self::Rewritten { file, position } => format!(
                "{file} was truncated or rewritten after byte {position} had been read, so lines \
                 may be lost. Rotate by renaming, or set `source.on_gap: skip` to read it from \
                 its start"
            ),
            Self::GroupMoved { .. } => format!(
                "another consumer has moved the offsets of group {group} away from the saved \
                 positions: {details}. If it has loaded those records, go on from its offsets \
                 with {all_to_group}. If not, keep the positions with {all_to_saved}{}",
                sink.map_or("", |_| ". If it has loaded some sinks, run the first with \
                                     `--sink` for each, and then the second")
            ),
            Self::PredecessorMoved { place, .. } => format!(
                "the offsets in {place} have moved past the saved positions since this pipeline \
                 took over: {details}. If the output has those records, go on from there with {}. \
                 If not, keep the positions with {all_to_saved}",
                hand_over.unwrap_or_default()
            ),
            Self::UnreadableProgress(why) => format!(
                "{whose} has no position for {details}, and {why}{}. Set the positions with \
                 {import}, where OFFSETS is a file that has the next offset to read in each \
                 partition, like {}. Or name a time with {}, or read all records again with \
                 {earliest}",
                hand_over
                    .map(|command| format!(". To go on from one, run {command}"))
                    .unwrap_or_default(),
                example_offsets(first),
                reset("--to 2026-01-31T12:00:00Z")
            ),
            Self::OtherStore { .. } => format!(
                "this pipeline came further while it kept its positions elsewhere, under another \
                 `delivery`, `positions`, `group` or list of sinks: {details}. Go on from there \
                 with {saved_offsets}"
            ),
            Self::PositionLost(trace) => format!(
                "{whose} has no position for {details}, though {trace}. If the output lacks those \
                 records, load them with {earliest}. If it has them, say where it ends with \
                 {import}{}{for_each_sink}",
                match (has_offsets_elsewhere, has_group_offsets) {
                    (true, _) =>
                        format!(", or take the last offsets that are known with {saved_offsets}"),
                    (_, true) =>
                        format!(", or take the offsets of group {group} with {group_offsets}"),
                    _ => String::new(),
                }
            ),
            Self::OnlyCopy { .. } => format!(
                "this pipeline has no positions, though group {group} has a copy of earlier ones: \
                 {details}. If the output lacks those records, as after a restore, load them with \
                 {earliest}. If it has them, go on with {group_offsets}. After a crash the copy \
                 may be a second behind, and {import} takes exact offsets"
            ),
            Self::OthersCopy { pipeline, .. } => format!(
                "the offsets of group {group} are only a copy of the positions of pipeline \
                 `{pipeline}`: {details}. If this pipeline was renamed, run {}. If it is a new \
                 one, give it a `group` of its own, or take the offsets with {group_offsets}",
                rename(pipeline)
            ),
            Self::UnderFormerName(former) => format!(
                "the positions of {whose} for {details} are under the name `{former}`, as after a \
                 restore. Move them with {}",
                rename(former)
            ),
        }
    }
}

fn time_text(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .unwrap_or_default()
        .to_string()
}

fn example_offsets(Partition { topic, number }: &Partition) -> String {
    format!(
        r#"{{"pipelines": [{{"partitions": [{{"topic": "{topic}", "partition": {number}, "position": 1200}}]}}]}}"#
    )
}

pub(super) fn other_name_warning(other: &str) -> String {
    printable(&format!(
        "pipeline `{other}` has written the same partitions to the same target, so this one may \
         double its records. If this is that pipeline under a new name, stop it and run `offtake \
         offsets rename FILE --was {}`",
        shell_word(other)
    ))
}
