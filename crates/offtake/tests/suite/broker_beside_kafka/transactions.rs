//! One transactional id's life under version 2 of the protocol, and what an administrator sees of
//! it.

use offtake_testkit::wait_until;
use serde_json::{Value, json};

use super::client::call;
use super::session::{Batch, RECORD, Session, on_both};

/// Asks again while Kafka's coordinator is loading.
fn initialise(session: &mut Session) -> i64 {
    let request = json!({"TransactionalId": session.name, "TransactionTimeoutMs": 600_000});
    let mut answer = Value::Null;
    wait_until("the producer has an id", || {
        call(
            session.broker,
            "FindCoordinator",
            6,
            &json!({"KeyType": 1, "CoordinatorKeys": [session.name]}),
        );
        answer = call(session.broker, "InitProducerId", 5, &request);
        answer["ErrorCode"] == 0
    });
    session.note("InitProducerId", &answer);
    answer["ProducerId"].as_i64().unwrap()
}

fn end(session: &mut Session, id: i64, epoch: i16, commit: bool) {
    let request = json!({"TransactionalId": session.name, "ProducerId": id, "ProducerEpoch": epoch, "Committed": commit});
    session.ask("EndTxn", 5, request);
    session.describe_transaction();
}

#[test]
fn each_transaction_has_its_own_epoch_and_is_described_as_by_kafka() {
    let answers = on_both(|session| {
        let name = session.name.clone();
        session.broker.create_topic(&name, 2, &[]);
        let id = initialise(session);
        let batch = |epoch, sequence| Batch {
            producer: Some((id, epoch, sequence)),
            ..Batch::of(&[RECORD])
        };
        let producers = json!({"Topics": [{"Name": name, "PartitionIndexes": [0, 1, 5]}]});
        session.describe_transaction();

        // With nothing written: a commit, an abort, its repeat, and a change of mind.
        for commit in [true, false, false, true] {
            end(session, id, 0, commit);
        }
        session.produce(12, &name, 0, &batch(1, 3));
        session.produce(13, &name, 0, &batch(1, 0));
        session.produce(11, &name, 1, &batch(1, 0));
        session.describe_transaction();
        session.ask("DescribeProducers", 0, producers.clone());
        for partition in [0, 1] {
            let topics = json!([{"Name": name, "Partitions": [partition]}]);
            let asked = json!({"TransactionalId": name, "ProducerId": id, "ProducerEpoch": 1, "VerifyOnly": true, "Topics": topics});
            session.ask("AddPartitionsToTxn", 5, json!({"Transactions": [asked]}));
        }
        for mut filter in [
            json!({}),
            json!({"StateFilters": ["Ongoing", "Dead", "Asleep"]}),
            json!({"StateFilters": ["Empty"]}),
            json!({"DurationFilter": 3_600_000}),
            json!({"TransactionalIdPattern": "bes.*"}),
            json!({"TransactionalIdPattern": "bes"}),
            json!({"TransactionalIdPattern": r"\Qbes\E[\w-.]{1,64}"}),
            json!({"TransactionalIdPattern": r"[a&&b]\145[r-t--/]\pL+\d+\<?|a{,2}"}),
            json!({"TransactionalIdPattern": "("}),
        ] {
            filter["ProducerIdFilters"] = json!([id]);
            session.ask("ListTransactions", 2, filter);
        }

        for (epoch, commit) in [
            (0, false),
            (1, true),
            (1, true),
            (1, false),
            (2, true),
            (9, false),
        ] {
            end(session, id, epoch, commit);
        }
        session.ask("DescribeProducers", 0, producers);
        session.produce(12, &name, 0, &batch(1, 1));
        session.produce(12, &name, 1, &batch(1, 0));
        session.produce(12, &name, 1, &batch(2, 0));
        initialise(session);
        session.describe_transaction();
        end(session, id, 2, true);
        session.ask(
            "DescribeTransactions",
            0,
            json!({"TransactionalIds": ["no such id", ""]}),
        );
        session.note(
            "committed",
            &json!([0, 1].map(|partition| session.broker.offsets_held(&name, partition))),
        );
    });
    assert_eq!(answers.last(), Some(&json!([[0], []])));
}
