//! The three tiers of hooks. Each has those of the tier below it too (docs/cost.md).

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{PerCpuArray, PerCpuValues},
    util::nr_cpus,
};

use super::{
    hook_groups::Hook,
    link::{Link, link},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Idle,
    Resting,
    Armed,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Idle, Self::Resting, Self::Armed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Resting => "resting",
            Self::Armed => "armed",
        }
    }
}

pub struct Attachment {
    pub hook: Hook,
    /// The lowest in which it is attached.
    pub tier: Tier,
    pub link: Option<Link>,
}

pub struct Tiers {
    /// Each may rely on those before it.
    hooks: Vec<Attachment>,
    pub now: Tier,
}

impl Tiers {
    /// Those up to the resting tier are attached.
    pub fn new(mut hooks: Vec<Attachment>) -> Self {
        hooks.sort_by_key(|it| it.tier);
        let now = Tier::Resting;
        Self { hooks, now }
    }

    pub fn change(&mut self, ebpf: &mut Ebpf, to: Tier) -> Result<()> {
        for it in self.hooks.iter_mut().rev().filter(|it| it.tier > to) {
            it.link = None;
        }
        forget_interrupts(ebpf)?;
        for it in self.hooks.iter_mut().filter(|it| it.tier <= to) {
            if it.link.is_none() {
                it.link = Some(link(ebpf, it.hook)?);
            }
        }
        self.now = to;
        Ok(())
    }
}

/// What each CPU was last seen to be in is stale once the hooks for that have been away.
fn forget_interrupts(ebpf: &mut Ebpf) -> Result<()> {
    let context = ebpf.map_mut("CONTEXT").context("CONTEXT")?;
    let cleared = PerCpuValues::try_from(vec![0u32; nr_cpus().map_err(|(_, error)| error)?])?;
    Ok(PerCpuArray::try_from(context)?.set(0, cleared, 0)?)
}
