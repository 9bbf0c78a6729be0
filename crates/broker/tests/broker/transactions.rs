use crate::client::{Client, Code, Producer};
use crate::rig::{Rig, eventually};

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
    assert_eq!((client.values(0).len(), client.committed("group")), (0, Err(Code::UnstableOffsetCommit)));
    client.end(&producer, true).unwrap();
    assert_eq!((client.end(&producer, true), client.end(&producer, false)), (Ok(()), Err(Code::InvalidTxnState)));
    begin(&mut client, &mut producer, "dropped", 2);
    client.end(&producer, false).unwrap();
    assert_eq!((client.values(0), client.values(1)), (vec!["kept".to_owned()], vec!["kept".to_owned()]));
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
    assert_eq!(client.produce(&mut zombie, 0, "late"), Err(Code::InvalidProducerEpoch));
    assert_eq!(client.commit_within(&zombie, "group", 9), Err(Code::ProducerFenced));
    assert_eq!(client.end(&zombie, true), Err(Code::ProducerFenced));
    client.end(&owner, true).unwrap();
    assert_eq!((client.values(0), client.committed("group")), (vec!["owner".to_owned()], Ok(2)));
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
            assert_eq!((client.values(0).join(" "), client.committed("group")), ("inside behind".to_owned(), Ok(1)));
        }
    }
}

#[test]
fn a_write_that_no_marker_would_follow_is_refused() {
    let rig = Rig::new();
    let mut client = rig.client();
    let mut producer = client.init(Some("id")).unwrap();
    assert_eq!(client.add_partitions(&producer, &[1, 7]), Err(Code::OperationNotAttempted));
    client.add_partitions(&producer, &[0]).unwrap();
    assert_eq!(client.produce(&mut producer, 1, "not added"), Err(Code::InvalidTxnState));
    client.end(&producer, false).unwrap();
    assert_eq!(client.produce(&mut producer, 0, "delayed"), Err(Code::InvalidTxnState));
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
