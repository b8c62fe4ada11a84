//! Settings that make a quota go further, in words.

use crate::{
    render::words::percent,
    report::{Advice, Certainty, Chore, ParallelismGrounds, RuntimeGrounds, Setting, Share},
};

impl Chore {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Gc => "garbage collection",
            Self::Jit => "JIT compilation",
            Self::MathPool => "an OpenMP or BLAS pool",
            Self::WorkerPool => "Node's worker pool",
        }
    }
}

fn went_to(share: Share) -> String {
    format!(
        "{} of the quota went to {}",
        percent(share.cpu_ns, share.of_ns),
        share.chore.phrase()
    )
}

/// What to set, as an order with no capital and no stop.
pub fn setting(advice: &Advice, grounds: Option<&ParallelismGrounds>) -> String {
    let each = Vec::from_iter(
        advice
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    match (grounds, advice.env.first_key_value()) {
        (Some(it), _) if it.setting == Setting::Workers => format!("set --workers {}", it.advised),
        (Some(it), _) if it.setting == Setting::Nginx => {
            format!("set worker_processes {}", it.advised)
        }
        (_, Some((name, value))) if name.ends_with("_OPTIONS") => format!("add {value} to {name}"),
        (_, Some(_)) => format!("set {}", each.join(", ")),
        (_, None) => "double the size that it may grow to".into(),
    }
}

pub fn runtime(advice: &Advice, grounds: &RuntimeGrounds) -> String {
    let (process, share, setting) = (
        &grounds.process,
        went_to(grounds.share),
        setting(advice, None),
    );
    if grounds.share.chore == Chore::Jit {
        return format!(
            "Have {process} compile less, as {share}: {setting}. Long runs get a little slower."
        );
    }
    let size = match grounds.resident_bytes >> 20 {
        0 => String::new(),
        mib => format!(" It has {mib} MiB now."),
    };
    let unless = match advice.env.keys().any(|name| name.ends_with("_OPTIONS")) {
        true => ", or to its command line if that sets a size",
        false => "",
    };
    format!(
        "Give {process} a larger heap: {share}. To do so, {setting}{unless}.{size} Raise limits.memory too, unless it has the room."
    )
}

pub fn parallelism(advice: &Advice, grounds: &ParallelismGrounds) -> String {
    let ParallelismGrounds {
        process,
        busy,
        millicores,
        ..
    } = grounds;
    let what = match grounds.setting {
        Setting::Workers | Setting::Nginx => "processes",
        _ => "threads",
    };
    let share = (grounds.share).map_or(String::new(), |it| format!(", and {}", went_to(it)));
    let unsure = match grounds.certainty {
        Certainty::Measured => "",
        Certainty::Suspected => " Whether that mends the probes is not known.",
    };
    format!(
        "{process} runs {busy} busy {what}{share}. For a limit of {millicores}m, {}. That adds no CPU, \
         but makes the quota last longer in each period.{unsure}",
        setting(advice, Some(grounds)),
    )
}
