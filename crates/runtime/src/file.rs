//! A pipeline file, read and checked. Every use of the runtime starts here.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offtake_config::{Diagnostic, Environment, IncludedFiles, Loaded, Plan};
use offtake_core::{FatalError, ImportOrigin, Secret};
use offtake_import::{ConfigFormat, ImportContext};

use crate::folder;
use crate::released::Tool;
use crate::sink_kinds::SINK_KINDS;

/// A pipeline file, or a folder of them, that has no errors.
#[derive(Clone, Debug)]
pub struct PipelineFile {
    pub(crate) pipelines: Vec<Pipeline>,
    pub(crate) warnings: Vec<Diagnostic>,
    pub(crate) imported: Option<String>,
    /// Those that were read, if this is a folder.
    pub(crate) files: Vec<PathBuf>,
}

/// How a file is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Overrides the file's own.
    pub data_dir: Option<PathBuf>,
    /// Whose file it is. `None` leaves that to `tool`, and then tells it from the file's content.
    pub format: Option<ConfigFormat>,
    /// As `format`, which wins over it and can also name tools that are added later.
    pub tool: Option<Tool>,
    /// The values of a GPSS file's `{{name}}` variables, or single properties of a Kafka Connect
    /// worker.
    pub parameters: Vec<(String, String)>,
    /// syslog-ng's, if it is in none of the usual places.
    pub persist_file: Option<PathBuf>,
    /// The properties of the Kafka Connect worker that has run a connector.
    pub worker_file: Option<PathBuf>,
}

impl LoadOptions {
    pub(crate) fn format_of(&self, text: &str) -> ConfigFormat {
        self.format
            .or(self.tool.map(ConfigFormat::from))
            .unwrap_or_else(|| ConfigFormat::of(text))
    }
}

/// One pipeline of a file. Two are equal if they would run alike.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub(crate) plan: Plan,
    pub(crate) text: Arc<PipelineText>,
    /// The flags without which a command that an error suggests would find other positions.
    flags: Vec<(&'static str, String)>,
}

/// A pipeline file as it was when it was read, whatever has become of it since.
#[derive(Clone, Debug)]
pub(crate) struct PipelineText {
    text: Secret,
    path: PathBuf,
    /// Overrides the file's own.
    data_dir: Option<PathBuf>,
    pub included: IncludedFiles,
}

impl PipelineText {
    fn new(text: &str, path: &Path, options: &LoadOptions) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self {
            text: Secret(text.to_owned()),
            path: absolute(path),
            data_dir: options.data_dir.as_deref().map(absolute),
            included: IncludedFiles::default(),
        }
    }

    fn read_with(&mut self, read: impl FnOnce(&Environment<'_>) -> Loaded) -> Loaded {
        let environment = Environment {
            sink_kinds: SINK_KINDS,
            check_jq: &offtake_process::check_jq,
            variable: &variable,
            included: std::mem::take(&mut self.included).into(),
            load_schema: offtake_formats::load_schema,
            check_broker_value: &crate::embedded::check_value,
            data_dir: self.data_dir.clone(),
        };
        let loaded = read(&environment);
        self.included = environment.included.into_inner();
        loaded
    }

    pub fn read_again(&mut self) -> Loaded {
        let (text, path) = (self.text.clone(), self.path.clone());
        self.read_with(|environment| offtake_config::parse(&text.0, &path, environment))
    }
}

impl PartialEq for Pipeline {
    fn eq(&self, other: &Self) -> bool {
        self.plan == other.plan
    }
}

/// All that is wrong with a pipeline file, in the order of its lines, warnings included.
#[derive(Clone, Debug)]
pub struct Faults(pub(crate) Vec<Diagnostic>);

fn variable(name: &str) -> Option<String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return None;
    }
    std::env::var(name).ok()
}

impl PipelineFile {
    /// Reads and checks a file, or all pipeline files in a folder, without connecting to anything.
    /// `data_dir` overrides the file's own.
    pub fn load(path: impl AsRef<Path>, data_dir: Option<&Path>) -> Result<Self, Faults> {
        Self::load_with(
            path,
            &LoadOptions {
                data_dir: data_dir.map(Path::to_owned),
                ..LoadOptions::default()
            },
        )
    }

