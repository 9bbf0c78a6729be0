//! Finds where syslog-ng has stopped: by the bookmarks in its persist file, or in the group that it
//! has generated.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

use offtake_config::Plan;
use offtake_core::text::printable;
use offtake_core::{
    FatalError, OffsetsCommand, Partition, Position, Positions, ProducerSettings, Start, pick,
};
use offtake_engine::start::{HandOver, Predecessor};
use offtake_engine::{ConnectorError, Outcome};
use offtake_import::PersistFile;
use offtake_kafka::Admin;

use crate::renamed_source;

const MAX_PERSIST_BYTES: u64 = 64 << 20;
const HOST_ID_DIGITS: usize = 8;

struct SyslogNg(Plan);

pub(crate) fn predecessor(plan: &Plan) -> Option<Box<dyn Predecessor>> {
    let may_have_one = plan.source.take_over.is_some() || plan.origin.syslog_ng_file.is_some();
    may_have_one.then(|| Box::new(SyslogNg(plan.clone())) as _)
}

/// A file that is missing or empty has no bookmarks.
fn read_persist_file(path: &Path) -> Result<PersistFile, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_PERSIST_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(PersistFile::default()),
        Err(error) => Err(error.to_string()),
        Ok(0) => Ok(PersistFile::default()),
        Ok(length) if length as u64 > MAX_PERSIST_BYTES => {
            Err("it is larger than the limit of 64 MiB".into())
        }
        Ok(_) => PersistFile::parse(&bytes).map_err(|error| error.to_string()),
    }
}

/// syslog-ng writes the file anew at each start. A copy is younger, unless it has kept the time of
/// the last change.
fn last_start(persist_file: &Path) -> Option<i64> {
    let metadata = persist_file.metadata().ok()?;
    let earliest = [metadata.created(), metadata.modified()]
        .into_iter()
        .flatten()
        .min()?;
    earliest
        .duration_since(UNIX_EPOCH)
        .ok()?
        .as_millis()
        .try_into()
        .ok()
}

/// The source and the host id in `SOURCE#DRIVER` and eight hex digits. Sources without a name count
/// as one.
fn split_generated(group: &str) -> Option<(&str, u32)> {
    let (source, numbers) = group.rsplit_once('#')?;
    let (driver, host) = numbers.split_at_checked(numbers.len().checked_sub(HOST_ID_DIGITS)?)?;
    driver.parse::<u32>().ok()?;
    let source = if source.starts_with("#anon-source") {
        "#anon-source"
    } else {
        source
    };
    Some((source, u32::from_str_radix(host, 16).ok()?))
}

fn among(offsets: BTreeMap<Partition, i64>, partitions: &[Partition]) -> Positions {
    pick(
        &offsets
            .into_iter()
            .map(|(partition, offset)| (partition, Position::at(offset)))
            .collect(),
        partitions,
    )
}

fn unreadable(why: String) -> HandOver {
    HandOver {
        unreadable: Some(why),
        ..HandOver::default()
    }
}

impl Predecessor for SyslogNg {
    fn hand_over(&mut self, partitions: &[Partition]) -> Outcome<HandOver> {
        if let Some(under_former_name) = renamed_source::hand_over(&self.0)? {
            return Ok(under_former_name);
        }
        let Some(take_over) = &self.0.source.take_over else {
            return Ok(HandOver::default());
        };
        let path = take_over.persist_file.as_deref();
        let file = path.map_or(Ok(PersistFile::default()), read_persist_file);
        let file = match (file, path) {
            (Err(why), Some(path)) if take_over.generated_group.is_none() => {
                return Ok(unreadable(format!(
                    "syslog-ng's persist file {} cannot be read: {why}. Give `--persist-file` a \
                     copy that can",
                    path.display()
                )));
            }
            (file, _) => file.unwrap_or_default(),
        };
        // The file of a syslog-ng that has never read these partitions says nothing, not even by
        // its host id.
        let has_read = partitions
            .iter()
            .any(|partition| file.partitions.contains_key(partition));
        let (telling_path, host_id) = if has_read {
            (path, file.host_id)
        } else {
            (None, None)
        };
        let found = match (&take_over.generated_group, telling_path) {
            (Some(source), _) => self.in_generated_group(source, host_id, partitions),
            (None, Some(path)) => self.in_persist_file(path, &file, partitions),
            (None, None) => {
                let warning = path.filter(|_| file.host_id.is_some()).map(|path| {
                    printable(&format!(
                        "syslog-ng's persist file {} has no bookmark for these topics, so this is \
                         a first start. If syslog-ng has read them, stop now, and give `offtake \
                         offsets import` an older copy of that file",
                        path.display()
                    ))
                });
                Ok(HandOver {
                    warning,
                    ..HandOver::default()
                })
            }
        };
        let found = found.and_then(|found| {
            let last_start = telling_path.and_then(last_start);
            let began_ms = last_start
                .into_iter()
                .chain(self.earliest_processed(&found.offsets, partitions)?)
                .min();
            Ok(HandOver { began_ms, ..found })
        });
        found.map_err(|failure| ConnectorError::SourceRetry(failure.message()))
    }
}

