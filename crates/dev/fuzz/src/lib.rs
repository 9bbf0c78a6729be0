//! A fuzz target for each parser. None may panic, hang or take unbounded memory, whatever it is
//! given.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod broker;
mod cells;
mod expressions;
mod fetching;
mod other_tools;
mod previews;
mod records;
mod registry;
mod services;
mod settings;
mod stored;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    settings::PIPELINE_FILE,
    settings::POSTGRES_URL,
    settings::CLIENT_FILES,
    expressions::EXPRESSION,
    other_tools::SYSLOG_NG,
    other_tools::BRUCO_AND_GPSS,
    other_tools::CONNECT,
    other_tools::PERSIST_FILE,
    other_tools::TEMPLATE,
    records::JSON,
    records::CSV_AND_SYSLOG,
    records::AVRO_AND_PROTOBUF,
    registry::REGISTERED_SCHEMA,
    cells::TABLE_CELL,
    previews::PREVIEWED_FILE,
    stored::STORED,
    services::SERVICE_ANSWER,
    broker::REQUEST,
    broker::SEGMENT,
    fetching::RESPONSE,
    fetching::FETCHED_BATCH,
    fetching::SCRAM,
];

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::TARGETS;

    #[test]
    fn each_target_takes_some_and_refuses_some_of_its_mangled_seeds() {
        let mut random = fastrand::Rng::with_seed(1);
        for target in TARGETS {
            let seeds = (target.seeds)();
            let refused: Vec<_> = seeds
                .iter()
                .filter(|seed| !(target.run)(seed))
                .map(|seed| seed.escape_ascii().to_string())
                .collect();
            assert_eq!(refused, [""; 0], "seeds of {}", target.name);
            let mut mangled = || {
                let mut input = seeds[random.usize(..seeds.len())].clone();
                let at = random.usize(..input.len());
                input.splice(
                    at..at + random.usize(..2),
                    random.bool().then(|| random.u8(..)),
                );
                input
            };
            let taken = (0..500).filter(|_| (target.run)(&mangled())).count();
            assert!((1..500).contains(&taken), "{} took {taken}", target.name);
        }
    }
}
