//! A setting of the runtime, where its own chores burn the quota.

use std::collections::BTreeMap;

use super::container::Container;
use crate::report::{Advice, Basis, Chore, Grounds, Runtime, RuntimeGrounds, Share, SpenderReport};

/// A healthy runtime spends less than one part in so many on a chore.
const USUAL_PARTS: u64 = 5;
const MIB: u64 = 1 << 20;
/// A heap is given in steps of this many MiB.
const HEAP_STEP: u64 = 64;

/// The one of `chores` that took most, if that is more than is usual, with its largest spender.
pub fn largest<'a>(
    container: &Container<'a>,
    chores: &[Chore],
) -> Option<(Share, &'a SpenderReport)> {
    let all = container.spenders();
    let of = |chore| all.iter().filter(move |it| it.work == Some(chore));
    let shares = chores.iter().map(|&chore| Share {
        chore,
        cpu_ns: SpenderReport::total_ns(of(chore)),
        of_ns: SpenderReport::total_ns(all),
    });
    let share = shares.max_by_key(|it| it.cpu_ns)?;
    Some((share, of(share.chore).next()?)).filter(|_| share.cpu_ns > share.of_ns / USUAL_PARTS)
}

/// How many failures an end to that chore is aimed at. It is aimed at none, and so comes after
/// `limit`, unless it took most of the quota or frees as much as the probes lack.
pub fn mends(
    container: &Container,
    share: Share,
    runtime: Option<Runtime>,
    limit: Option<&Advice>,
) -> u64 {
    // Node's main thread does a part of each collection, and so does the caller of a pool.
    let unseen = match (share.chore, runtime) {
        (Chore::Gc, Some(Runtime::Node)) | (Chore::MathPool, _) => 2.0,
        _ => 1.0,
    };
    let left = 1.0 - unseen * share.cpu_ns as f64 / share.of_ns as f64;
    let is_enough = limit.is_some_and(|it| match &it.grounds {
        // A startup probe comes first in any case.
        Grounds::Limit(it) if matches!(it.basis, Basis::Start(..)) => left < 2.0 / 3.0,
        Grounds::Limit(it) => it.least as f64 * left <= it.had as f64,
        _ => false,
    });
    match left < 0.5 || is_enough {
        true => limit.map_or(container.maybe_throttled().count() as u64, |it| it.mends),
        false => 0,
    }
}

pub fn advise(container: &Container, limit: Option<&Advice>) -> Option<Advice> {
    container.maybe_throttled().next()?;
    let (share, spender) = largest(container, &[Chore::Gc, Chore::Jit])?;
    // A heap that is nearly full is most of what the process has, so this about doubles it.
    let mib = (2 * spender.resident_bytes.div_ceil(MIB)).next_multiple_of(HEAP_STEP);
    let env = match (share.chore, spender.runtime?) {
        (Chore::Jit, Runtime::Jvm) => vec![("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1".into())],
        // An older capture has no size to go by.
        (Chore::Gc, Runtime::Jvm | Runtime::Go | Runtime::Node) if mib == 0 => Vec::new(),
        (Chore::Gc, Runtime::Jvm) => vec![("JAVA_TOOL_OPTIONS", format!("-Xmx{mib}m"))],
        (Chore::Gc, Runtime::Go) => {
            vec![("GOMEMLIMIT", format!("{mib}MiB")), ("GOGC", "300".into())]
        }
        (Chore::Gc, Runtime::Node) => vec![("NODE_OPTIONS", format!("--max-old-space-size={mib}"))],
        _ => return None,
    };
    Some(Advice {
        env: BTreeMap::from_iter(env),
        mends: mends(container, share, spender.runtime, limit),
        starting_point: share.chore == Chore::Gc,
        ..container.advice(Grounds::Runtime(RuntimeGrounds {
            process: spender.process.clone()?,
            share,
            resident_bytes: spender.resident_bytes,
        }))
    })
}
