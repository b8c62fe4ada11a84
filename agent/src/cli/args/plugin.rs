//! The flags of the kubectl plugin.

use std::{
    env,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use clap::{Args, Parser, Subcommand};

use super::{
    shared::{Compare, Hooks, Replay, Requests, Results},
    trying::Trying,
    values::{parse_duration, parse_since},
};
use throttletrace_core::event::Reach;

const NAME: &str = "kubectl-throttletrace";
const DEBUG_NAMESPACE: &str = "throttletrace";

/// A release names its own registry.
const IMAGE: &str = match option_env!("THROTTLETRACE_IMAGE") {
    Some(image) => image,
    None => concat!("localhost/throttletrace:", env!("CARGO_PKG_VERSION")),
};

fn image() -> String {
    let named = env::var("THROTTLETRACE_IMAGE").ok();
    named.filter(|it| !it.is_empty()).unwrap_or(IMAGE.into())
}

const AFTER_HELP: &str = "\
Examples:
  kubectl throttletrace deploy/api -n shop
  kubectl throttletrace api-7d9c-x2k -n shop -c app --duration 2m --capture incident.jsonl
  kubectl throttletrace try deploy/api -n shop
  kubectl throttletrace report incident.jsonl
  kubectl throttletrace top -A
  kubectl throttletrace incidents deploy/api -n shop --fetch .

Exit status: 0 done, 1 error, 2 usage, 3 --fail-on matched.";

/// Shows why a workload's probes fail. Traces it from a debug pod on each node, and deletes those after.
#[derive(Parser)]
#[command(name = NAME, bin_name = "kubectl throttletrace")]
#[command(version, after_help = AFTER_HELP, max_term_width = 100)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true,
    disable_help_subcommand = true
)]
pub struct PluginArguments {
    #[command(subcommand)]
    pub command: Option<PluginCommand>,

    #[command(flatten)]
    pub visit: Visit,

    /// Stop after this long, such as 30s or 5m, unless Ctrl-C comes first
    #[arg(long, value_parser = parse_duration, default_value = "1h")]
    pub duration: Duration,

    /// Trace on at most this many nodes at once. Past it, those of the worst pods are taken
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=64))]
    pub max_nodes: u8,

    /// Show diagnostics
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

/// What every command needs that starts a debug pod.
#[derive(Args)]
pub struct Visit {
    /// What to trace: deploy/NAME, sts/NAME, ds/NAME, svc/NAME, or a pod as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "selector")]
    pub target: Option<String>,

    /// Trace the pods with these labels instead, such as app=api
    #[arg(short = 'l', long, conflicts_with = "target")]
    pub selector: Option<String>,

    /// Its namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,

    /// Only this container
    #[arg(short, long)]
    pub container: Option<String>,

    #[command(flatten)]
    pub results: Results,

    #[command(flatten)]
    pub requests: Requests,

    /// The debug pod's image; THROTTLETRACE_IMAGE sets the default
    #[arg(long, default_value_t = image())]
    pub image: String,

    /// Where the debug pod runs; its Pod Security level must be privileged
    #[arg(long, value_name = "NAMESPACE", default_value = DEBUG_NAMESPACE)]
    pub debug_namespace: String,

    /// Run the debug pod privileged, for a node on which its four capabilities are not enough
    #[arg(long)]
    pub privileged: bool,

    /// Which kernel hooks to use; auto takes the best that loads, hook by hook
    #[arg(long, default_value = "auto")]
    pub hooks: Hooks,

    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Cluster {
    /// The kubeconfig to use [default: kubectl's]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long)]
    pub context: Option<String>,
}

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Raise a CPU limit for a while, to prove the cause and find the right limit; then put it back
    Try {
        #[command(flatten)]
        visit: Box<Visit>,
        #[command(flatten)]
        trying: Trying,
    },
    /// Print the report of a capture
    Report {
        #[command(flatten)]
        replay: Replay,
        #[command(flatten)]
        cluster: Cluster,
        /// The image for the printed commands to name
        #[arg(long)]
        image: Option<String>,
    },
    /// Show whether a fix worked, from a capture before it and one after
    Compare(Compare),
    /// List or fetch the incidents that the recorders on the nodes have saved
    Incidents(Incidents),
    /// Rank workloads as hurt, at risk, unknown or harmless, by what the recorders saw lately
    Top(Top),
}

/// What every command needs that asks the recorders.
#[derive(Args)]
pub struct Recorders {
    /// Where the recorder's pods run
    #[arg(long, value_name = "NAMESPACE", default_value = "throttletrace")]
    pub recorder_namespace: String,

    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Top {
    /// Only this: deploy/NAME, sts/NAME, ds/NAME, svc/NAME, or a pod's name or its start
    pub target: Option<String>,

    /// Only the pods with these labels, such as app=api
    #[arg(short = 'l', long, conflicts_with = "target")]
    pub selector: Option<String>,

    /// The namespace to look in [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,

    /// Print the ranking as one JSON document
    #[arg(long)]
    pub json: bool,

    /// How long to wait for each node
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "5s")]
    pub timeout: Duration,

    #[command(flatten)]
    pub recorders: Recorders,
}

#[derive(Args)]
pub struct Incidents {
    /// Only those of deploy/NAME, sts/NAME, ds/NAME, svc/NAME, or a pod by its name or its start;
    /// the pods need no longer exist
    pub target: Option<String>,

    /// Only those of the workloads whose pods have these labels, such as app=api
    #[arg(short = 'l', long, conflicts_with = "target")]
    pub selector: Option<String>,

    /// Only those of this namespace [default: all]
    #[arg(short, long)]
    pub namespace: Option<String>,

    /// Only those since then, such as 2h or 2026-03-01T10:40:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<SystemTime>,

    /// Ask only this node's recorder, which is quicker on a large cluster
    #[arg(long)]
    pub node: Option<String>,

    /// Copy the listed captures into this folder
    #[arg(long, value_name = "DIR")]
    pub fetch: Option<PathBuf>,

    /// Overwrite an earlier copy that differs
    #[arg(long, requires = "fetch")]
    pub force: bool,

    /// Print the list as one JSON document
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub recorders: Recorders,
}

impl PluginArguments {
    /// `None` unless the program was started by the plugin's name. Exits with 2 on a usage error.
    pub fn read() -> Option<Self> {
        let program = env::args_os().next()?;
        (Path::new(&program).file_stem()? == NAME).then(|| {
            let arguments = Self::parse();
            let visit = match &arguments.command {
                Some(PluginCommand::Try { visit, .. }) => visit,
                _ => &arguments.visit,
            };
            visit.results.exit_on_conflict::<Self>();
            arguments
        })
    }
}

impl Cluster {
    pub fn reach(&self) -> Reach {
        Reach {
            context: self.context.clone(),
            kubeconfig: (self.kubeconfig.as_ref()).map(|it| it.to_string_lossy().into()),
            ..Reach::default()
        }
    }
}

impl Visit {
    pub fn reach(&self) -> Reach {
        Reach {
            image: Some(self.image.clone()).filter(|it| it != IMAGE),
            debug_namespace: Some(self.debug_namespace.clone()).filter(|it| it != DEBUG_NAMESPACE),
            privileged: self.privileged,
            ..self.cluster.reach()
        }
    }
}
