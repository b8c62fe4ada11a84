//! Joins what each node's recorder saw with the pods that the cluster has, workload by workload.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use serde::Serialize;

use super::{
    follow::ContainerName,
    ranking::WINDOW_NS,
    standing::{Figures, Gap, NodeView, Seen, Standing},
};
use crate::{
    event::Owner,
    report::{Cause, Certainty, Reason},
};

/// A pod that is on a node and has not ended, as the API server lists it.
pub struct ListedPod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub owner: Owner,
    /// Those that last: not its init containers, but its sidecars.
    pub containers: Vec<String>,
}

/// By node: its recorder's view, or why there is none.
pub type Replies = BTreeMap<String, Result<NodeView, String>>;

#[derive(Serialize)]
pub struct Fleet {
    /// The shortest that any recorder has watched, up to five minutes.
    pub window_ns: u64,
    /// The gravest first.
    pub workloads: Vec<Workload>,
    pub unanswered: Vec<Unanswered>,
    /// Of those that have any of the pods.
    pub nodes_without_recorder: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Unanswered {
    pub node: String,
    pub why: String,
}

#[derive(Serialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub standing: Standing,
    /// The gravest first.
    pub containers: Vec<Replicas>,
}

/// One container of a workload, in all of its pods.
#[derive(Serialize)]
pub struct Replicas {
    pub container: String,
    pub standing: Standing,
    /// With those that were hurt and have gone.
    pub pods: u64,
    pub pods_with_standing: u64,
    pub pods_gone: u64,
    pub worst_pod: String,
    pub unknown_because: Option<Gap>,
    pub probes: u64,
    pub failed: u64,
    pub restarts: u64,
    pub restart_reason: Option<Reason>,
    pub cause: Option<Cause>,
    pub certainty: Option<Certainty>,
    pub margin_ns: Option<u64>,
    pub margin_assumes_timeout: bool,
    /// Of the pod that came nearest to its limit.
    pub used_millicores: Option<u64>,
    pub limit_millicores: Option<u64>,
    pub advised_millicores: Option<u64>,
    pub starting_point: bool,
    #[serde(skip)]
    rank: Rank,
}

/// The gravest is the least.
type Rank = (Standing, Reverse<(bool, [u64; 4])>);

fn share_of_limit(figures: &Figures) -> Option<u64> {
    (figures.used_millicores?.saturating_mul(100)).checked_div(figures.limit_millicores?)
}

/// What throttling hurt comes before what something else did.
fn rank(standing: Standing, figures: &Figures) -> Rank {
    let is_throttling = (figures.cause()).is_some_and(|(cause, _)| cause == Cause::Throttling);
    let nearness = figures.margin.map_or(0, |it| it.used_percent);
    let share = share_of_limit(figures).unwrap_or(0);
    let harm = [figures.restarts, figures.failed, nearness.max(share), share];
    (standing, Reverse((is_throttling, harm)))
}

impl Replicas {
    fn of(container: String, all: &[Seen]) -> Option<Self> {
        let worst = all.iter().min_by_key(|it| rank(it.standing, &it.figures))?;
        let nearness = |it: &&Seen| {
            let figures = &it.figures;
            let is_known = figures
                .used_millicores
                .or(figures.limit_millicores)
                .is_some();
            (
                is_known,
                !it.gone,
                share_of_limit(figures),
                figures.used_millicores,
            )
        };
        let busiest = &all.iter().max_by_key(nearness)?.figures;
        let mut sum = Figures {
            used_millicores: busiest.used_millicores,
            limit_millicores: busiest.limit_millicores,
            ..Figures::default()
        };
        all.iter().for_each(|it| sum.merge(&it.figures));
        let running = || all.iter().filter(|it| !it.gone);
        let watched = || running().filter(|it| it.gap.is_none_or(|gap| gap > Gap::NotSeen));
        if watched().next().is_some() {
            sum.drop_advice_below(watched().filter_map(|it| it.figures.limit_millicores).min());
        }
        let (cause, certainty) = sum.cause().unzip();
        Some(Self {
            container,
            standing: worst.standing,
            pods: all.len() as u64,
            pods_with_standing: all
                .iter()
                .filter(|it| it.standing == worst.standing)
                .count() as u64,
            pods_gone: (all.len() - running().count()) as u64,
            worst_pod: worst.name.pod.clone(),
            unknown_because: running().filter_map(|it| it.gap).min(),
            probes: sum.probes,
            failed: sum.failed,
            restarts: sum.restarts,
            restart_reason: sum.restart_reason,
            cause,
            certainty,
            margin_ns: sum.margin.map(|it| it.left_ns()),
            margin_assumes_timeout: sum.margin.is_some_and(|it| it.timeout_ns.is_none()),
            used_millicores: sum.used_millicores,
            limit_millicores: sum.limit_millicores,
            advised_millicores: sum.advised.map(|it| it.millicores),
            starting_point: sum.advised.is_some_and(|it| it.starting_point),
            rank: rank(worst.standing, &sum),
        })
    }
}

