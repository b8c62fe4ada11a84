//! Traces containers under crun and conmon, driven as CRI-O drives them.

use std::path::Path;

use anyhow::{Result, ensure};
use throttletrace_tests::crun::{CHECKS, PODS, Truth};
use throttletrace_tests::ensure_eq;

use crate::{Checks, Options, capture, files};

pub fn check(options: &Options) -> Result<Checks> {
    let facts = files::read_text(&options.out.join("truth.jsonl"))?;
    let facts = facts.lines().map(serde_json::from_str);
    let truth = Truth(facts.collect::<Result<_, _>>()?);
    let mut all = capture::check(&options.out, |report| {
        let of_pod = |pod: (&str, bool)| {
            let named = |title| format!("conmon {}: {title}", pod.0);
            CHECKS.map(|(title, check)| (named(title), check(report, &truth, pod)))
        };
        PODS.into_iter().flat_map(of_pod).collect()
    });
    let title = "`try` raises every level, and puts each back";
    all.push((title.into(), tried(&options.out.join("try"))));
    if let Some(kernel) = options.keep_after(&all) {
        capture::keep(&format!("crun-{kernel}"), &options.out)?;
        capture::keep_truth(&format!("crun-{kernel}.truth"), &truth)?;
    }
    Ok(all)
}

/// Each file has the `cpu.max` of the pod, of the container's scope and of the level within that.
fn tried(dir: &Path) -> Result<()> {
    let read = |name| files::read_text(&dir.join(name));
    let (before, during) = (read("before.txt")?, read("during.txt")?);
    ensure_eq!(read("after.txt")?, before);
    ensure_eq!(before.lines().count(), 3);
    let quota = |line: &str| line.split(' ').next()?.parse::<u64>().ok();
    for (old, new) in before.lines().zip(during.lines()) {
        let is_unlimited = quota(old).is_none() && old == new;
        ensure!(
            is_unlimited || quota(new) > quota(old),
            "{old} became {new}"
        );
    }
    let said = read("stderr.txt")?;
    ensure!(said.contains("shop/inside/api"), "{said}");
    Ok(())
}
