//! `mode: upsert` and `mode: update`.

use std::collections::BTreeMap;

use serde_json::json;

use crate::mirror::{DIALECTS, Dialect, Mirror};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a text, n int DEFAULT 5 CHECK (n < 100))";
const ROWS: &str = "SELECT * FROM t ORDER BY 1";

#[test]
fn the_last_change_of_a_key_wins_at_every_batch_size() {
    for (dialect, size) in [1, 2, 3, 1000]
        .into_iter()
        .enumerate()
        .map(|(index, size)| (DIALECTS[index % 3], size))
    {
        let mirror = Mirror::new(dialect, TABLE, "");
        mirror.pipeline("mode: upsert", &format!("batch: {{records: {size}}}"));
        mirror.load([
            r#"{"id":1,"a":"x","n":1}"#,
            "1 =>",
            r#"{"id":1,"n":2}"#,
            r#"{"id":2,"a":"j"}"#,
            r#"{"id":2} =>"#,
        ]);
        mirror.expect(ROWS, &["1|NULL|2"]);
    }
}

#[test]
fn keys_compare_as_their_column_and_a_bad_record_spares_the_good_one_before_it() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, TABLE, "mode: upsert");
        mirror.load([
            r#"{"id":1,"a":"first","n":1}"#,
            r#"{"id":"01","a":"second","n":2}"#,
            r#"{"id":2,"a":"good","n":1}"#,
            r#"{"id":2,"a":"bad","n":100}"#,
            r#"{"id":3,"a":"good"}"#,
            r#"{"id":3,"n":"many"}"#,
            r#"{"a":"no key"}"#,
            r#"4 => {"a":"keyed by its record"}"#,
            "x =>",
        ]);
        mirror.expect(
            ROWS,
            &[
                "1|second|2",
                "2|good|1",
                "3|good|5",
                "4|keyed by its record|5",
            ],
        );
        mirror.expect_letters(&[
            (3, "refuses the row"),
            (5, "no number"),
            (6, "in the key"),
            (8, "no number"),
        ]);
    }
}

