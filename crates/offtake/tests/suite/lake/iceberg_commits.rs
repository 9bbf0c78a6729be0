//! A table's commit protocol, beside other writers and under an operator's acts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use offtake_testkit::checker::Verdict;
use offtake_testkit::{Loss, Message, Process, Upstream};

use super::{Kind, Site};

/// As another engine would, it adds a snapshot without rows.
const OTHER_COMMIT: &str = "
    with table().transaction() as change, change.update_snapshot().fast_append():
        pass";

/// Commits with these rows, one after the other.
fn loaded(commits: usize) -> Site {
    let site = Site::quick(Kind::Iceberg, 1);
    for _ in 0..commits {
        site.feed(10);
        site.load();
    }
    site
}

fn data_objects(site: &Site) -> usize {
    site.python(&format!(
        "print(len(objects('warehouse/{0}/{0}/data/')))",
        site.topic
    ))[0]
        .parse()
        .unwrap()
}

#[test]
fn a_commit_whose_answer_is_lost_or_wrong_lands_once_and_nothing_is_deleted() {
    type Harm = fn(&Message, Upstream) -> Option<Message>;
    let cases: [Harm; 6] = [
        |request, server| server.lose(request, Loss::Answer),
        |request, server| server.lose(request, Loss::Request),
        // Something on the way sends it again, and that gets a 409.
        |request, server| server.send(request).and(server.send(request)),
        |request, server| server.send(request).and(Message::answer(500, "")),
        |_, _| Message::answer(503, ""),
        |_, _| Message::answer(429, ""),
    ];
    for delivery in ["exactly-once", "at-least-once"] {
        let site = Site::new(Kind::Iceberg, 1, "");
        site.configure("", "", &format!("delivery: {delivery}"));
        for (index, harm) in cases.into_iter().enumerate() {
            let commits = Arc::new(AtomicU32::new(0));
            let counted = commits.clone();
            site.catalog.handle(move |request, server| {
                match request.is_commit() && counted.fetch_add(1, SeqCst) == 0 {
                    true => harm(&request, server),
                    false => server.send(&request),
                }
            });
            site.feed(10);
            site.load();
            site.expect_each_once();
            assert!(
                commits.load(SeqCst) > 0 && data_objects(&site) == index + 1,
                "case {index}"
            );
        }
    }
}

#[test]
fn after_another_engine_s_commit_the_same_files_are_committed_on_top_of_it() {
    let site = Site::quick(Kind::Iceberg, 1);
    site.feed(10);
    let running = site.frozen_at("before-snapshot:2");
    site.python(
        "table().append(pa.Table.from_pylist([{'p': 0, 'n': 99}], table().schema().as_arrow()))",
    );
    running.signal("CONT");
    site.await_landed();
    running.terminate();
    assert_eq!(
        site.judge(&site.landed()),
        Verdict {
            changed: 1,
            ..Verdict::default()
        }
    );
    assert_eq!(data_objects(&site), 2);
    let counts =
        "print(table().scan().count(), table().current_snapshot().summary['total-records'])";
    assert_eq!(site.python(counts), ["11 11"]);
}

#[test]
fn after_compaction_and_expiry_the_property_alone_tells_where_to_go_on() {
    let site = loaded(2);
    site.python(
        "
        table().overwrite(table().scan().to_arrow().sort_by('n'))
        old = [it.snapshot_id for it in table().snapshots() if it != table().current_snapshot()]
        table().maintenance.expire_snapshots().by_ids(old).commit()",
    );
    assert_eq!(site.python("print(len(table().snapshots()))"), ["1"]);
    site.feed(10);
    Process::start(&mut site.other_machine("other", "run --until-end"))
        .wait()
        .expect(0);
    site.expect_each_once();
    site.run("audit").expect(0);
}

#[test]
fn a_rollback_stops_the_run_and_one_command_loads_what_it_took_back() {
    let site = loaded(1);
    let first = site
        .python("print(table().current_snapshot().snapshot_id)")
        .remove(0);
    let running = site.start_reading();
    site.feed(10);
    site.await_landed();
    site.python(&format!(
        "table().manage_snapshots().rollback_to_snapshot({first}).commit()"
    ));
    site.python(OTHER_COMMIT);
    site.feed(10);
    running.wait().expect(3).says("was rolled back");
    site.run("run --until-end")
        .expect(3)
        .says("was rolled back")
        .says("--to saved");
    site.run("offsets reset --to saved").expect(0);
    site.load();
    site.expect_each_once();
}

#[test]
fn a_table_that_is_dropped_and_made_again_stops_the_run() {
    let site = loaded(1);
    let running = site.start_reading();
    site.python(
        "
        schema = table().schema()
        catalog().drop_table(place)
        catalog().create_table(place, schema)",
    );
    site.feed(10);
    running.wait().expect(3).says("was dropped");
    site.run("run --until-end")
        .expect(3)
        .says("once had positions");
    site.run("offsets reset --to earliest").expect(0);
    site.load();
    site.expect_each_once();
}

