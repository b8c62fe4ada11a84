//! The flags of `top` and `record`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::Args;

use super::{
    shared::Watch,
    values::{parse_address, parse_duration, parse_size},
};

#[derive(Args)]
pub struct Scope {
    /// What to trace, in any form that `throttletrace --cgroup` takes [default: every pod]
    #[arg(long = "cgroup", value_name = "TARGET", num_args = 1..)]
    pub targets: Vec<String>,

    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_parser = parse_duration)]
    pub duration: Option<Duration>,

    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Args)]
pub struct Top {
    /// Print each ranking as one line of JSON, with each container's recent probes
    #[arg(long)]
    pub json: bool,

    /// The time between two rankings
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    pub interval: Duration,

    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Record {
    /// Where incidents are saved; it is made if need be
    #[arg(long)]
    pub dir: PathBuf,

    /// The most that its incidents may take in all, such as 200M or 2Gi
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "512Mi")]
    pub max_size: u64,

    /// Delete incidents that are older than this
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "14d")]
    pub max_age: Duration,

    /// How much to save from before the trouble
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "3m")]
    pub before: Duration,

    /// How long to go on recording after it
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "1m")]
    pub after: Duration,

    /// How long to keep more hooks attached after a slow failure, and after starting
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "5m")]
    pub idle_after: Duration,

    /// Serve /metrics and /healthz here, such as 127.0.0.1:9790 or :9790 [default: open no port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// Answer the kubectl plugin's `top` and `incidents` on this port of 127.0.0.1, for root alone
    #[arg(long, value_name = "PORT")]
    pub plugin_port: Option<u16>,

    /// Post the verdict as a Warning on the pod and its owner, for `kubectl describe`
    #[arg(long)]
    pub events: bool,

    #[command(flatten)]
    pub scope: Scope,
}
