//! Transactions through the protocol: commit, abort, fencing and time-outs.

use kafka_protocol::messages::*;

use crate::client::{Client, Code, Producer, checked, msg, text};
use crate::rig::{Rig, TOPIC, eventually};

/// Opens a transaction with a record in each partition and an offset.
fn begin(client: &mut Client, producer: &mut Producer, value: &str, offset: i64) {
    client.add_partitions(producer, &[0, 1]).unwrap();
    for partition in [0, 1] {
        client.produce(producer, partition, value).unwrap();
    }
    client.commit_within(producer, "group", offset).unwrap();
}

#[test]
fn records_and_offsets_take_effect_together_or_not_at_all() {
    let rig = Rig::new();
    let mut client = rig.client();
    let mut producer = client.init(Some("id")).unwrap();
    begin(&mut client, &mut producer, "kept", 1);
    assert_eq!(
        (client.values(0).len(), client.committed("group")),
        (0, Err(Code::UnstableOffsetCommit))
    );
    client.end(&producer, true).unwrap();
    assert_eq!(
        (client.end(&producer, true), client.end(&producer, false)),
        (Ok(()), Err(Code::InvalidTxnState))
    );
    begin(&mut client, &mut producer, "dropped", 2);
    client.end(&producer, false).unwrap();
    assert_eq!(
        (client.values(0), client.values(1)),
        (vec!["kept".to_owned()], vec!["kept".to_owned()])
    );
    assert_eq!(client.committed("group"), Ok(1));
}

#[test]
fn a_new_owner_aborts_the_old_ones_work_and_fences_it() {
    let rig = Rig::new();
    let mut client = rig.client();
    let mut zombie = client.init(Some("id")).unwrap();
    begin(&mut client, &mut zombie, "zombie", 1);
    let mut owner = client.init(Some("id")).unwrap();
    begin(&mut client, &mut owner, "owner", 2);
    assert_eq!(
        client.produce(&mut zombie, 0, "late"),
        Err(Code::InvalidProducerEpoch)
    );
    assert_eq!(
        client.commit_within(&zombie, "group", 9),
        Err(Code::ProducerFenced)
    );
    assert_eq!(client.end(&zombie, true), Err(Code::ProducerFenced));
    client.end(&owner, true).unwrap();
    assert_eq!(
        (client.values(0), client.committed("group")),
        (vec!["owner".to_owned()], Ok(2))
    );
}

#[test]
fn an_open_transaction_survives_a_power_cut_and_then_commits_or_times_out() {
    for times_out in [false, true] {
        let rig = Rig::new();
        let mut producer = rig.client().init(Some("id")).unwrap();
        begin(&mut rig.client(), &mut producer, "inside", 1);
        rig.client().put(0, "behind").unwrap();
        let rig = rig.after_power_cut(0);
        let mut client = rig.client();
        assert_eq!(client.read(0), []);
        if times_out {
            rig.clock.advance(60_001);
            eventually(|| client.values(0) == ["behind"] && client.committed("group") == Ok(-1));
            assert_eq!(client.end(&producer, true), Err(Code::ProducerFenced));
        } else {
            client.end(&producer, true).unwrap();
            assert_eq!(
                (client.values(0).join(" "), client.committed("group")),
                ("inside behind".to_owned(), Ok(1))
            );
        }
    }
}

#[test]
fn a_write_that_no_marker_would_follow_is_refused() {
    let rig = Rig::new();
    let mut client = rig.client();
    let mut producer = client.init(Some("id")).unwrap();
    assert_eq!(
        client.add_partitions(&producer, &[1, 7]),
        Err(Code::OperationNotAttempted)
    );
    client.add_partitions(&producer, &[0]).unwrap();
    assert_eq!(
        client.produce(&mut producer, 1, "not added"),
        Err(Code::TransactionAbortable)
    );
    assert_eq!(
        client.produce_in(10, &mut producer, 1, "not added"),
        Err(Code::InvalidTxnState)
    );
    client.end(&producer, false).unwrap();
    assert_eq!(
        client.produce(&mut producer, 0, "delayed"),
        Err(Code::TransactionAbortable)
    );
}

#[test]
fn a_later_plain_commit_outranks_a_transactions_earlier_one() {
    let rig = Rig::new();
    let mut client = rig.client();
    let producer = client.init(Some("id")).unwrap();
    client.commit_within(&producer, "group", 1).unwrap();
    client.commit("group", None, 2).unwrap();
    client.end(&producer, true).unwrap();
    assert_eq!(client.committed("group"), Ok(2));
}

