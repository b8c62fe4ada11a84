//! The commands and flags.

mod node;
pub mod plugin;
mod shared;
mod trying;
mod values;
mod what_if;

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

use self::values::parse_duration;
pub use self::{node::*, shared::*, trying::Trying};

const AFTER_HELP: &str = "\
Examples:
  sudo throttletrace --cgroup shop/api-7d9c-x2k --duration 60s
  sudo throttletrace --cgroup api-7d9c-x2k --capture incident.jsonl
  throttletrace report incident.jsonl --json
  sudo throttletrace try --cgroup shop/api-7d9c-x2k/app --up-to 2
  sudo throttletrace top

Exit status: 0 done, 1 error, 2 usage, 3 --fail-on matched.";

/// Shows which Kubernetes probe timeouts CPU throttling caused.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, max_term_width = 100)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// What to trace: a pod or workload as NAME, NAMESPACE/NAME or NAMESPACE/NAME/CONTAINER, a pod
    /// UID, a container id or its prefix, or a cgroup path
    #[arg(long = "cgroup", value_name = "TARGET", required_unless_present = "follow", num_args = 1..)]
    pub targets: Vec<String>,

    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_parser = parse_duration)]
    pub duration: Option<Duration>,

    #[command(flatten)]
    pub tracing: Tracing,

    /// Show diagnostics, the kernel side's too
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Raise a CPU limit for a while, to prove the cause and find the right limit; then put it back
    Try(Try),
    /// Rank every container on the node by harm, live
    Top(Top),
    /// Run as a flight recorder: save incidents as they happen, and serve metrics
    Record(Record),
    /// Print the report of a capture, or list a recorder's folder; needs no root
    Report(Replay),
    /// Show whether a fix worked, from a capture before it and one after
    Compare(Compare),
    /// Test what tracing needs, and give the remedy for each lack
    Check {
        #[command(flatten)]
        node: Node,
        /// Print the results as one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Stage a small incident in a cgroup of its own, and trace it
    Demo {
        #[command(flatten)]
        tracing: Tracing,
    },
    /// Print the script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    Man,
    /// For the plugin: the records that its pod's log has lost
    #[command(hide = true)]
    Resend { from: u64, before: u64 },
    /// The guard of `try`
    #[command(hide = true)]
    Undo { pipe: Option<PathBuf> },
    #[command(hide = true)]
    DemoServer,
    /// The workload of deploy/examples
    #[command(hide = true)]
    ExampleServer,
}

#[derive(Args)]
pub struct Try {
    /// The container or cgroup to try, named as for a trace. With --kubeconfig its pod is resized;
    /// without, its quota is written
    #[arg(long = "cgroup", value_name = "TARGET")]
    pub target: String,

    #[command(flatten)]
    pub trying: Trying,

    /// The named pipe of a guard in another container
    #[arg(long, hide = true)]
    pub guard: Option<PathBuf>,

    #[command(flatten)]
    pub tracing: Tracing,
}

impl Arguments {
    /// Exits with status 2 on a usage error.
    pub fn read() -> Self {
        let arguments = Self::parse();
        let tracing = match &arguments.command {
            Some(Command::Demo { tracing } | Command::Try(Try { tracing, .. })) => tracing,
            _ => &arguments.tracing,
        };
        tracing.results.exit_on_conflict::<Self>();
        arguments
    }
}
