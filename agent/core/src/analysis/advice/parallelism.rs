//! Fewer threads, where more are busy than the limit has cores.

use super::container::Container;
use crate::report::{Advice, Cause, Grounds, ParallelismGrounds, Runtime, SpenderReport};

pub fn advise(container: &Container) -> Option<Advice> {
    let crowded = container.failures().filter(|probe| {
        probe.cause == Some(Cause::Contention) && probe.recorded.behind_own_threads
    });
    let harmed = container.throttled().chain(crowded);
    let probe = harmed.min_by_key(|probe| probe.certainty)?;
    let cores = (probe.recorded.limit?.1.millicores() / 1000.0).ceil() as u64;
    let instance = container
        .instances
        .iter()
        .find(|one| one.id == probe.unit)?;

    let spenders = &instance.spenders;
    let process = spenders.first()?.process.as_ref()?;
    let total_ns = (spenders.iter().map(|one| one.cpu_ns)).fold(0, u64::saturating_add);
    let own: Vec<&SpenderReport> = (spenders.iter())
        .filter(|one| one.process.as_ref() == Some(process) && one.cpu_ns >= total_ns / 10)
        .collect();
    let threads: u64 = own.iter().map(|one| u64::from(one.threads)).sum();
    let processes = own.iter().map(|one| u64::from(one.processes)).max()?;
    let runtime = own.first()?.runtime;
    // Below two, Go's collector stops the handler's only thread.
    let fewest = if runtime == Some(Runtime::Go) && processes <= cores {
        cores.max(2)
    } else {
        cores
    };
    let grounds = ParallelismGrounds {
        process: process.clone(),
        runtime,
        has_runtime_work: own.iter().any(|one| one.work.is_some()),
        threads,
        processes,
        cores,
        certainty: probe.certainty,
    };
    (threads > fewest).then(|| container.advice(Grounds::Parallelism(grounds)))
}
