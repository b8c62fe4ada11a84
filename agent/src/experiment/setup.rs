//! All that is settled before anyone is asked: what is raised, how, and how far.

use std::{
    fs::{File, OpenOptions, TryLockError},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    dial::{Dial, Journal, quotas, resize::Resize},
    room::room_for,
    subject::{Limited, Subject},
};
use crate::{
    cluster::resizable::BY_ROLLOUT,
    node::{hierarchy::Hierarchy, kubelet},
    session,
};
use throttletrace_core::{
    analysis::experiment::GRAIN_MILLICORES,
    escape::printable,
    event::{Goal, Names, Plan, Reach},
};

/// A smaller raise would show nothing.
const LEAST_FACTOR: f64 = 1.2;

pub struct Wish<'a> {
    pub up_to: Option<u64>,
    pub phase_ns: u64,
    pub goal: Option<Goal>,
    /// Through the API server, as this kubeconfig's user or else as the pod's service account.
    pub resizes: bool,
    pub kubeconfig: Option<&'a Path>,
}

pub struct Setup {
    pub plan: Plan,
    /// Sentences on how the limit is changed.
    pub how: Vec<String>,
    pub(super) journal: Journal,
    /// While they are held, no other experiment can begin on these cgroups.
    pub(super) locks: Vec<File>,
}

/// The most that the limit may be, and the reason.
type Ceiling = (u64, String);

fn ceiling(level: &Limited) -> Ceiling {
    let path = printable(&level.path.to_string_lossy());
    (
        level.millicores(),
        format!("the limit of {path}, which others share"),
    )
}

/// The limits that are the subject's to raise, parents first, and those that are not.
fn survey(hierarchy: &Hierarchy, subject: &Subject) -> (Vec<Limited>, Vec<Limited>) {
    let (outer, inner) = (subject.outer(hierarchy), subject.inner(hierarchy));
    let tightest = outer.iter().chain(&inner).map(Limited::millicores).min();
    let holds_nothing_else = |level: &Limited| {
        let mut all = hierarchy.walk(&level.path).into_iter();
        all.all(|(_, path)| {
            path.starts_with(&subject.path) || hierarchy.processes(&path).is_empty()
        })
    };
    let (mut raised, shared): (Vec<_>, _) =
        outer.into_iter().partition(|level| match subject.pod() {
            Some(pod) => level.path.starts_with(pod),
            None => Some(level.millicores()) == tightest || holds_nothing_else(level),
        });
    raised.extend(inner);
    (raised, shared)
}

fn lock(hierarchy: &Hierarchy, subject: &Subject) -> Result<Vec<File>> {
    // A pod's own limit changes with any of its containers', and its cgroup outlives theirs.
    let home = subject.pod().unwrap_or(&subject.path);
    let (raised, _) = survey(hierarchy, subject);
    let others = raised.iter().map(|level| level.path.as_path());
    let paths = [home]
        .into_iter()
        .chain(others.filter(|path| *path != home));
    let locks = paths.map(|path| {
        let folder = hierarchy.folder(path);
        let cannot = || format!("cannot lock {}", folder.display());
        let lock = File::open(&folder).with_context(cannot)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another `try` is running on {}, or on a limit that it shares\nWait for that one to end, or stop it; it puts the limit back.",
                subject.label()
            ),
            locked => locked.map(|()| lock).with_context(cannot),
        }
    });
    locks.collect()
}

/// Returns the highest limit, and what that is if it is less than was asked for.
fn highest(old: u64, asked: u64, ceilings: Vec<Ceiling>) -> Result<(u64, Option<String>)> {
    let Some((most, why)) = ceilings.into_iter().filter(|(most, _)| *most < asked).min() else {
        return Ok((asked, None));
    };
    let most = most / GRAIN_MILLICORES * GRAIN_MILLICORES;
    ensure!(
        most as f64 >= old as f64 * LEAST_FACTOR,
        "there is no room to raise {old}m: {most}m is {why}\nA higher limit would not bring more CPU. Make room, or try on a node that has some."
    );
    Ok((most, Some(why)))
}

fn by_quotas(
    hierarchy: &Hierarchy,
    subject: &Subject,
    raised: Vec<Limited>,
) -> Result<(u64, Journal)> {
    let label = subject.label();
    ensure!(
        !subject.is_between_runs(hierarchy),
        "{label} is not running, so its limit cannot be read\nRun this again once it has restarted, or use `kubectl throttletrace try`, which need not wait."
    );
    let old = raised.iter().map(Limited::millicores).min().with_context(|| {
        format!(
            "{label} has no CPU limit to raise\nTrace it without `try` to see what makes it late."
        )
    })?;
    let tops = subject.instances(hierarchy);
    let is_apart = |pair: &&[Limited; 2]| {
        !pair[1].path.starts_with(&pair[0].path) && !tops.contains(&pair[1].path)
    };
    if let Some([one, other]) = raised.array_windows().find(is_apart) {
        bail!(
            "{label} holds several limits, and `try` raises one\nGive --cgroup one of them, such as {} or {}.",
            printable(&one.path.to_string_lossy()),
            printable(&other.path.to_string_lossy())
        );
    }
    let state = quotas::State::new(hierarchy, subject.clone(), old, raised);
    for file in state.files() {
        OpenOptions::new().write(true).open(file).map_err(|error| {
            anyhow::anyhow!(
                "cannot write to {}: {error}\nRun this as root on the node, or use `kubectl throttletrace try`.",
                file.display()
            )
        })?;
    }
    Ok((old, Journal::Quotas(state)))
}

