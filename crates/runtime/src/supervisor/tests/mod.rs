//! The state machine under a simulated clock: single cases, and seeded schedules.

mod cases;
mod schedules;
mod simulation;