    /// As [`Self::load`]. Both also take a Kafka Connect, syslog-ng, Bruco or GPSS configuration.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Faults> {
        Self::load_path(path.as_ref(), options, &[])
    }

    /// As [`Self::load_with`], for a reload. A file of the folder that has been read as a pipeline
    /// file and no longer looks like one, as while it is being written, is a fault.
    pub fn load_again(
        &self,
        path: impl AsRef<Path>,
        options: &LoadOptions,
    ) -> Result<Self, Faults> {
        Self::load_path(path.as_ref(), options, &self.files)
    }

    fn load_path(path: &Path, options: &LoadOptions, known: &[PathBuf]) -> Result<Self, Faults> {
        if folder::is_folder_of_pipelines(path, options) {
            folder::load(path, options, known)
        } else {
            Self::load_file(path, options)
        }
    }

    pub(crate) fn load_file(path: &Path, options: &LoadOptions) -> Result<Self, Faults> {
        let path = &offtake_import::file_at(path);
        let text = offtake_config::read_text(path)
            .map_err(|why| Faults(vec![Diagnostic::of_file(path, &why)]))?;
        let context = ImportContext {
            path,
            data_dir: options.data_dir.as_deref(),
            parameters: &options.parameters,
            persist_file: options.persist_file.as_deref(),
            worker_file: options.worker_file.as_deref(),
            variable: &variable,
            reads_files: true,
        };
        let format = options.format_of(&text);
        let Some(imported) = format.import(&text, &context) else {
            return Self::read(&text, path, options, |environment| {
                offtake_config::parse(&text, path, environment)
            });
        };
        let imported = imported.map_err(Faults)?;
        let mut file = Self::read(&imported.text, path, options, |environment| {
            imported.load(environment)
        })?;
        let origin = ImportOrigin {
            syslog_ng_file: (format == ConfigFormat::SyslogNg)
                .then(|| path.canonicalize().unwrap_or_else(|_| path.clone())),
            pipelines: file
                .pipelines
                .iter()
                .map(|pipeline| pipeline.name().to_owned())
                .collect(),
            corrections: imported.corrections,
        };
        for pipeline in &mut file.pipelines {
            pipeline.plan.origin = origin.clone();
        }
        Ok(Self {
            imported: Some(imported.text),
            ..file
        })
    }

    /// The pipeline file that another tool's configuration came to.
    pub fn imported(&self) -> Option<&str> {
        self.imported.as_deref()
    }

    /// Checks the text of a pipeline file. Relative paths start at `folder`.
    pub fn parse(text: &str, folder: impl AsRef<Path>) -> Result<Self, Faults> {
        let path = &folder.as_ref().join("pipeline");
        Self::read(text, path, &LoadOptions::default(), |environment| {
            offtake_config::parse(text, path, environment)
        })
    }

    /// The JSON Schema of pipeline files, for editors.
    pub fn json_schema() -> String {
        format!("{:#}", offtake_config::json_schema(SINK_KINDS))
    }

    fn read(
        text: &str,
        path: &Path,
        options: &LoadOptions,
        read: impl FnOnce(&Environment<'_>) -> Loaded,
    ) -> Result<Self, Faults> {
        let mut text = PipelineText::new(text, path, options);
        let loaded = text.read_with(read);
        let text = Arc::new(text);
        if loaded.plans.is_empty() {
            return Err(Faults(loaded.diagnostics));
        }
        let has_several = loaded.plans.len() > 1;
        let pipeline = |plan: Plan| {
            let paths = [
                ("--data-dir", &options.data_dir),
                ("--persist-file", &options.persist_file),
                ("--worker", &options.worker_file),
            ];
            let flags = paths
                .into_iter()
                .filter_map(|(flag, path)| {
                    Some((flag, path.as_ref()?.to_string_lossy().into_owned()))
                })
                .collect();
            let mut pipeline = Pipeline {
                plan,
                text: text.clone(),
                flags,
            };
            if has_several {
                pipeline.name_in_commands();
            }
            pipeline
        };
        Ok(Self {
            pipelines: loaded.plans.into_iter().map(pipeline).collect(),
            warnings: loaded.diagnostics,
            imported: None,
            files: Vec::new(),
        })
    }

    /// There is at least one.
    pub fn pipelines(&self) -> &[Pipeline] {
        &self.pipelines
    }

    /// The same with one of its pipelines alone, or `None` if it has none of this name.
    pub fn only(&self, name: &str) -> Option<Self> {
        let pipeline = self.pipelines.iter().find(|it| it.name() == name)?;
        Some(Self {
            pipelines: vec![pipeline.clone()],
            ..self.clone()
        })
    }

    /// Whether this is a folder of pipeline files.
    pub fn is_folder(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

impl Pipeline {
    /// For one of several.
    pub(crate) fn name_in_commands(&mut self) {
        let flag = ("--pipeline", self.plan.name.clone());
        if !self.flags.contains(&flag) {
            self.flags.push(flag);
        }
    }

    /// Completes the commands that `error` suggests.
    pub(crate) fn with_flags(&self, error: FatalError) -> FatalError {
        self.flags
            .iter()
            .fold(error, |error, (flag, value)| error.with_flag(flag, value))
    }

    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// Whether this pipeline may go on from the positions of `other`, which must then end before it
    /// starts.
    pub fn may_continue(&self, other: &Self) -> bool {
        self.name() == other.name()
            || crate::renamed_source::may_be_former_name(&self.plan, other.name())
    }

    /// Whether this pipeline may write to a topic that `other` reads.
    pub fn feeds(&self, other: &Self) -> bool {
        let (own, read) = (&self.plan.source.topics, &other.plan.source);
        self.plan
            .sinks
            .kafka_outputs()
            .filter(|sink| sink.producer.is_at(&read.brokers))
            .any(|sink| {
                let is_read = |name| {
                    read.topics
                        .has_topic(&sink.topic.render(|piece| own.fill(piece, name)))
                };
                // What a pattern brings is not known yet.
                if sink.topic.is_fixed() {
                    is_read("")
                } else {
                    own.has_pattern() || own.exact_names().any(is_read)
                }
            })
    }

    /// Whether the pipeline's output is this process's standard output.
    pub fn writes_to_stdout(&self) -> bool {
        self.plan
            .sinks
            .each_capabilities()
            .any(|sink| sink.output == offtake_sink::OutputKind::Stdout)
    }
}

impl Faults {
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|diagnostic| writeln!(f, "{}", diagnostic.render(false)))
    }
}

impl std::error::Error for Faults {}

// The first release had these, and the factories behind `dyn` would hide them. A factory holds only
// settings.
impl std::panic::UnwindSafe for Pipeline {}
impl std::panic::RefUnwindSafe for Pipeline {}
