//! Fewer threads, where more are busy than the limit has cores and the server has a setting for it.

use super::container::Container;
use crate::report::{Advice, Cause, Grounds, ParallelismGrounds, Runtime, Setting, SpenderReport};

/// `advised` is the limit that is advised beside it.
pub fn advise(container: &Container, advised: Option<u64>) -> Option<Advice> {
    let crowded = container.failures().filter(|probe| {
        probe.cause == Some(Cause::Contention) && probe.recorded.behind_own_threads
    });
    let harmed = container.throttled().chain(crowded);
    let probe = harmed.min_by_key(|probe| probe.certainty)?;
    let millicores = advised.unwrap_or(probe.recorded.limit?.1.millicores().round() as u64);

    let spenders = &container.instance(probe).spenders;
    let process = spenders.first()?.process.as_ref()?;
    let total_ns = (spenders.iter().map(|one| one.cpu_ns)).fold(0, u64::saturating_add);
    let own: Vec<&SpenderReport> = (spenders.iter())
        .filter(|one| one.process.as_ref() == Some(process) && one.cpu_ns >= total_ns / 10)
        .collect();
    let threads: u64 = own.iter().map(|one| u64::from(one.threads)).sum();
    let processes = own.iter().map(|one| u64::from(one.processes)).max()?;
    let (setting, busy) = match (process.as_str(), own.first()?.runtime) {
        ("gunicorn" | "uvicorn", _) => (Setting::Workers, processes),
        ("nginx", _) => (Setting::Nginx, processes),
        (_, Some(Runtime::Go)) => (Setting::Go, threads / processes.max(1)),
        (_, Some(Runtime::Dotnet)) => (Setting::Dotnet, threads),
        (_, Some(Runtime::Tokio)) => (Setting::Tokio, threads),
        // These two size only the runtime's own threads, and not those that serve requests.
        (_, Some(Runtime::Jvm)) if own.iter().any(|one| one.work.is_some()) => {
            (Setting::Jvm, threads)
        }
        (_, Some(Runtime::Node)) if own.iter().any(|one| one.thread != one.process) => {
            (Setting::Node, threads)
        }
        _ => return None,
    };
    // With only one, Go's collector or a slow request leaves nothing to answer a probe.
    let fewest = 1 + u64::from(matches!(setting, Setting::Go | Setting::Workers));
    let grounds = ParallelismGrounds {
        process: process.clone(),
        setting,
        busy,
        advised: millicores.div_ceil(1000).max(fewest),
        millicores,
        certainty: probe.certainty,
    };
    // Go moves its goroutines among more threads than it runs at once.
    let spare = if setting == Setting::Go { 3 } else { 1 };
    (busy > grounds.advised * spare).then(|| container.advice(Grounds::Parallelism(grounds)))
}