#[test]
fn keys_compare_by_the_databases_own_equality() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id numeric, c char(3), a text)",
        "mode: upsert, key: [id, c]",
    );
    mirror.load([
        r#"{"id":1.0,"c":"x","a":"old"}"#,
        r#"{"id":1.00,"c":"x  ","a":"new"}"#,
    ]);
    mirror.expect("SELECT a FROM t", &["new"]);
    let mirror = Mirror::new(
        Dialect::Sqlite,
        "CREATE TABLE t (id text PRIMARY KEY COLLATE NOCASE, a text)",
        "mode: upsert",
    );
    mirror.load([r#"{"id":"K","a":"old"}"#, r#"{"id":"k","a":"new"}"#]);
    mirror.expect("SELECT a FROM t", &["new"]);
    mirror.expect_letters(&[]);
}

#[test]
fn a_trigger_sees_the_net_change_and_defaults_of_every_kind_apply() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE DOMAIN label AS varchar(5) NOT NULL DEFAULT 'none';
         CREATE TABLE t (id int PRIMARY KEY, serial serial, a label, tags int[], doc json); CREATE TABLE seen (op text, a text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO seen VALUES (TG_OP, NEW.a); RETURN NEW; END$$;
         CREATE TRIGGER note BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE PROCEDURE note()",
        "",
    );
    mirror.pipeline("mode: upsert", "batch: {wait: 10s}");
    mirror.load([
        r#"{"id":1,"a":"x","tags":[1]}"#,
        r#"{"id":1,"a":"y","doc":{"k":1}}"#,
        r#"{"id":2}"#,
    ]);
    mirror.load([r#"{"id":1,"a":"w"}"#, r#"{"id":1,"a":"z"}"#]);
    mirror.expect(ROWS, &[r#"1|1|z|{1}|{"k":1}"#, "2|2|none|NULL|NULL"]);
    mirror.expect(
        "SELECT * FROM seen",
        &["INSERT|y", "INSERT|none", "UPDATE|z"],
    );
}

#[test]
fn rows_that_swap_a_unique_value_land_though_their_net_change_is_refused() {
    for dialect in DIALECTS {
        let table = "CREATE TABLE t (id int PRIMARY KEY, a text UNIQUE); INSERT INTO t VALUES (1, 'x'), (2, 'y')";
        let mirror = Mirror::new(dialect, table, "mode: upsert");
        mirror.load([
            r#"{"id":1,"a":"free"}"#,
            r#"{"id":2,"a":"x"}"#,
            r#"{"id":1,"a":"y"}"#,
        ]);
        mirror.expect(ROWS, &["1|y", "2|x"]);
        mirror.expect_letters(&[]);
    }
}

#[test]
fn a_missing_table_is_created_with_its_key_and_evolves() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "SELECT 1", "");
        mirror.pipeline(
            "mode: upsert, key: id, evolve: {max_columns: 3}, on_unknown_field: reject",
            "batch: {records: 1}",
        );
        let records = [
            r#"{"id":1,"a":1}"#,
            r#"{"id":2,"a":2,"b":"x"}"#,
            r#"{"id":3,"a":3}"#,
            r#"{"id":1,"c":1}"#,
        ];
        mirror
            .load(records)
            .says("added to table t: \"b\" text")
            .says("has the 3 columns");
        mirror.expect(ROWS, &["1|1|NULL", "2|2|x", "3|3|NULL"]);
        mirror.expect_letters(&[(3, "`c` has no column")]);
    }
}

#[test]
fn evolve_adds_a_column_within_one_batch_of_inserts() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (a int)", "evolve: true");
        mirror.load([r#"{"a":1}"#, r#"{"a":2,"b\"; --":1.50}"#, r#"{"a":3}"#]);
        mirror.expect(
            "SELECT a FROM t WHERE \"b\"\"; --\" = 1.5 OR a <> 2 ORDER BY 1",
            &["1", "2", "3"],
        );
    }
}

#[test]
fn settings_that_do_not_fit_the_table_stop_the_run_with_a_remedy() {
    let mirror = Mirror::new(Dialect::Postgres, "CREATE TABLE t (id int)", "mode: upsert");
    mirror
        .scene
        .run("run --until-end")
        .expect(2)
        .says("Name the columns as `sink.key`");
    mirror.pipeline("mode: upsert, key: di", "");
    mirror
        .scene
        .run("check --connect")
        .expect(2)
        .says("`key` names `di`");
    mirror.pipeline("version: id", "");
    mirror
        .scene
        .run("check")
        .expect(2)
        .says("no meaning under `mode: insert`");
}

#[test]
fn a_crash_inside_the_transaction_loses_and_repeats_nothing() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            &format!("{TABLE}; CREATE TABLE batches (n int)"),
            "",
        );
        mirror.pipeline(
            "mode: upsert, after_batch: 'INSERT INTO batches VALUES (1)'",
            "batch: {records: 2}",
        );
        mirror.send((0..6).map(|n| json!({"id": n % 2, "n": n}).to_string()));
        mirror.scene.crash_at("in-transaction:2");
        mirror.expect(ROWS, &["0|NULL|0", "1|NULL|1"]);
        mirror.scene.load();
        mirror.expect(ROWS, &["0|NULL|4", "1|NULL|5"]);
        mirror.expect("SELECT count(*) FROM batches", &["3"]);
    }
}

