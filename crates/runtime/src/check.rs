//! `check --connect`: what a run would find, without changing anything.

use offtake_kafka::Need;
use offtake_model::text::counted;
use offtake_model::{DeadLetters, Failure, Partition, Positions, SinkSettings, pick};

use crate::Pipeline;
use crate::input::Input;
use crate::schemas::Schemas;
use crate::tables::with_table_sink;
use crate::wiring::{onlooker, onlooking, with_store};

impl Pipeline {
    /// Tries the source, the saved positions and the sink, and says what it found of each. One that fails does not hide
    /// the others.
    pub fn check_connections(&self) -> Vec<Result<String, Failure>> {
        let plan = &self.0;
        let partitions = self.check_source();
        let mut findings = vec![
            partitions
                .clone()
                .map(|partitions| format!("the source has {} to read", counted(partitions.len() as u64, "partition"))),
        ];
        findings.extend(partitions.iter().flat_map(|partitions| self.missing_acls(partitions)).map(Err));
        let saved = partitions.is_ok().then(|| self.check_positions());
        findings.extend(saved.clone().map(|saved| {
            saved.map(|saved| {
                if saved.is_empty() {
                    "no positions are saved, so this is a first start".into()
                } else {
                    format!("reading can go on from {}", counted(saved.len() as u64, "saved position"))
                }
            })
        }));

        let saved = saved.and_then(Result::ok).unwrap_or_default();
        // Without Kafka, the named topics still say which tables are meant.
        let partitions = partitions
            .unwrap_or_else(|_| plan.source.topics.exact_names().map(|topic| Partition::new(topic, 0)).collect());
        for (index, sink) in plan.sink.leaves().into_iter().enumerate() {
            // Of several sinks, one may have had nothing yet though the positions have moved.
            let saved = if *sink == plan.sink { &saved } else { &Positions::new() };
            match self.check_sink(sink, index, saved, &partitions) {
                Ok(notes) => findings.extend(notes.into_iter().map(Ok)),
                Err(failure) => findings.push(Err(failure)),
            }
        }
        if let Some(process) = &plan.process {
            findings.push(offtake_process::start(process, 1).map(|_| "the steps can be started".into()));
        }
        findings.extend(Schemas::of(&plan.decoding).check());
        findings.dedup();
        findings
    }

    /// `index` is the sink's place among the pipeline's.
    fn check_sink(
        &self,
        sink: &SinkSettings,
        index: usize,
        saved: &Positions,
        partitions: &[Partition],
    ) -> Result<Vec<String>, Failure> {
        let plan = &self.0;
        if let Some(notes) = with_table_sink!(plan, sink, "", |mut sink| sink.inspect(saved, partitions)?) {
            return Ok(notes);
        }
        let (_broker, plan) = onlooking(plan)?;
        let SinkSettings::Kafka(sink) = plan.sink.leaves()[index] else { return Ok(Vec::new()) };
        Ok(offtake_kafka::TopicSink::new(&plan, sink, None, "", &Default::default())?.inspect(partitions)?)
    }

    fn check_source(&self) -> Result<Vec<Partition>, Failure> {
        let (_broker, source) = onlooker(&self.0)?;
        let source = match source {
            Input::Kafka(source) => source,
            files => return Ok(files.into_source().assignment()?.all),
        };
        let layout = source.cluster().layout()?;
        match source.cluster().describe_missing(&layout) {
            Some(missing) => Err(Failure::failed(format!("{missing}. Create it, or correct `source.topics`"))),
            None => Ok(layout.partitions),
        }
    }

    /// Those on the source's cluster. The sink looks after its own.
    fn missing_acls(&self, partitions: &[Partition]) -> Vec<Failure> {
        let Ok((_broker, Input::Kafka(source))) = onlooker(&self.0) else { return Vec::new() };
        let plan = &self.0;
        let topics = partitions.chunk_by(|one, next| one.topic == next.topic);
        let mut needs: Vec<_> = topics.map(|topic| Need::ReadTopic(&topic[0].topic)).collect();
        needs.extend(plan.source.group.as_deref().map(Need::ReadGroup));
        if let (Some(DeadLetters::Topic(name)), false) =
            (&plan.dead_letters, matches!(plan.sink, SinkSettings::Kafka(_)))
        {
            needs.push(Need::WriteTopic(name));
        }
        needs.iter().filter_map(|need| source.admin().check_access(need).err()).collect()
    }

    fn check_positions(&self) -> Result<Positions, Failure> {
        with_store(&self.0, |source, store| {
            let all = source.assignment()?.all;
            let saved = pick(&store.saved(&all)?, &all);
            source.verify(&saved)?;
            Ok(saved)
        })
    }
}
