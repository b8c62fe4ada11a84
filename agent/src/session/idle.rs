//! Whether the idle tier would show every probe of this node, going by the probes so far.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
};

use rustix::thread::{CapabilitySet, capabilities};

use crate::{
    kernel::{self, Tap, Tracer},
    node::{hierarchy::Hierarchy, probers},
};
use throttletrace_core::{
    record::abi::MAX_GROUPS_UNDER_A_LIMIT,
    reduce::Sighting,
    units::{CgroupId, Time},
};

const MAX_PROBERS: usize = 8;
/// A prober that cannot be followed may come seldom. It is remembered for so many times
/// `--idle-after`, which makes an hour.
const MEMORY: u64 = 12;

/// Why a recorder rests where it could be idle.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// A label's value (docs/recorder.md).
    pub reason: &'static str,
    why: String,
}

impl Obstacle {
    fn new(reason: &'static str, why: impl Into<String>) -> Self {
        let why = why.into();
        Self { reason, why }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.why)
    }
}

/// Loads the programs for probers. Returns where the v2 hierarchy is mounted.
fn prepare(hierarchy: &Hierarchy, tracer: &mut Tracer) -> Result<PathBuf, Obstacle> {
    let top = (hierarchy.unified.clone())
        .ok_or_else(|| Obstacle::new("no_cgroup_v2", "no cgroup v2 hierarchy is mounted"))?;
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    if !held.contains(CapabilitySet::NET_ADMIN) {
        return Err(Obstacle::new("no_net_admin", "it lacks CAP_NET_ADMIN"));
    }
    tracer.load_taps().map_err(|error| {
        let why = format!("the program for a prober's cgroup does not load: {error}");
        Obstacle::new("refused", why)
    })?;
    Ok(top)
}

fn stands_alone(top: &Path, folder: &Path) -> Result<(), Obstacle> {
    let why = format!("the prober's cgroup, {}, holds others", folder.display());
    (probers::stands_alone(top, folder).then_some(()))
        .ok_or_else(|| Obstacle::new("shared_cgroup", why))
}

/// For `check`: what can be told before any probe has come.
pub fn check(hierarchy: &Hierarchy, tracer: &mut Tracer) -> Result<String, Obstacle> {
    let top = prepare(hierarchy, tracer)?;
    let Some(folder) = probers::of_kubelet(&top) else {
        return Ok("for a prober with a cgroup of its own; no kubelet was found".into());
    };
    stands_alone(&top, &folder).map(|()| format!("by the packets of {}", folder.display()))
}

struct Prober {
    folder: PathBuf,
    /// With when it was attached.
    tap: Result<(Tap, Time), Obstacle>,
}

pub struct Idler {
    after_ns: u64,
    top: Result<PathBuf, Obstacle>,
    probers: HashMap<CgroupId, Prober>,
    /// The latest that a probe has shown, and until when it stands.
    obstacle: Option<(Obstacle, Time)>,
    /// Until then it is finding out who probes.
    learns_until: Time,
}

impl Idler {
    pub fn new(after_ns: u64, has_paths: bool, hierarchy: &Hierarchy, tracer: &mut Tracer) -> Self {
        let why = "with --probe-path, any connection may be a probe";
        Self {
            after_ns,
            top: match has_paths {
                true => Err(Obstacle::new("probe_path", why)),
                false => prepare(hierarchy, tracer),
            },
            probers: HashMap::new(),
            obstacle: None,
            learns_until: kernel::now().plus(after_ns),
        }
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        let shown = self.obstacle.as_ref().map(|(obstacle, _)| obstacle);
        let known = self.top.as_ref().err().or(shown).cloned();
        let is_blind = self.probers.values().all(|it| it.tap.is_err());
        let why = "no HTTP, TCP or gRPC probe has shown yet who probes";
        known.or_else(|| is_blind.then(|| Obstacle::new(Self::NO_PROBER, why)))
    }

