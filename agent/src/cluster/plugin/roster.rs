//! Which nodes get a debug pod as a workload's pods come and go, and which pods that leaves out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use futures_util::{Stream, stream};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    subject::{Subject, has_container},
    target::{Selection, owner_of},
    trouble::worst_first,
};
use crate::cluster::{api::Api, spec, text};
use throttletrace_core::{
    capture::MAX_CAPTURES,
    event::{Event, Spec, SpecSource, Untraced, WhyUntraced},
    family,
};

/// For each hundred pods.
const POLL: Duration = Duration::from_secs(2);
/// By one debug pod. A node has at most half as many pods.
const MAX_FOLLOWED: usize = 512;
/// Pods that are remembered. Later ones are traced if their node is, but never named as left out.
const MAX_KNOWN: usize = 50_000;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Active,
    /// Its pods had all gone, and another node needed its place.
    Released,
    Failed,
    Finished,
}

/// One debug pod's.
struct Post {
    node: String,
    state: State,
}

struct Known {
    has_run: bool,
    /// Until a capture names the pod.
    spec: Option<Spec>,
}

/// Posts are numbered in the order in which they were started.
pub enum Order {
    Start(Box<Subject>),
    Stop(usize),
}

pub struct Roster {
    container: Option<String>,
    /// The one workload that was named, if it was one.
    workload: Option<String>,
    max_nodes: usize,
    posts: Vec<Post>,
    /// By node and name, as is the next. A StatefulSet uses a name again on another node.
    known: BTreeMap<[String; 2], Known>,
    traced: BTreeSet<[String; 2]>,
    /// The last listing failed, so there may be pods that it does not know.
    pub is_stale: bool,
}

fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

/// What a node's tracer has to follow for this pod. It has names to go by, and no labels.
fn family_of(pod: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|it| text(&pod["metadata"][it]));
    match owner_of(pod).as_ref().map(|it| (&*it.kind, &it.name)) {
        Some(("Deployment" | "Rollout", owner)) => family::label(namespace, "Deployment", owner),
        Some(("DaemonSet", owner)) => family::label(namespace, "DaemonSet", owner),
        // A StatefulSet's pod keeps its name, and a selector often takes only one of them.
        _ => family::label(namespace, "Pod", name),
    }
}

/// Those that are on a node, and the worst first if they are on over `max_nodes`.
async fn placed_pods(api: &Api, selection: &Selection, max_nodes: usize) -> Result<Vec<Value>> {
    let mut pods = selection.pods(api).await?;
    pods.retain(|pod| !node_of(pod).is_empty());
    if BTreeSet::from_iter(pods.iter().map(node_of)).len() > max_nodes {
        worst_first(api, &selection.namespace, &mut pods).await;
    }
    Ok(pods)
}

/// The same, for a start. It is an error if there is nothing to trace.
pub async fn first_pods(
    api: &Api,
    selection: &Selection,
    container: Option<&str>,
    max_nodes: usize,
) -> Result<Vec<Value>> {
    let pods = placed_pods(api, selection, max_nodes).await?;
    let Some(first) = pods.first() else {
        bail!(
            "{} has no pod on a node, so there is nothing to trace yet\n`kubectl get pods -n {}` shows what there is.",
            selection.label,
            selection.namespace
        );
    };
    let fits = |pod| container.is_none_or(|name| has_container(pod, name));
    ensure!(pods.iter().any(fits), Subject::lacks(first, container));
    Ok(pods)
}

/// Each later listing.
pub fn listings<'a>(
    api: &'a Api,
    selection: &'a Selection,
    max_nodes: usize,
) -> impl Stream<Item = Result<Vec<Value>>> + 'a {
    stream::unfold(POLL, move |pause| async move {
        sleep(pause).await;
        let pods = placed_pods(api, selection, max_nodes).await;
        let hundreds = pods.as_ref().map_or(4, |it| it.len() / 100);
        Some((pods, POLL * (1 + hundreds as u32)))
    })
}

impl Roster {
    pub fn new(selection: &Selection, container: Option<&str>, max_nodes: usize) -> Self {
        Self {
            container: container.map(String::from),
            workload: (selection.owner.as_ref()).map(|_| selection.label.clone()),
            max_nodes,
            posts: Vec::new(),
            known: BTreeMap::new(),
            traced: BTreeSet::new(),
            is_stale: false,
        }
    }