impl SyslogNg {
    fn admin(&self) -> Result<Admin, FatalError> {
        Admin::new(&ProducerSettings::beside(&self.0.source))
    }

    /// The earliest time among the last records that were processed, where it matters. Unlike the
    /// persist file's own times, it outlasts a copy and a restart.
    fn earliest_processed(
        &self,
        offsets: &Positions,
        partitions: &[Partition],
    ) -> Result<Option<i64>, FatalError> {
        if self.0.source.start != Start::Latest
            || offsets.is_empty()
            || offsets.len() == partitions.len()
        {
            return Ok(None);
        }
        let processed = offsets
            .iter()
            .map(|(partition, next)| (partition.clone(), next.offset - 1))
            .collect();
        Ok(self.admin()?.times_at(&processed)?.into_values().min())
    }

    fn in_persist_file(
        &self,
        path: &Path,
        file: &PersistFile,
        partitions: &[Partition],
    ) -> Result<HandOver, FatalError> {
        // Under `subscribe` syslog-ng joins a generated group, though it keeps no offsets there.
        let (admin, mut member) = (self.admin()?, None);
        for group in admin.group_names()? {
            if member.is_none()
                && split_generated(&group).is_some_and(|(_, host)| Some(host) == file.host_id)
            {
                member = admin.reader_in_group(&group, partitions)?;
            }
        }
        Ok(HandOver {
            offsets: among(file.bookmarks(), partitions),
            place: format!("syslog-ng's persist file {}", path.display()),
            command: Some(OffsetsCommand::Import {
                file: path.to_string_lossy().into_owned(),
                sink: None,
            }),
            member,
            ..HandOver::default()
        })
    }

    /// Each host that runs the configuration has a group of its own.
    fn in_generated_group(
        &self,
        source: &str,
        own_host: Option<u32>,
        partitions: &[Partition],
    ) -> Result<HandOver, FatalError> {
        let (admin, mut own, mut others) = (self.admin()?, Vec::new(), Vec::new());
        for group in admin.group_names()? {
            let Some((named, host)) = split_generated(&group) else {
                continue;
            };
            // This host's under another name may be this source's, from before it was renamed.
            if named != source && Some(host) != own_host {
                continue;
            }
            let is_own = named == source && own_host.is_none_or(|own_host| own_host == host);
            match among(admin.offsets_of_group(&group)?, partitions) {
                offsets if offsets.is_empty() => {}
                offsets if is_own => own.push((group, offsets)),
                _ => others.push(group),
            }
        }
        if let [(group, offsets)] = &own[..] {
            return Ok(HandOver {
                offsets: offsets.clone(),
                place: format!("syslog-ng's group {group}"),
                command: Some(OffsetsCommand::Reset("--to group".into())),
                member: admin.reader_in_group(group, partitions)?,
                ..HandOver::default()
            });
        }
        let mut groups: Vec<_> = own
            .into_iter()
            .map(|(group, _)| group)
            .chain(others)
            .collect();
        if groups.is_empty() {
            return Ok(HandOver::default());
        }
        groups.sort();
        Ok(unreadable(format!(
            "nothing tells whether syslog-ng has kept this source's offsets in group {}. To go on \
             from one, name it as the source's `group.id`, or give `--persist-file` the file of \
             its host",
            groups.join(" or ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_group_tells_its_source_and_host() {
        assert_eq!(
            split_generated("s_bus#00a1b2c3d"),
            Some(("s_bus", 0x0a1b_2c3d))
        );
        assert_eq!(split_generated("s#x#12ffffffff"), Some(("s#x", u32::MAX)));
        assert_eq!(
            split_generated("#anon-source3#000000001"),
            Some(("#anon-source", 1))
        );
        for other in [
            "s_bus",
            "s_bus#0",
            "s_bus#0a1b2c3d",
            "s_bus#0a1b2c3dx",
            "s#0éééé0",
            "s#a00000001",
        ] {
            assert_eq!(split_generated(other), None, "{other}");
        }
    }
}
