//! Fewer threads, where more are busy than the limit has cores.

use super::{Advice, Fix, container::Container};
use crate::{
    render::count,
    report::{Cause, Certainty, Runtime, SpenderReport},
};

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
    if threads <= cores {
        return None;
    }
    let setting = match own.first()?.runtime {
        _ if processes > cores => format!("Set its worker count to {cores}"),
        // Below two, Go's collector stops the handler's only thread.
        Some(Runtime::Go) if threads <= cores.max(2) => return None,
        Some(Runtime::Go) => format!("Set GOMAXPROCS={}", cores.max(2)),
        Some(Runtime::Jvm) if own.iter().any(|one| one.work.is_some()) => {
            format!("Set -XX:ActiveProcessorCount={cores}, which sizes its GC and JIT threads")
        }
        Some(Runtime::Jvm) => {
            format!("Set -XX:ActiveProcessorCount={cores}, and size its pools by that")
        }
        Some(Runtime::Dotnet) => format!("Set DOTNET_PROCESSOR_COUNT={cores}"),
        Some(Runtime::Node) => format!("Set UV_THREADPOOL_SIZE and --v8-pool-size to {cores}"),
        Some(Runtime::Tokio) => format!("Set TOKIO_WORKER_THREADS={cores}"),
        None => format!("Run no more than {cores} at once"),
    };
    let unsure = match probe.certainty {
        Certainty::Measured => "",
        Certainty::Suspected => " Whether that mends the probes is not known.",
    };
    let busy = match processes > cores {
        true => format!("{processes} busy processes"),
        false => format!("{threads} busy threads"),
    };
    let text = format!(
        "{process} runs {busy} on a limit that fits {}. {setting}. That adds no CPU, but makes the quota \
         last longer in each period.{unsure}",
        count(cores, "core")
    );
    Some(container.advice(Fix::Parallelism, text))
}
