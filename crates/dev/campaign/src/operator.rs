//! What people do to pipelines that run. None of it may lose or double a record.

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, signal, wait_until};

use crate::stage::Stage;

/// Changes every pipeline of an instance, and has it read the file again.
pub fn edit_and_reload(stage: &mut Stage, index: usize) {
    stage.instances[index].edition.edits += 1;
    stage.write_pipelines(index);
    signal(&stage.instances[index].processes(), "HUP");
}

/// Fences whoever writes the tables, who must go on from the same place.
pub fn reset_to_saved(stage: &mut Stage, index: usize) {
    for pipeline in ["inserted", "leased", "mirror"] {
        stage.instances[index].offsets("reset", &["--pipeline", pipeline, "--to", "saved"]);
    }
}

/// Leaves the instance stopped.
pub fn rename_pipeline(stage: &mut Stage, index: usize) {
    let instance = &mut stage.instances[index];
    instance.end("TERM");
    let former = instance.edition.sqlite_pipeline();
    instance.edition.renames += 1;
    let name = instance.edition.sqlite_pipeline();
    stage.write_pipelines(index);
    stage.instances[index].offsets("rename", &["--pipeline", &name, "--was", &former]);
}

/// As when a container is replaced. It spares the pipeline whose positions are there, and leaves
/// the instance stopped.
pub fn delete_data_dir(stage: &mut Stage, index: usize) {
    let instance = &mut stage.instances[index];
    instance.end("TERM");
    for entry in fs::read_dir(instance.folder.join("offtake-data")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.ends_with("lines") {
            fs::remove_dir_all(path).unwrap();
        }
    }
}

/// Copies the database's files as a snapshot of its disk would have them.
pub fn back_up_database(stage: &Stage) {
    let (data, backup) = (stage.postgres.data(), backup_folder(stage));
    stage.postgres.kill();
    let copying = Process::start(Command::new("cp").arg("-a").args([data, backup]));
    copying.wait().expect(0);
    stage.postgres.revive();
    // Otherwise a short round would have nothing to take back.
    let count = || stage.database.other_session().count("inserted");
    let backed_up = count();
    wait_until("the database is ahead of its backup", || {
        count() > backed_up
    });
}

/// Takes rows and positions back, under instances that run on.
pub fn restore_database(stage: &Stage) {
    stage.postgres.kill();
    fs::remove_dir_all(stage.postgres.data()).unwrap();
    fs::rename(backup_folder(stage), stage.postgres.data()).unwrap();
    stage.postgres.revive();
}

fn backup_folder(stage: &Stage) -> std::path::PathBuf {
    stage.postgres.data().with_file_name("backup")
}
