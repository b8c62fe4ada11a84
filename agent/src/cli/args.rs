//! The commands and flags.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand, ValueEnum, error::ErrorKind};

use super::node_args::{Record, Top, parse_since};
use throttletrace_core::{event::Spec, report::Question};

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

    /// What to trace: a pod name, namespace/pod, namespace/pod/container, a pod UID, a container id
    /// or its prefix, or a cgroup path
    #[arg(long = "cgroup", value_name = "TARGET", required = true, num_args = 1..)]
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
    Compare(super::compare::Flags),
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
    #[command(hide = true)]
    SendIncident { file: PathBuf },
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
    pub trying: super::try_args::Trying,

    /// The named pipe of a guard in another container
    #[arg(long, hide = true)]
    pub guard: Option<PathBuf>,

    #[command(flatten)]
    pub tracing: Tracing,
}

#[derive(Args)]
pub struct Replay {
    /// A file written by --capture, - for standard input, or the folder of `record --dir`
    pub file: PathBuf,
    /// In a folder: only incidents since then, such as 2h or 2026-03-01T10:40:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<SystemTime>,
    /// Only this pod, as NAME or NAMESPACE/NAME; in a folder, also a workload's incidents
    #[arg(long)]
    pub pod: Option<String>,
    #[command(flatten)]
    pub specs: Specs,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Specs {
    /// Read probe settings from a pod or workload manifest, YAML or JSON; - is standard input
    #[arg(long = "pod-spec", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Tracing {
    #[command(flatten)]
    pub results: Results,

    #[command(flatten)]
    pub specs: Specs,

    /// Ask this API server for specs, events and reasons [default: the pod's service account, if any]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The traced pod's spec record. Only the capture is written, as the plugin does the rest
    #[arg(long, hide = true, value_parser = parse_spec, requires = "capture")]
    pub for_plugin: Option<Box<Spec>>,

    /// Also count any client's requests for this path as probes, such as a load balancer's
    #[arg(long = "probe-path", value_name = "PATH", value_parser = parse_path)]
    pub probe_paths: Vec<String>,

    #[command(flatten)]
    pub requests: Requests,

    #[command(flatten)]
    pub node: Node,
}

#[derive(Args)]
pub struct Requests {
    /// Also time a sample of the ordinary requests on this port; may be repeated
    #[arg(long = "requests", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub ports: Vec<u16>,
}

#[derive(Args)]
pub struct Results {
    #[command(flatten)]
    pub output: Output,

    /// Also write the events to FILE as they come, for `report`; - is standard output
    #[arg(long, value_name = "FILE", group = "written")]
    pub capture: Option<PathBuf>,
}

impl Results {
    pub fn exit_on_conflict<C: CommandFactory>(&self) {
        if self.captures_to_stdout() && self.output.json {
            let message = "--json and `--capture -` both need standard output; pipe the capture to `report - --json`";
            C::command()
                .error(ErrorKind::ArgumentConflict, message)
                .exit();
        }
    }

    pub fn captures_to_stdout(&self) -> bool {
        self.capture
            .as_deref()
            .is_some_and(|path| path == Path::new("-") || path == Path::new("/dev/stdout"))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("written").multiple(true))]
pub struct Output {
    /// Print the report as one JSON document
    #[arg(long)]
    pub json: bool,

    /// Print the long report: every container instance, failed probe and piece of advice
    #[arg(long)]
    pub details: bool,

    /// Predict the probes under other settings, such as cpu=800m,timeout=3s; may be repeated
    #[arg(long, value_name = "SETTINGS", value_parser = super::what_if::parse)]
    pub what_if: Vec<Question>,

    /// Write the advice to FILE as a patch for `kubectl patch --patch-file`
    #[arg(long, value_name = "FILE", group = "written")]
    pub patch: Option<PathBuf>,

    /// Also write the report to FILE as one page with a timeline, which works offline
    #[arg(long, value_name = "FILE", group = "written")]
    pub html: Option<PathBuf>,

    /// Overwrite the files that are to be written, if they exist
    #[arg(long, requires = "written")]
    pub force: bool,

    /// Exit with status 3 if a probe failed in this way
    #[arg(long, value_name = "WHAT")]
    pub fail_on: Option<FailOn>,
}

#[derive(Args)]
pub struct Node {
    /// Which kernel hooks to use; auto takes the best that loads, hook by hook
    #[arg(long, default_value = "auto")]
    pub hooks: Hooks,

    /// The kernel's types as raw BTF, read only if the kernel has none of its own
    #[arg(long, value_name = "FILE")]
    pub btf: Option<PathBuf>,

    /// Where the node's file system is [default: /host if it is there, else /]
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    pub host_root: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Hooks {
    Auto,
    Functions,
    Kprobes,
    Tracepoints,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FailOn {
    /// A failure that throttling caused, or is suspected of causing
    Throttling,
    /// Any failed probe
    Failure,
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(text).ok()) {
        Some(duration) if !duration.is_zero() && duration <= YEAR => Ok(duration),
        _ => Err("give a time above zero and up to a year, such as 30s, 5m or 1h30m".into()),
    }
}

fn parse_spec(text: &str) -> Result<Box<Spec>, serde_json::Error> {
    serde_json::from_str(text)
}

pub fn parse_path(text: &str) -> Result<String, String> {
    if text.starts_with('/') && text.len() < 128 && !text.contains(['?', '#', ' ']) {
        Ok(text.into())
    } else {
        Err("give a path such as /healthz, of under 128 bytes and with no query".into())
    }
}

fn parse_folder(text: &str) -> Result<PathBuf, String> {
    let folder = Path::new(text)
        .canonicalize()
        .map_err(|error| error.to_string())?;
    if folder.is_dir() {
        Ok(folder)
    } else {
        Err("it is not a folder".into())
    }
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
