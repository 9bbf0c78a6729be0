//! One Python process, which is replaced when it dies or hangs. `worker.py` describes the wire.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use offtake_core::{FatalError, Partition, Processed, PythonSettings, Record};
use offtake_formats::TypeCarrier;

use crate::error::{Exception, StepError, WorkerExit};
use crate::output::reject;

const SCRIPT: &str = include_str!("worker.py");
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// Importing a handler may take longer than any call of it.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// Answers are held back this long at most, to be sent together.
const FLUSH_SLACK: Duration = Duration::from_millis(100);
/// How often a record may take a worker down when it is alone, before it is a bad record.
const TRIES_ALONE: u8 = 2;

const DROPPED: u8 = 0;
const VALUE: u8 = 1;
const REWRITTEN: u8 = 2;

fn length_of(bytes: Option<&[u8]>) -> [u8; 4] {
    bytes.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes()
}

#[derive(Default)]
pub struct Calls {
    data: Vec<u8>,
    ends: Vec<usize>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn push(&mut self, partition: &Partition, record: &Record<'_>) {
        let (start, out) = (self.data.len(), &mut self.data);
        out.extend_from_slice(&[0; 4]);
        out.extend_from_slice(&length_of(record.value));
        out.extend_from_slice(record.value.unwrap_or_default());
        out.extend_from_slice(&partition.number.to_le_bytes());
        out.extend_from_slice(&record.meta.offset.to_le_bytes());
        out.extend_from_slice(&record.meta.timestamp_ms.to_le_bytes());
        for field in [Some(partition.topic.as_bytes()), record.key]
            .into_iter()
            .chain(record.headers.flat_map(|(name, value)| [Some(name), value]))
        {
            out.extend_from_slice(&length_of(field));
            out.extend_from_slice(field.unwrap_or_default());
        }
        let length = length_of(Some(&out[start..]));
        out[start..start + 4].copy_from_slice(&length);
        self.ends.push(out.len());
    }

    fn bytes(&self, calls: &Range<usize>) -> &[u8] {
        &self.data[calls
            .start
            .checked_sub(1)
            .map_or(0, |before| self.ends[before])..self.ends[calls.end - 1]]
    }
}

/// What the worker sent for one call.
pub struct Reply {
    kind: u8,
    bytes: Vec<u8>,
}

pub enum Answer {
    Reply(Reply),
    /// The call took its worker down each time.
    Lost(Box<WorkerExit>),
}

impl Answer {
    pub fn apply(self, out: &mut Processed, record: &Record<'_>, carrier: &mut TypeCarrier) {
        match self {
            Self::Reply(reply) => reply.apply(out, record, carrier),
            Self::Lost(exit) => reject(out, record, StepError::WorkerLost(exit)),
        }
    }
}

impl Reply {
    /// For a reply that reports a failure.
    fn exception(&self) -> Exception {
        let text = String::from_utf8_lossy(&self.bytes);
        let (type_name, traceback) = text.split_once('\0').unwrap_or((&text, ""));
        Exception {
            type_name: type_name.to_owned(),
            traceback: traceback.trim_end().to_owned(),
        }
    }

    fn apply(self, out: &mut Processed, record: &Record<'_>, carrier: &mut TypeCarrier) {
        let mut rest = &self.bytes[..];
        let mut field = || {
            let length = i32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(
                usize::try_from(length)
                    .ok()
                    .and_then(|length| rest.split_off(..length)),
            )
        };
        match self.kind {
            DROPPED => {}
            VALUE => {
                let types = carrier.of_output(record, &self.bytes);
                out.push_typed(record, Some(&self.bytes), types)
            }
            REWRITTEN => {
                let (value, key) = (field().flatten(), field().flatten());
                out.origins.push(record.index);
                out.batch.push(record.meta, key, value);
                out.batch
                    .push_types(value.and_then(|value| carrier.of_output(record, value)));
                while let Some((name, value)) = field().zip(field()) {
                    out.batch.push_header(name.unwrap_or_default(), value);
                }
            }
            _ => reject(out, record, StepError::Raised(Box::new(self.exception()))),
        }
    }
}

struct ChildProcess {
    child: Child,
    channel: BufReader<UnixStream>,
}

impl ChildProcess {
    fn read_reply(&mut self) -> io::Result<Reply> {
        let mut head = [0; 5];
        self.channel.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let length = Some(u32::from_le_bytes(length) as usize)
            .filter(|&length| length <= MAX_ANSWER_BYTES)
            .ok_or(ErrorKind::InvalidData)?;
        let mut bytes = vec![0; length];
        self.channel.read_exact(&mut bytes)?;
        Ok(Reply { kind, bytes })
    }