    /// `pods` are the worst first, if there is a choice to make.
    pub fn update(&mut self, pods: &[Value]) -> Vec<Order> {
        let wanted =
            |pod: &&Value| (self.container.as_deref()).is_none_or(|name| has_container(pod, name));
        let pods = Vec::from_iter(pods.iter().filter(wanted));
        let occupied = BTreeSet::from_iter(pods.iter().map(|pod| node_of(pod)));
        let (mut orders, mut asked) = (Vec::new(), BTreeSet::new());
        for pod in pods
            .iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        {
            self.learn(pod);
            let node = node_of(pod);
            if !asked.insert(node) || self.post_on(node).is_some() {
                continue;
            }
            // A node that failed keeps its place, or one bad image would be tried on every node.
            let taken = self.posts.iter().filter(|it| it.state != State::Released);
            let is_full = taken.count() >= self.max_nodes;
            let is_idle = |it: &Post| it.state == State::Active && !occupied.contains(&*it.node);
            let idle = self.posts.iter().position(is_idle).filter(|_| is_full);
            if self.posts.len() < MAX_CAPTURES
                && (!is_full || idle.is_some())
                && let Ok(mut subject) = Subject::of((*pod).clone(), None)
            {
                idle.iter()
                    .for_each(|post| self.posts[*post].state = State::Released);
                orders.extend(idle.map(Order::Stop));
                subject.followed = self.followed(node, &pods);
                orders.push(Order::Start(Box::new(subject)));
                self.posts.push(Post {
                    node: node.into(),
                    state: State::Active,
                });
            }
        }
        orders
    }

    fn post_on(&self, node: &str) -> Option<&Post> {
        (self.posts.iter()).find(|it| it.node == node && it.state != State::Released)
    }

    /// Those of other nodes too, as their next pods may be put on this one.
    fn followed(&self, node: &str, pods: &[&Value]) -> Vec<String> {
        let (here, elsewhere): (Vec<&Value>, Vec<_>) =
            pods.iter().partition(|it| node_of(it) == node);
        let mut families = BTreeSet::from_iter(self.workload.clone());
        for pod in here.into_iter().chain(elsewhere) {
            if self.workload.is_none() && families.len() < MAX_FOLLOWED {
                families.insert(family_of(pod));
            }
        }
        let container = String::from_iter(self.container.iter().map(|name| format!("/{name}")));
        Vec::from_iter(families.into_iter().map(|family| family + &container))
    }

    fn learn(&mut self, pod: &Value) {
        let place = [node_of(pod), text(&pod["metadata"]["name"])].map(String::from);
        if self.known.len() < MAX_KNOWN && !self.traced.contains(&place) {
            let known = Known {
                has_run: pod["status"]["phase"] == "Running",
                spec: spec::reduce(pod, SpecSource::Api).ok().flatten(),
            };
            self.known.insert(place, known);
        }
    }

    /// Notes the pods that a node's `events` name, and puts each one's spec before its first probe.
    pub fn with_specs(&mut self, node: &str, events: Vec<Event>) -> Vec<Event> {
        let mut all = Vec::with_capacity(events.len());
        for event in events {
            let pod = match &event {
                Event::Cgroup(cgroup) if cgroup.selected => cgroup.names.pod.clone(),
                _ => None,
            };
            all.push(event);
            if let Some(pod) = pod.filter(|_| self.traced.len() < MAX_KNOWN) {
                let place = [node.into(), pod];
                let spec = self.known.remove(&place).and_then(|it| it.spec);
                all.extend(spec.map(|it| Event::Spec(Box::new(it))));
                self.traced.insert(place);
            }
        }
        all
    }

    pub fn end(&mut self, post: usize, has_failed: bool) {
        if let Some(post) = self.posts.get_mut(post) {
            post.state = match post.state {
                _ if has_failed => State::Failed,
                State::Active => State::Finished,
                other => other,
            };
        }
    }

    pub fn untraced(&self) -> Vec<Untraced> {
        let mut all: BTreeMap<(WhyUntraced, Option<&str>), Vec<&str>> = BTreeMap::new();
        for post in self.posts.iter().filter(|it| it.state == State::Failed) {
            all.insert((WhyUntraced::NodeFailed, Some(&post.node)), Vec::new());
        }
        for ([node, name], pod) in &self.known {
            let key = match self.post_on(node).map(|it| it.state) {
                Some(State::Failed) => (WhyUntraced::NodeFailed, Some(&**node)),
                _ if !pod.has_run => continue,
                Some(_) => (WhyUntraced::NotFound, None),
                None => (WhyUntraced::PastTheCap, None),
            };
            all.entry(key).or_default().push(name);
        }
        all.extend((self.is_stale).then(|| ((WhyUntraced::NotListed, None), Vec::new())));
        Vec::from_iter(
            all.into_iter()
                .map(|((why, node), pods)| Untraced::new(why, node, &pods)),
        )
    }
}
