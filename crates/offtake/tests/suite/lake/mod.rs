//! Parquet, buckets and Iceberg, on MinIO and Iceberg's own catalog. PyArrow and PyIceberg read back.

mod bucket;
mod catalog_logins;
mod columns;
mod commands;
mod connectors;
mod credentials;
mod iceberg_commits;
mod iceberg_tables;
mod rotation;
mod stored;
mod text;
mod values;

use std::ops::Deref;

use offtake_testkit::checker::{EXACTLY_ONCE, Verdict};
use offtake_testkit::lake::s3_keys;
use offtake_testkit::{HttpProxy, Lake, Process, wait_until};

use crate::scene::Scene;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Folder,
    Bucket,
    Iceberg,
}

/// A pipeline into the lake, which it reaches through proxies.
struct Site {
    scene: Scene<'static>,
    kind: Kind,
    store: HttpProxy,
    catalog: HttpProxy,
}

impl Deref for Site {
    type Target = Scene<'static>;

    fn deref(&self) -> &Scene<'static> {
        &self.scene
    }
}

const GROUP: &str = "strategy: subscribe, group: $TOPIC, properties: {session.timeout.ms: 6000, heartbeat.interval.ms: 300}";

impl Site {
    /// `keys` are further keys of the sink.
    fn new(kind: Kind, partitions: i32, keys: &str) -> Self {
        let lake = Lake::shared();
        let catalog = if kind == Kind::Iceberg {
            lake.catalog().port
        } else {
            0
        };
        let site = Self {
            scene: Scene::new(partitions),
            kind,
            store: HttpProxy::to(lake.store.port),
            catalog: HttpProxy::to(catalog),
        };
        site.configure("", keys, "");
        site
    }

    /// A bucket's lines or a table, committed several times a second.
    fn quick(kind: Kind, partitions: i32) -> Self {
        Self::new(kind, partitions, quick_keys(kind))
    }

    /// Files are Parquet unless `keys` say otherwise. `$PLACE` in them is the folder or the prefix.
    fn configure(&self, source: &str, keys: &str, rest: &str) {
        let own = match self.kind {
            Kind::Iceberg => [
                "kind: iceberg".to_owned(),
                format!("catalog: {{url: '{}'}}", self.catalog.url),
                format!("table: {}", self.place()),
            ],
            _ => ["kind: file", "path: '$PLACE'", "encoding: parquet"].map(String::from),
        };
        let s3 = (self.kind != Kind::Folder).then(|| s3_keys(&self.store.url));
        let is_given = |entry: &String| keys.contains(entry.split(' ').next().unwrap());
        let mut sink: Vec<_> = own
            .into_iter()
            .chain(s3)
            .filter(|entry| !is_given(entry))
            .collect();
        sink.push(keys.to_owned());
        let rest = &format!("dead_letters: {{path: letters.jsonl}}\n{rest}");
        self.pipeline(
            source,
            &sink.join(", ").replace("$PLACE", &self.place()),
            rest,
        );
    }

    /// The folder, the prefix or the table.
    fn place(&self) -> String {
        match self.kind {
            Kind::Folder => self.path("out").display().to_string(),
            Kind::Bucket => format!("s3://lake/{}", self.topic),
            Kind::Iceberg => format!("{0}.{0}", self.topic),
        }
    }

    /// Runs a snippet that has `place`, and for a table `table()`.
    #[track_caller]
    fn python(&self, code: &str) -> Vec<String> {
        let mut lines = code
            .lines()
            .filter(|line| !line.trim().is_empty())
            .peekable();
        let indent = lines
            .peek()
            .map_or(0, |line| line.len() - line.trim_start().len());
        let code: String = lines.map(|line| format!("{}\n", &line[indent..])).collect();
        let prelude = format!(
            "place = '{}'\ntable = lambda: catalog().load_table(place)",
            self.place()
        );
        Lake::shared().python(&format!("{prelude}\n{code}"))
    }

    /// In the order of writing.
    #[track_caller]
    fn landed(&self) -> Vec<String> {
        match self.kind {
            Kind::Iceberg => Lake::shared().rows(&self.place()),
            _ => Lake::shared().lines(&self.place()),
        }
    }

    /// As a user's reader gives them, sorted by `id`.
    #[track_caller]
    fn rows(&self) -> Vec<String> {
        self.python(&format!("show({}.sort_by('id'))", self.as_arrow()))
    }

    /// Python for all rows as an Arrow table.
    fn as_arrow(&self) -> &'static str {
        match self.kind {
            Kind::Iceberg => "table().scan().to_arrow()",
            _ => "dataset(place).to_table()",
        }
    }

    #[track_caller]
    fn files(&self) -> Vec<String> {
        let list = if self.kind == Kind::Iceberg {
            "table_files"
        } else {
            "files"
        };
        self.python(&format!("for path in {list}(place): print(path)"))
    }

    #[track_caller]
    fn await_landed(&self) {
        wait_until("all has landed", || self.judge(&self.landed()).lost == 0);
    }

    #[track_caller]
    fn expect_each_once(&self) {
        assert_eq!(self.judge(&self.landed()), EXACTLY_ONCE);
    }

    /// For files whose names do not tell their order.
    #[track_caller]
    fn expect_each_once_in_any_order(&self) {
        assert_eq!(
            Verdict {
                reordered: 0,
                ..self.judge(&self.landed())
            },
            EXACTLY_ONCE
        );
    }

    /// The errors of the dead letters.
    fn dead_letters(&self) -> Vec<String> {
        let letters = self.read("letters.jsonl");
        let error = |line| {
            crate::scene::json(line)["error"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        letters.lines().map(error).collect()
    }

    /// Runs the same pipeline as another machine would, with a `data_dir` of its own.
    fn other_machine(&self, name: &str, words: &str) -> std::process::Command {
        let file = self.path(&format!("{name}/p.yaml"));
        std::fs::create_dir_all(self.path(name)).unwrap();
        std::fs::write(&file, self.read("p.yaml")).unwrap();
        let mut command = crate::scene::offtake();
        command.args(words.split(' ')).arg(file);
        command
    }

    /// Starts a run, and returns once it has frozen at `point`.
    fn frozen_at(&self, point: &str) -> Process {
        let process = Process::start(
            self.command("run")
                .env("OFFTAKE_FAIL_POINT", format!("{point}:freeze")),
        );
        wait_until("the instance freezes", || process.is_frozen());
        process
    }
}

fn quick_keys(kind: Kind) -> &'static str {
    match kind {
        Kind::Iceberg => "commit_every: 100ms",
        _ => "encoding: jsonl, roll: {every: 100ms}",
    }
}