#[test]
fn a_few_changes_look_their_keys_up_and_do_not_scan_the_table() {
    for keys in ["", ", version: n", ", update_when: new.n > old.n"] {
        let filled = "INSERT INTO t SELECT generate_series(1, 20000), 'old', 1; ANALYZE t; CREATE TABLE scanned (n bigint)";
        let mirror = Mirror::new(Dialect::Postgres, &format!("{TABLE}; {filled}"), "");
        let note = "INSERT INTO scanned SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relid = 't'::regclass";
        mirror.pipeline(&format!("mode: upsert, after_batch: \"{note}\"{keys}"), "");
        mirror.load([r#"{"id":1,"n":2}"#, "2 =>", r#"{"id":0,"n":3}"#]);
        mirror.expect(
            "SELECT * FROM t WHERE id < 4 ORDER BY 1",
            &["0|NULL|3", "1|old|2", "3|old|1"],
        );
        mirror.expect("SELECT max(n) FROM scanned", &["0"]);
    }
}

/// Columns `a`, `b`, `c` and `v`. The outer `None` is a field that is absent.
type Fields = [Option<Option<u8>>; 4];

/// One target's settings, and their meaning for one record at a time.
#[derive(Clone, Copy, Debug)]
struct Model {
    is_update: bool,
    /// In place of all the rest but `skips_when_a_is_0`.
    skips_duplicates: bool,
    has_version: bool,
    updates_only_a: bool,
    updates_when_b_grows: bool,
    deletes_when_c_is_0: bool,
    skips_when_a_is_0: bool,
}

impl Model {
    fn keys(self) -> String {
        let chosen = [
            (self.is_update, "mode: update"),
            (!self.is_update && !self.skips_duplicates, "mode: upsert"),
            (self.skips_duplicates, "on_duplicate: skip"),
            (self.has_version, "version: v"),
            (self.updates_only_a, "update_columns: [a]"),
            (self.updates_when_b_grows, "update_when: new.b > old.b"),
            (self.deletes_when_c_is_0, "delete_when: c = 0"),
            (self.skips_when_a_is_0, "where: 'coalesce(a, 1) <> 0'"),
        ];
        chosen
            .iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, key)| *key)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn apply(self, table: &mut BTreeMap<u8, [Option<u8>; 4]>, id: u8, fields: Option<Fields>) {
        let Some(fields) = fields else {
            return table.retain(|key, _| *key != id || self.skips_duplicates);
        };
        let [a, b, c, v] = fields.map(Option::flatten);
        let stored = table.get(&id).copied();
        if (self.skips_when_a_is_0 && a == Some(0))
            || (self.has_version && stored.is_some_and(|row| row[3] > v))
        {
            return;
        }
        match stored {
            _ if self.deletes_when_c_is_0 && c == Some(0) => drop(table.remove(&id)),
            None if self.is_update => {}
            Some(_) if self.skips_duplicates => {}
            None => drop(table.insert(id, [a, fields[1].unwrap_or(Some(7)), c, v])),
            Some(row)
                if self.updates_when_b_grows
                    && b.zip(row[1]).is_none_or(|(new, old)| new <= old) => {}
            Some(row) => {
                let is_set = |column| {
                    !self.updates_only_a || column == 0 || (column == 3 && self.has_version)
                };
                let updated = std::array::from_fn(|column| {
                    fields[column]
                        .filter(|_| is_set(column))
                        .unwrap_or(row[column])
                });
                table.insert(id, updated);
            }
        }
    }
}

/// Every combination of settings has a table of its own, and one topic feeds them all.
fn agrees_with_the_model(dialect: Dialect, seed: u64, batch_size: usize, count: usize) {
    const IDS: u8 = 40;
    let mut random = fastrand::Rng::with_seed(seed);
    let model = |bits: u8| {
        let bit = |place: u8| bits >> place & 1 == 1;
        Model {
            is_update: bit(0),
            has_version: bit(1),
            updates_only_a: bit(2),
            updates_when_b_grows: bit(3),
            deletes_when_c_is_0: bit(4),
            skips_when_a_is_0: bit(5),
            skips_duplicates: bit(6),
        }
    };
    let models: Vec<_> = [0, 2, 64, 8, 96]
        .into_iter()
        .chain((0..10).map(|_| random.u8(..64)))
        .map(model)
        .collect();
    let (mut definitions, mut entries, mut tables) = (String::new(), Vec::new(), Vec::new());
    for (index, model) in models.iter().enumerate() {
        let constraint = if index % 3 == 2 { "" } else { "PRIMARY KEY" };
        let stored: Vec<_> = (0..IDS)
            .step_by(2)
            .map(|id| format!("({id}, 1, 1, 1, 2)"))
            .collect();
        definitions += &format!(
            "CREATE TABLE t{index} (id int {constraint}, a int, b int DEFAULT 7, c int, v int); INSERT INTO t{index} VALUES {};",
            stored.join(", ")
        );
        // Half of them are named by a field.
        let name = if index % 2 == 0 { "t" } else { "{.prefix}" };
        let key = if model.skips_duplicates && index % 3 != 2 {
            ""
        } else {
            "key: id, "
        };
        entries.push(format!("{{table: '{name}{index}', {key}{}}}", model.keys()));
        tables.push(
            (0..IDS)
                .step_by(2)
                .map(|id| (id, [1, 1, 1, 2].map(Some)))
                .collect::<BTreeMap<_, _>>(),
        );
    }
    let mirror = Mirror::new(dialect, &definitions, "");
    mirror.pipeline(
        &format!("tables: [{}]", entries.join(", ")),
        &format!("batch: {{records: {batch_size}}}"),
    );

    // Whole rows and rows without deletes take paths of their own.
    for (is_whole, has_tombstones) in [(true, true), (false, false), (false, true)] {
        let mut records = Vec::new();
        for _ in 0..count {
            let id = random.u8(..IDS).min(random.u8(..IDS));
            let mut field = || {
                (is_whole || random.bool()).then(|| Some(random.u8(..7)).filter(|&value| value < 6))
            };
            let fields = [field(), field(), field(), Some(Some(random.u8(..6)))];
            let fields = (!has_tombstones || random.u8(..6) > 0).then_some(fields);
            models
                .iter()
                .zip(&mut tables)
                .for_each(|(model, table)| model.apply(table, id, fields));
            let value = fields.map(|fields| {
                let given = ["a", "b", "c", "v"]
                    .iter()
                    .zip(fields)
                    .filter_map(|(name, value)| Some((*name, json!(value?))));
                json!(
                    given
                        .chain([("id", json!(id)), ("prefix", json!("t"))])
                        .collect::<BTreeMap<_, _>>()
                )
                .to_string()
            });
            let key = json!({"id": id, "prefix": "t"});
            records.push(format!("{key} => {}", value.unwrap_or_default()));
        }
        mirror.load(&records);
        for (index, (model, table)) in models.iter().zip(&tables).enumerate() {
            let text =
                |value: &Option<u8>| value.map_or("NULL".to_owned(), |value| value.to_string());
            let expected: Vec<_> = table
                .iter()
                .map(|(id, row)| format!("{id}|{}", row.each_ref().map(text).join("|")))
                .collect();
            let found = mirror.sql(&format!("SELECT * FROM t{index} ORDER BY id"));
            assert_eq!(
                found, expected,
                "{dialect:?}, seed {seed}, batches of {batch_size}, {model:?}"
            );
        }
    }
    mirror.expect_letters(&[]);
}

#[test]
fn any_batching_ends_as_one_record_at_a_time_would() {
    let first_seed = std::env::var("UPSERT_SEED").map_or(0, |seed| seed.parse().unwrap());
    let cases = DIALECTS
        .into_iter()
        .flat_map(|dialect| [(dialect, 1, 10), (dialect, 13, 65), (dialect, 1000, 200)]);
    for (seed, (dialect, batch_size, count)) in (first_seed..).zip(cases) {
        agrees_with_the_model(dialect, seed, batch_size, count);
    }
}

#[test]
fn a_setting_finds_its_column_in_any_case_as_a_field_does() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        r#"CREATE TABLE t ("Größe" int UNIQUE, n int)"#,
        "mode: upsert, key: [GRÖßE]",
    );
    mirror.send([r#"{"GRÖßE":1,"n":1}"#, r#"{"größe":1,"n":2}"#]);
    mirror.scene.load();
    assert_eq!(mirror.scene.sql("SELECT n FROM t"), ["2"]);
}