    fn exchange(
        &mut self,
        calls: &Calls,
        range: Range<usize>,
        answers: &mut Vec<Answer>,
    ) -> io::Result<()> {
        let request = calls.bytes(&range);
        let mut channel = self.channel.get_ref();
        channel.write_all(&length_of(Some(request)))?;
        channel.write_all(request)?;
        for _ in range {
            answers.push(Answer::Reply(self.read_reply()?));
        }
        Ok(())
    }

    /// Ends the process, and says what became of it.
    fn end(mut self, error: &io::Error, timeout: Duration) -> WorkerExit {
        let _ = self.child.kill();
        match (error.kind(), self.child.wait()) {
            (ErrorKind::WouldBlock | ErrorKind::TimedOut, _) => WorkerExit::TimedOut { timeout },
            (ErrorKind::InvalidData, _) => WorkerExit::AnswerTooLarge,
            (_, status) => WorkerExit::Died {
                status: status.map_or_else(|error| error.to_string(), |status| status.to_string()),
            },
        }
    }
}

pub struct PythonWorker {
    settings: PythonSettings,
    number: usize,
    process: Option<ChildProcess>,
}

impl PythonWorker {
    pub fn new(settings: PythonSettings, number: usize) -> Self {
        Self {
            settings,
            number,
            process: None,
        }
    }

    pub fn start(&mut self) -> Result<(), FatalError> {
        let PythonSettings {
            path,
            interpreter,
            environment,
            timeout,
            follows_bruco,
        } = &self.settings;
        let spawn = || {
            // A socket of its own, so that nothing that the handler prints can get into it.
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(START_TIMEOUT))?;
            ours.set_write_timeout(Some(START_TIMEOUT))?;
            let child = Command::new(interpreter)
                .args(["-u", "-c", SCRIPT])
                .arg(path)
                .arg(format!("worker-{}", self.number))
                .args([if *follows_bruco { "bruco" } else { "offtake" }])
                .envs(environment.iter().map(|(name, value)| (name, &value.0)))
                .current_dir(path.parent().unwrap_or(path))
                .stdin(OwnedFd::from(theirs))
                .stdout(io::stderr())
                // Ctrl-C is for Offtake, which still needs the answers in flight.
                .process_group(0)
                .spawn()?;
            io::Result::Ok(ChildProcess {
                child,
                channel: BufReader::with_capacity(1 << 16, ours),
            })
        };
        let mut process = spawn().map_err(|error| {
            FatalError::usage(format!(
                "cannot run {}: {error}. Install Python, or set `interpreter`",
                interpreter.display()
            ))
        })?;
        let handshake = process.read_reply().and_then(|answer| {
            process
                .channel
                .get_ref()
                .set_read_timeout(Some(*timeout + FLUSH_SLACK))
                .map(|()| answer)
        });
        let why = match handshake {
            Ok(Reply { kind: DROPPED, .. }) => {
                self.process = Some(process);
                return Ok(());
            }
            Ok(failure) => {
                process.end(&ErrorKind::Other.into(), START_TIMEOUT);
                failure.exception().to_string()
            }
            Err(error) => format!("Python {}", process.end(&error, START_TIMEOUT)),
        };
        Err(FatalError::usage(format!(
            "cannot load the handler {} with {}: {why}",
            path.display(),
            interpreter.display()
        )))
    }

    /// One answer for each call. After a worker is lost, the calls go one by one until the one that
    /// did it is found.
    pub fn answer(&mut self, calls: &Calls) -> Result<Vec<Answer>, FatalError> {
        let mut answers = Vec::with_capacity(calls.ends.len());
        // `Some` while calls go one by one: how often the current one has taken a worker down.
        let mut failures_alone: Option<u8> = None;
        while answers.len() < calls.ends.len() {
            let Some(mut process) = self.process.take() else {
                self.start()?;
                continue;
            };
            let end = if failures_alone.is_some() {
                answers.len() + 1
            } else {
                calls.ends.len()
            };
            let Err(error) = process.exchange(calls, answers.len()..end, &mut answers) else {
                self.process = Some(process);
                if let Some(failures) = &mut failures_alone {
                    *failures = 0;
                }
                continue;
            };
            let exit = process.end(&error, self.settings.timeout);
            tracing::warn!("Python worker-{} {exit}; replacing it", self.number);
            let failures = failures_alone.map_or(0, |failures| failures + 1);
            if failures == TRIES_ALONE {
                answers.push(Answer::Lost(Box::new(exit)));
                failures_alone = None;
            } else {
                failures_alone = Some(failures);
            }
        }
        Ok(answers)
    }
}

impl Drop for PythonWorker {
    fn drop(&mut self) {
        // The closed channel ends the process, which may run its `atexit` functions first.
        if let Some(ChildProcess { mut child, channel }) = self.process.take() {
            drop(channel);
            let _ = child.wait();
        }
    }
}
