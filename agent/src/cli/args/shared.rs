//! The flags that several commands take, be they the tracer's or the plugin's.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use clap::{ArgGroup, Args, CommandFactory, ValueEnum, error::ErrorKind};

use super::values::{parse_folder, parse_path, parse_since, parse_spec};
#[cfg(target_os = "linux")]
use crate::{
    kernel::{Choice, Wanted},
    node,
};
use throttletrace_core::{event::Spec, report::Question};

#[derive(Args)]
pub struct Replay {
    /// What --capture wrote, - for standard input, or the folder of `record --dir`. Several
    /// captures make one report
    #[arg(value_name = "FILE", required = true)]
    pub captures: Vec<PathBuf>,
    /// In a folder: only incidents since then, such as 2h or 2026-03-01T10:40:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<SystemTime>,
    /// Only this pod or workload, as NAME or NAMESPACE/NAME. In a folder, its incidents make one report
    #[arg(long)]
    pub pod: Option<String>,
    #[command(flatten)]
    pub specs: Specs,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Compare {
    /// A capture from before the change, or - for standard input
    pub before: PathBuf,
    /// A capture from after it
    pub after: PathBuf,

    /// Print the comparison as one JSON document
    #[arg(long)]
    pub json: bool,

    /// Exit with status 3 if this happened in AFTER, and with 1 if it saw too little; may be repeated
    #[arg(long, value_name = "WHAT")]
    pub fail_on: Vec<FailOn>,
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

    /// The traced pod's spec record. Only the capture is written, as the plugin does the rest
    #[arg(long, hide = true, value_parser = parse_spec, requires = "capture")]
    pub for_plugin: Option<Box<Spec>>,

    #[command(flatten)]
    pub requests: Requests,

    #[command(flatten)]
    pub watch: Watch,
}

// What every command that traces takes. A doc comment would replace the command's own.
#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub specs: Specs,

    /// Ask this API server for specs, events and reasons [default: the pod's service account, if any]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Also count any client's requests for this path as probes, such as a load balancer's
    #[arg(long = "probe-path", value_name = "PATH", value_parser = parse_path)]
    pub probe_paths: Vec<String>,

    /// For the plugin: a workload whose pods may be yet to come
    #[arg(long, hide = true)]
    pub follow: Vec<String>,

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

    /// Also write the events to FILE as they come, for `report`; - is standard output. For a
    /// workload, the plugin makes it a folder with a file for each node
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

    /// Exit with status 3 if this happened, and with 1 if it saw no probe or lost its target; may be repeated
    #[arg(long, value_name = "WHAT")]
    pub fail_on: Vec<FailOn>,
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

#[cfg(target_os = "linux")]
impl Node {
    pub fn host_root(&self) -> PathBuf {
        self.host_root
            .clone()
            .unwrap_or_else(node::default_host_root)
    }

    pub fn choice(&self) -> Choice {
        let hooks = match self.hooks {
            Hooks::Auto => Wanted::Auto,
            Hooks::Functions => Wanted::Functions,
            Hooks::Kprobes => Wanted::Kprobes,
            Hooks::Tracepoints => Wanted::Tracepoints,
        };
        let btf = self.btf.clone();
        Choice {
            hooks,
            btf,
            may_idle: false,
        }
    }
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
    /// A failure that throttling caused, or may have caused
    Throttling,
    /// Any failed probe
    Failure,
    /// A container that ended, other than by an ordinary stop
    Restart,
}
