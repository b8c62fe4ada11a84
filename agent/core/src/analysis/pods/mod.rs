//! Many pods at once, for as long as they live: what `top`, `record` and `report --pod` need.

pub mod fleet;
pub mod follow;
pub mod metrics;
pub mod ranking;
pub mod select;
pub mod split;
pub mod standing;