fn by_resize(
    subject: &Subject,
    in_kernel: Option<u64>,
    kubeconfig: Option<&Path>,
) -> Result<Resize> {
    let (Names { namespace, pod, .. }, label) = (subject.names(), subject.label());
    let (Some(namespace), Some(pod), Some(container)) = (&namespace, &pod, &subject.container)
    else {
        bail!(
            "{label} is not a named container of a pod, so it cannot be resized\nName one as namespace/pod/container, or leave out --kubeconfig to have its quota written."
        );
    };
    let resize = Resize::find(
        kubeconfig,
        subject,
        [namespace, pod, container].map(String::as_str),
    )?;
    let in_spec = resize.state.container.millicores;
    match in_kernel {
        Some(limit) if limit.abs_diff(in_spec) >= GRAIN_MILLICORES => bail!(
            "the spec of {label} says {in_spec}m, but the kernel has {}\nA resize is under way, something else sets its quota, or it has CPUs of its own. {BY_ROLLOUT}",
            if limit == u64::MAX {
                "no limit".into()
            } else {
                format!("{limit}m")
            }
        ),
        _ => Ok(resize),
    }
}

impl Setup {
    /// Changes nothing but `traced`, which is made to follow a container through its restarts.
    pub fn new(traced: &mut session::Plan, wish: &Wish) -> Result<Self> {
        traced.pick_the_worst_replica();
        let hierarchy = &traced.hierarchy;
        let target = traced.targets.first_mut().context("there is no target")?;
        let subject = Subject::choose(hierarchy, &traced.host_root, target)?;
        target.container.clone_from(&subject.container);
        // First, so that no limit is read that another experiment has raised.
        let locks = lock(hierarchy, &subject)?;
        let (raised, shared) = survey(hierarchy, &subject);
        let mut ceilings = Vec::from_iter(shared.iter().map(ceiling));

        let (old, journal, resize) = if wish.resizes {
            let tightest = raised
                .iter()
                .map(Limited::millicores)
                .min()
                .unwrap_or(u64::MAX);
            let in_kernel = (!subject.is_between_runs(hierarchy)).then_some(tightest);
            let resize = by_resize(&subject, in_kernel, wish.kubeconfig)?;
            if resize.state.container.is_guaranteed {
                let why = "the largest request that the node has room for";
                ceilings.push((resize.largest_request()?, why.into()));
            }
            (
                resize.state.container.millicores,
                resize.journal(),
                Some(resize),
            )
        } else {
            let (old, journal) = by_quotas(hierarchy, &subject, raised)?;
            (old, journal, None)
        };
        ceilings.push((room_for(old)?, "all that the node has free".into()));
        let asked = Plan::highest(old, wish.up_to).map_err(anyhow::Error::msg)?;
        let (up_to, ceiling) = highest(old, asked, ceilings)?;
        let shortfall = (ceiling.as_ref())
            .map(|why| format!("It stops short of {asked}m, as {up_to}m is {why}."));
        let how = match resize {
            Some(resize) => {
                resize.rehearse(up_to, kubelet::resizes_guaranteed(&traced.host_root))?
            }
            None => vec![format!(
                "The quota is written to the files below, on the node {}; a pod's spec does not change.",
                rustix::system::uname().nodename().to_string_lossy()
            )],
        };
        Ok(Self {
            plan: Plan {
                label: subject.label(),
                path: subject.path.to_string_lossy().into(),
                container: subject.container,
                millicores: old,
                up_to,
                ceiling,
                phase_ns: wish.phase_ns,
                goal: wish.goal,
            },
            how: shortfall.into_iter().chain(how).collect(),
            journal,
            locks,
        })
    }

    pub fn by_hand(&self, reach: &Reach) -> Vec<String> {
        self.journal.by_hand(reach)
    }
}

#[cfg(test)]
mod tests {
    use super::{Plan, highest};

    #[test]
    fn the_highest_limit_is_the_least_of_the_wish_and_each_ceiling() {
        let ceilings = |free: u64| vec![(free, "free".to_owned()), (3000, "shared".to_owned())];
        let found = |old, asked, free| {
            highest(old, Plan::highest(old, asked).ok()?, ceilings(free))
                .map(|(most, _)| most)
                .ok()
        };
        assert_eq!(found(200, Some(1500), 8000), Some(1500));
        assert_eq!(found(200, None, 8000), Some(2000));
        assert_eq!(found(1000, None, 8000), Some(3000));
        assert_eq!(found(200, Some(1500), 917), Some(910));
        assert_eq!(found(200, Some(1500), 230), None);
        assert_eq!(found(200, Some(200), 8000), None);
    }
}