/// By namespace and owner, and then by container.
type Groups = BTreeMap<(String, Owner), BTreeMap<String, Vec<Seen>>>;

fn file(groups: &mut Groups, owner: Owner, seen: Seen) {
    let workload = groups.entry((seen.name.namespace.clone(), owner));
    let replicas = workload.or_default().entry(seen.name.container.clone());
    replicas.or_default().push(seen);
}

fn workload(namespace: String, owner: Owner, all: BTreeMap<String, Vec<Seen>>) -> Option<Workload> {
    // It has no probe to fail, so it casts no doubt on a container that has.
    let is_bystander =
        |it: &Seen| it.standing != Standing::Hurt && it.gap == Some(Gap::HasNoProbes);
    let mut containers =
        Vec::from_iter(all.into_iter().filter_map(|(name, all)| {
            Some((all.iter().all(is_bystander), Replicas::of(name, &all)?))
        }));
    containers.sort_by_key(|(is_bystander, it)| (*is_bystander, it.rank));
    let containers = Vec::from_iter(containers.into_iter().map(|(_, it)| it));
    Some(Workload {
        namespace,
        kind: owner.kind,
        name: owner.name,
        standing: containers.first()?.standing,
        containers,
    })
}

impl Fleet {
    /// `is_wanted` picks among the hurt containers whose pods are not listed. Those have gone, unless
    /// a selector has `narrowed` the list.
    pub fn of(
        pods: &[ListedPod],
        narrowed: bool,
        replies: Replies,
        is_wanted: impl Fn(&Seen) -> bool,
    ) -> Self {
        let (mut window_ns, mut unanswered) = (WINDOW_NS, Vec::new());
        let mut gaps = HashMap::new();
        let mut by_pod: HashMap<[String; 3], Vec<Seen>> = HashMap::new();
        for (node, reply) in replies {
            gaps.insert(
                node.clone(),
                reply.as_ref().map_or(Gap::NoAnswer, |_| Gap::NotSeen),
            );
            match reply {
                Err(why) => unanswered.push(Unanswered { node, why }),
                Ok(view) => {
                    window_ns = window_ns.min(view.watched_ns);
                    for seen in view.containers {
                        let key = [&node, &seen.name.namespace, &seen.name.pod].map(String::clone);
                        by_pod.entry(key).or_default().push(seen);
                    }
                }
            }
        }

        let (mut groups, mut nodes_without_recorder) = (Groups::new(), BTreeSet::new());
        for pod in pods {
            let gap = gaps.get(&pod.node).copied().unwrap_or(Gap::NoRecorder);
            if gap == Gap::NoRecorder {
                nodes_without_recorder.insert(pod.node.clone());
            }
            let key = [&pod.node, &pod.namespace, &pod.name].map(String::clone);
            for seen in pod.account_for(by_pod.remove(&key).unwrap_or_default(), gap) {
                file(&mut groups, pod.owner.clone(), seen);
            }
        }
        let mut rest = Vec::from_iter(by_pod.into_values().flatten());
        rest.retain(|it| it.standing == Standing::Hurt && is_wanted(it));
        rest.sort_by(|a, b| a.name.cmp(&b.name));
        for seen in rest {
            let owner = seen
                .owner
                .clone()
                .unwrap_or_else(|| Owner::pod(&seen.name.pod));
            let gone = seen.gone || !narrowed;
            file(&mut groups, owner, Seen { gone, ..seen });
        }

        let all = groups.into_iter();
        let mut workloads = Vec::from_iter(
            all.filter_map(|((namespace, owner), all)| workload(namespace, owner, all)),
        );
        workloads.sort_by_key(|it| it.containers.first().map(|it| it.rank));
        Self {
            window_ns,
            workloads,
            unanswered,
            nodes_without_recorder,
        }
    }
}

impl ListedPod {
    /// One for each of its containers, seen or not, and for whatever else in it came to harm.
    fn account_for(&self, mut all: Vec<Seen>, gap: Gap) -> Vec<Seen> {
        all.retain(|it| match it.standing {
            Standing::Hurt => true,
            Standing::AtRisk => !it.gone,
            _ => !it.gone && self.containers.contains(&it.name.container),
        });
        for container in &self.containers {
            if !all.iter().any(|it| it.name.container == *container) {
                all.push(Seen {
                    name: ContainerName {
                        namespace: self.namespace.clone(),
                        pod: self.name.clone(),
                        container: container.clone(),
                    },
                    owner: None,
                    gone: false,
                    standing: Standing::Unknown,
                    gap: Some(gap),
                    figures: Figures::default(),
                });
            }
        }
        all
    }
}
