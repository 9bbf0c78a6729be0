//! The status page in Chromium. Playwright drives that, so the cases are in `interop/status_page.py`.

use std::process::Command;

use offtake_testkit::{Process, tool};

use crate::scene::repository;

#[track_caller]
fn run(case: &str) {
    let mut python = Command::new(tool("browser").join("bin/python"));
    python
        .arg(repository("interop/status_page.py"))
        .args([env!("CARGO_BIN_EXE_offtake"), case]);
    Process::start(&mut python).wait_long().expect(0);
}

#[test]
fn of_200_pipelines_the_failed_one_is_on_top_nothing_overflows_and_a_stop_is_in_view() {
    run("many_pipelines");
}

#[test]
fn selected_text_outlasts_refreshes_and_is_copied() {
    run("selection");
}

#[test]
fn an_open_page_learns_why_the_only_pipeline_has_failed() {
    run("lone_failure");
}

#[test]
fn dead_letters_are_shown_as_they_are_and_counted_from_a_stated_start() {
    run("dead_letters");
}
