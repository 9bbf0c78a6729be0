//! The `offtake` command: arguments, signals, terminal output and the status server. The work
//! itself is done by `offtake-runtime`, `offtake-admin` and `offtake-broker`.

mod allocator;
mod commands;
mod logging;
mod output;
mod progress;
mod signals;
mod status;

use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};

use crate::logging::LogOptions;

/// Lands Kafka records in tables and files: in order, exactly once, with no value changed.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 120,
    after_help = "Exit codes: 0 done, 1 failed, 2 bad usage or configuration, 3 data is missing."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Report in JSON, on stdout
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run the pipelines of a file, or of a folder
    Run(commands::run::Arguments),
    /// Find every fault of a pipeline file, then show its plan
    Check(commands::check::Arguments),
    /// Print the pipeline file for a Kafka Connect, syslog-ng, Bruco or GPSS configuration
    Import(commands::pipeline_file::FileArguments),
    /// Write a pipeline file from a sample of a topic
    Init(commands::init::Arguments),
    /// Show what a pipeline would write, from its source or a file, and change nothing
    Preview(commands::preview::Arguments),
    /// List, show, replay or discard the records that were set aside
    #[command(subcommand)]
    DeadLetters(commands::dead_letters::Command),
    /// Read the topics again, and compare them with what was written
    Audit(commands::audit::Arguments),
    /// Show or move a pipeline's positions
    #[command(subcommand)]
    Offsets(commands::offsets::Command),
    /// Send lines to a topic, in order
    Produce(commands::produce::Arguments),
    /// Print a topic's records
    Consume(commands::consume::Arguments),
    /// List, describe, create, change or delete topics
    Topic(commands::topic::Arguments),
    /// List or describe consumer groups
    Group(commands::group::Arguments),
    /// Say what retention really keeps, and warn before it deletes unread records or fills a disk
    Doctor(commands::doctor::Arguments),
    /// Run the built-in single-node Kafka broker
    Broker(commands::broker::Arguments),
    /// Print the JSON Schema of the pipeline file, for editors
    Schema,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
}

fn main() {
    let Arguments { command, json, log } = Arguments::parse();
    let progress_bars = logging::start(&log, json);
    let result = match command {
        Command::Run(arguments) => commands::run::run(&arguments, json, &progress_bars),
        Command::Check(arguments) => commands::check::run(&arguments, json),
        Command::Produce(arguments) => commands::produce::run(&arguments, json),
        Command::Consume(arguments) => commands::consume::run(&arguments, json),
        Command::Import(arguments) => commands::import::run(&arguments, json),
        Command::Init(arguments) => commands::init::run(arguments, json),
        Command::Preview(arguments) => commands::preview::run(&arguments, json),
        Command::DeadLetters(command) => commands::dead_letters::run(&command, json),
        Command::Offsets(command) => commands::offsets::run(&command, json),
        Command::Audit(arguments) => commands::audit::run(&arguments, json),
        Command::Topic(arguments) => commands::topic::run(&arguments, json),
        Command::Group(arguments) => commands::group::run(&arguments, json),
        Command::Doctor(arguments) => commands::doctor::run(&arguments, json),
        Command::Schema => commands::manual::schema(),
        Command::Completions { shell } => {
            commands::manual::completions(shell, Arguments::command())
        }
        Command::Man { folder } => commands::manual::man_pages(&folder, Arguments::command()),
        Command::Broker(arguments) => commands::broker::run(arguments, json),
    };
    let code = result.map_or_else(commands::CommandError::report, |()| 0);
    let _ = std::io::stdout().flush();
    // Without exit handlers: those of C libraries free what Kafka clients may still be using, on
    // the threads that close them.
    signal_hook::low_level::exit(code.into())
}