    pub const NO_PROBER: &str = "no_prober";

    pub fn allows(&self, now: Time) -> bool {
        now >= self.learns_until && self.obstacle().is_none()
    }

    /// Takes in one round.
    pub fn learn(&mut self, sightings: Vec<Sighting>, tracer: &mut Tracer, now: Time) {
        let Ok(top) = self.top.clone() else { return };
        self.obstacle.take_if(|(_, until)| *until <= now);
        // A kubelet that restarts gets a new cgroup, and must be met at rest.
        self.probers.retain(|cgroup, prober| {
            let stays = prober.tap.is_err() || probers::is_at(*cgroup, &prober.folder);
            if !stays {
                self.learns_until = now.plus(self.after_ns);
            }
            stays
        });
        for sighting in sightings {
            if let Err((obstacle, times)) = self.meet(sighting, &top, tracer, now) {
                self.stand(obstacle, times, now);
            }
        }
    }

    pub fn note_wide_limit(&mut self, now: Time) {
        let why = format!("a limit on over {MAX_GROUPS_UNDER_A_LIMIT} cgroups at once was hit");
        self.stand(Obstacle::new("wide_limit", why), MEMORY, now);
    }

    fn stand(&mut self, obstacle: Obstacle, times: u64, now: Time) {
        let until = now.plus(self.after_ns.saturating_mul(times));
        if self.obstacle.as_ref().is_none_or(|(_, old)| *old <= until) {
            self.obstacle = Some((obstacle, until));
        }
    }

    /// An obstacle comes with how many times `--idle-after` it stands.
    fn meet(
        &mut self,
        sighting: Sighting,
        top: &Path,
        tracer: &mut Tracer,
        now: Time,
    ) -> Result<(), (Obstacle, u64)> {
        let (cgroup, start, lacks_packets) = match sighting {
            Sighting::Sidecar => {
                let why = "a sidecar passes probes on, and its packets are not the prober's";
                return Err((Obstacle::new("sidecar", why), MEMORY));
            }
            Sighting::Listener => {
                let why = "a probe's address does not tell which container answers it";
                return Err((Obstacle::new("unknown_listener", why), 1));
            }
            Sighting::Prober {
                cgroup,
                start,
                lacks_packets,
            } => (cgroup, start, lacks_packets),
        };
        if !self.probers.contains_key(&cgroup) {
            self.learns_until = now.plus(self.after_ns);
            if self.probers.len() >= MAX_PROBERS {
                self.probers.retain(|_, prober| prober.tap.is_ok());
            }
            if self.probers.len() >= MAX_PROBERS {
                let why = format!("probes come from over {MAX_PROBERS} cgroups");
                return Err((Obstacle::new("many_probers", why), MEMORY));
            }
        }
        let prober = (self.probers.entry(cgroup)).or_insert_with(|| tap(cgroup, top, tracer));
        match &prober.tap {
            Err(obstacle) => Err((obstacle.clone(), MEMORY)),
            Ok((_, since)) if lacks_packets && start > *since => {
                let folder = prober.folder.display();
                let why = format!("the program on {folder} did not see a probe from there");
                Err((Obstacle::new("packets_unseen", why), MEMORY))
            }
            Ok(_) => Ok(()),
        }
    }
}

fn tap(cgroup: CgroupId, top: &Path, tracer: &mut Tracer) -> Prober {
    let found = probers::find(top, cgroup);
    let mut attach = || {
        let why = format!("the prober's cgroup is not below {}", top.display());
        let folder = (found.as_deref()).ok_or_else(|| Obstacle::new("hidden_cgroup", why))?;
        stands_alone(top, folder)?;
        let tap = tracer.tap(top, folder).map_err(|error| {
            let why = format!("no program can be put on {}: {error}", folder.display());
            Obstacle::new("refused", why)
        })?;
        Ok((tap, kernel::now()))
    };
    Prober {
        tap: attach(),
        folder: found.unwrap_or_default(),
    }
}
