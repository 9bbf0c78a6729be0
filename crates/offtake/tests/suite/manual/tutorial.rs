//! The tutorial, from its own text.

use offtake_testkit::free_port;

use super::pages::page;
use super::walkthrough::Walkthrough;

/// In place of the page's half second, so that the kill falls within the load on any machine.
const SLEEP: &str = "sleep() { until [ \"$(sqlite3 -cmd '.timeout 60000' shop.db 'SELECT count(*) \
                     FROM orders')\" -gt 2 ]; do command sleep 0.01; done; }";

#[test]
fn the_tutorial_prints_what_it_shows_and_survives_its_kill() {
    let address = format!("127.0.0.1:{}", free_port());
    let mut reader = Walkthrough::new(vec![("127.0.0.1:19092", address)], &[]);
    reader.expect(SLEEP, "");
    let text = page("tutorial");
    let (to_the_kill, rest) = text.split_once("If your lag is 0").unwrap();

    reader.follow(to_the_kill);
    reader.expect("wait $!; echo $?", "137");
    // Part of the load has landed, and the position agrees with it, but for the dead letter.
    reader.expect(
        "sqlite3 shop.db 'SELECT count(*) BETWEEN 3 AND 499998, (SELECT max(next_offset) FROM \
         offtake_positions) - count(*) FROM orders'",
        "1|1",
    );

    reader.follow(rest);
    reader.expect(
        "sqlite3 shop.db 'SELECT * FROM orders WHERE id < 4 ORDER BY id'",
        "1|kettle|1\n2|mug|2\n3|teapot|1",
    );
}