#[test]
fn offsets_that_are_deleted_stay_so_when_their_transaction_commits() {
    for (has_committed, is_whole_group) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let rig = Rig::new();
        let mut client = rig.client();
        if has_committed {
            client.commit("group", None, 1).unwrap();
        }
        let producer = client.init(Some("id")).unwrap();
        for group in ["group", "other"] {
            client.commit_within(&producer, group, 4).unwrap();
        }
        let code = if is_whole_group {
            client
                .call(
                    2,
                    &msg!(DeleteGroupsRequest {
                        groups_names: vec![text("group")]
                    }),
                )
                .results[0]
                .error_code
        } else {
            let partitions = vec![Default::default()];
            let topic = msg!(offset_delete_request::OffsetDeleteRequestTopic {
                name: text(TOPIC),
                partitions: partitions
            });
            client
                .call(
                    0,
                    &msg!(OffsetDeleteRequest {
                        group_id: text("group"),
                        topics: vec![topic]
                    }),
                )
                .error_code
        };
        assert_eq!(checked(code), Ok(()));
        let rig = rig.after_power_cut(0);
        let mut client = rig.client();
        client.end(&producer, true).unwrap();
        assert_eq!(
            (client.committed("group"), client.committed("other")),
            (Ok(-1), Ok(4))
        );
    }
}

#[test]
fn with_an_epoch_for_each_transaction_a_delayed_request_cannot_reach_into_the_next() {
    let rig = Rig::new();
    let mut producer = rig.client().init(Some("id")).unwrap();
    rig.client()
        .produce_in(12, &mut producer, 0, "first")
        .unwrap();
    let delayed = producer.clone();
    rig.client().end_and_renew(&mut producer, true).unwrap();

    let rig = rig.after_power_cut(0);
    let mut client = rig.client();
    let mut repeated = delayed.clone();
    client.end_and_renew(&mut repeated, true).unwrap();
    assert_eq!(repeated.epoch, producer.epoch);
    client.produce_in(12, &mut producer, 0, "second").unwrap();
    assert_eq!(
        client.produce_in(12, &mut delayed.clone(), 1, "late"),
        Err(Code::InvalidProducerEpoch)
    );
    assert_eq!(
        client.end_and_renew(&mut delayed.clone(), true),
        Err(Code::ProducerFenced)
    );
    client.end_and_renew(&mut producer, false).unwrap();
    assert_eq!(
        (client.values(0), client.values(1)),
        (vec!["first".to_owned()], vec![])
    );
}

#[test]
fn after_a_time_out_the_producer_can_abort_and_go_on_unless_it_has_been_replaced() {
    for is_replaced in [false, true] {
        let rig = Rig::new();
        let mut client = rig.client();
        let mut producer = client.init(Some("id")).unwrap();
        client.produce_in(12, &mut producer, 0, "slow").unwrap();
        client.put(0, "behind").unwrap();
        rig.clock.advance(60_001);
        eventually(|| client.values(0) == ["behind"]);
        assert_eq!(
            client.end_and_renew(&mut producer, true),
            Err(Code::InvalidTxnState)
        );
        if is_replaced {
            client.init(Some("id")).unwrap();
            assert_eq!(
                client.end_and_renew(&mut producer, false),
                Err(Code::ProducerFenced)
            );
        } else {
            client.end_and_renew(&mut producer, false).unwrap();
            eventually(|| client.produce_in(12, &mut producer, 0, "again").is_ok());
            client.end_and_renew(&mut producer, true).unwrap();
            assert_eq!(client.values(0), ["behind", "again"]);
        }
    }
}

#[test]
fn an_administrator_can_abort_a_running_transaction_but_only_as_a_whole() {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let rig = Rig::new();
    let mut client = rig.client();
    let mut producer = client.init(Some("id")).unwrap();
    begin(&mut client, &mut producer, "inside", 1);
    client.put(1, "behind").unwrap();
    let mut mark = |epoch, commit| {
        let topics = vec![msg!(WritableTxnMarkerTopic {
            name: text(TOPIC),
            partition_indexes: vec![0]
        })];
        let marker = msg!(WritableTxnMarker {
            producer_id: producer.id,
            producer_epoch: epoch,
            transaction_result: commit,
            topics: topics
        });
        let response = client.call(
            1,
            &msg!(WriteTxnMarkersRequest {
                markers: vec![marker]
            }),
        );
        checked(response.markers[0].topics[0].partitions[0].error_code)
    };
    assert_eq!(
        (mark(0, true), mark(7, false)),
        (Err(Code::InvalidTxnState), Err(Code::InvalidProducerEpoch))
    );
    mark(0, false).unwrap();
    assert_eq!(client.end(&producer, true), Err(Code::ProducerFenced));
    eventually(|| client.values(1) == ["behind"] && client.committed("group") == Ok(-1));
    assert_eq!(client.read(0), []);
}
