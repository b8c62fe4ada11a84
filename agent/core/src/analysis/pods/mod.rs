//! Many pods at once, for as long as they live: what `top` and `record` need.

pub mod follow;
pub mod metrics;
pub mod ranking;
mod runs;
pub mod split;
