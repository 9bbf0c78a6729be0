//! Runs an Offtake binary under continuous load, does harm to it and its servers, and judges what
//! landed.

mod campaign;
mod faults;
mod history;
mod instance;
mod links;
mod load;
mod operator;
mod outputs;
mod pipelines;
mod recovery;
mod soak;
mod stage;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
#[command(name = "scripts/campaign")]
struct Arguments {
    /// The binary under test
    #[arg(long)]
    offtake: PathBuf,
    /// Where the instances keep their files and logs. It is emptied first
    #[arg(long, default_value = "target/campaign")]
    folder: PathBuf,
    /// Decides the faults, their order and their lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults to inject, at least
    #[arg(long, default_value_t = 300)]
    faults: usize,
    /// Inject only these kinds
    #[arg(long, value_delimiter = ',')]
    only: Vec<faults::Kind>,
    /// Instead, watch the memory, descriptors and tables of one instance for this many minutes
    #[arg(long, value_name = "MINUTES")]
    soak: Option<u64>,
}

fn main() -> ExitCode {
    let Arguments {
        offtake,
        folder,
        seed,
        faults,
        only,
        soak,
    } = Arguments::parse();
    let (offtake, folder) = (
        offtake.canonicalize().expect("the binary exists"),
        std::path::absolute(folder).unwrap(),
    );
    let mut stage = stage::Stage::new(&offtake, &folder, if soak.is_some() { 1 } else { 3 }, seed);
    let mut violations = match soak {
        Some(minutes) => soak::run(&mut stage, Duration::from_secs(minutes * 60)),
        None => campaign::run(&mut stage, seed, faults, &only),
    };
    violations.extend(verdict::conclude(stage));
    violations
        .iter()
        .for_each(|violation| println!("VIOLATION: {violation}"));
    println!(
        "\n{} violations. The logs are in {}",
        violations.len(),
        folder.display()
    );
    if violations.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
