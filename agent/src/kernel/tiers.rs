//! The hooks that are always attached, and those that are attached only while a probe is late.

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

pub struct Tiers {
    _resting: Vec<Link>,
    hooks: Vec<Hook>,
    /// One for each of `hooks`, or none.
    armed: Vec<Link>,
}

impl Tiers {
    pub fn new(resting: Vec<Link>, hooks: Vec<Hook>) -> Self {
        Self {
            _resting: resting,
            hooks,
            armed: Vec::new(),
        }
    }

    pub fn is_armed(&self) -> bool {
        !self.armed.is_empty()
    }

    /// Attaches all of the armed tier, or none.
    pub fn arm(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        forget_interrupts(ebpf)?;
        let links = self.hooks.iter().map(|hook| link(ebpf, *hook));
        self.armed = links.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// The last first, as each may rely on those before it.
    pub fn rest(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        self.armed.drain(..).rev().for_each(drop);
        forget_interrupts(ebpf)
    }
}

/// What each CPU was last seen to be in is stale once the hooks for that have been away.
fn forget_interrupts(ebpf: &mut Ebpf) -> Result<()> {
    let context = ebpf.map_mut("CONTEXT").context("CONTEXT")?;
    let cleared = PerCpuValues::try_from(vec![0u32; nr_cpus().map_err(|(_, error)| error)?])?;
    Ok(PerCpuArray::try_from(context)?.set(0, cleared, 0)?)
}