#[test]
fn a_table_that_is_replaced_or_has_lost_its_property_stops_the_run() {
    let site = loaded(1);
    let stops = |why: &str| {
        Process::start(&mut site.other_machine("other", "run --until-end"))
            .wait()
            .expect(3)
            .says(why)
    };
    site.python(&format!(
        "table().transaction().remove_properties('offtake.positions.{}').commit_transaction()",
        site.topic
    ));
    stops("has lost offtake.positions.");
    site.run("offsets reset --to saved").expect(0);
    site.load().says(" 0 rows");

    // As CREATE OR REPLACE does, this keeps the property and starts a history without a parent.
    site.python(
        "
        from pyiceberg.table.update import RemoveSnapshotRefUpdate
        catalog().commit_table(table(), (), (RemoveSnapshotRefUpdate(ref_name='main'),))",
    );
    stops("was replaced or rolled back");
    site.python(OTHER_COMMIT);
    stops("was replaced or rolled back");
    site.run("offsets reset --to earliest").expect(0);
    site.load();
    site.expect_each_once();
}

#[test]
fn many_commits_leave_few_manifests_and_snapshots_and_an_idle_pipeline_makes_none() {
    for version in [1, 2, 3] {
        let site = Site::new(Kind::Iceberg, 1, "");
        site.configure("", "commit_every: 1ms", "batch: {records: 1}");
        site.python(&format!(
            "
            import requests
            catalog().create_namespace(place.split('.')[0])
            fields = [dict(id=id, name=name, required=False, type='long') for id, name in enumerate('pn', 1)]
            properties = {{'format-version': '{version}', 'history.expire.max-snapshot-age-ms': '1', 'history.expire.min-snapshots-to-keep': '5'}}
            request = dict(name=place.split('.')[1], schema=dict(type='struct', fields=fields), properties=properties)
            requests.post(f'{{CATALOG}}/v1/namespaces/{}/tables', json=request).raise_for_status()",
            site.topic
        ));
        site.feed(5);
        site.load();
        let tag = "
            import requests
            tag = dict(action='set-snapshot-ref', type='tag', **{'ref-name': 'kept', 'snapshot-id': table().current_snapshot().snapshot_id})
            requests.post(CATALOG + '/v1/namespaces/{}/tables/{}'.format(*place.split('.')), json=dict(requirements=[], updates=[tag])).raise_for_status()";
        site.python(tag);
        site.feed(65);
        let running = site.start_reading();
        site.await_landed();
        let location = "print(table().metadata_location)";
        let before = site.python(location);
        std::thread::sleep(std::time::Duration::from_secs(1));
        running.terminate();
        assert_eq!(site.python(location), before);

        site.expect_each_once_in_any_order();
        let counts = site.python(
            "
            now = table()
            listed = {it.manifest_list for it in now.snapshots()} | {m.manifest_path for it in now.snapshots() for m in it.manifests(now.io)}
            stored = {'s3://lake/' + key for key in objects(now.location().split('/', 3)[3] + '/metadata/') if key.endswith('.avro')}
            print(len(now.snapshots()), len(now.current_snapshot().manifests(now.io)) <= 20, len(stored ^ listed))
            print(now.scan().to_arrow().num_rows, now.scan(snapshot_id=now.refs()['kept'].snapshot_id).to_arrow().num_rows)",
        );
        assert_eq!(counts, ["7 True 0", "70 5"], "version {version}");
    }
}

#[test]
fn a_gateway_s_404_and_a_catalog_that_vends_no_keys_stop_nothing() {
    let site = Site::quick(Kind::Iceberg, 1);
    site.feed(10);
    site.catalog.handle(
        |request, server| match request.header("x-iceberg-access-delegation") {
            Some(_) if request.line.contains("/tables") => Message::answer(
                400,
                r#"{"error":{"message":"Credential vending was requested"}}"#,
            ),
            _ => server.send(&request),
        },
    );
    let running = site.start_reading();
    site.await_landed();
    site.catalog
        .handle(|_, _| Message::answer(404, r#"{"message":"no Route matched"}"#));
    site.feed(10);
    running.await_log("answers 404");
    site.catalog.mend();
    site.await_landed();
    running.terminate();
    site.expect_each_once();
}

#[test]
fn large_summaries_expire_early_unless_another_writer_has_to_walk_back_through_them() {
    let site = Site::new(Kind::Iceberg, 1, "");
    site.feed(1);
    site.load();
    let pad = "
        for _ in range(3):
            with table().transaction() as change, change.update_snapshot({'offtake.pad': 'x' * (3 << 20)}).fast_append():
                pass";
    let lengths = "
        from pyiceberg.table.snapshots import ancestors_of
        print(sum(not any(key.startswith('offtake.') for key in it.summary.additional_properties) for it in ancestors_of(table().current_snapshot(), table().metadata)))
        print(sum('offtake.pad' in it.summary.additional_properties for it in table().snapshots()))";
    for (commits, expected) in [
        ([pad, "pass"], ["0", "1"]),
        ([OTHER_COMMIT, pad], ["1", "3"]),
    ] {
        commits.iter().for_each(|code| drop(site.python(code)));
        site.feed(1);
        site.load();
        assert_eq!(site.python(lengths), expected);
    }
    site.expect_each_once();
}
