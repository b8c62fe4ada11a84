//! Stages failing probes, measures why they fail, and scores the product's verdicts against that
//! (docs/scorecard.md).

pub mod cases;
pub mod change;
pub mod ci;
pub mod experiment;
pub mod first_sight;
pub mod install;
pub mod measure;
pub mod readme;
pub mod record;
pub mod rhythm;
pub mod rules;
pub mod scenario;
pub mod scenarios;
pub mod schedule;
pub mod score;
pub mod stage;
pub mod table;
pub mod tape;
pub mod third_party;
pub mod toolchain;
pub mod trial;
pub mod variables;
