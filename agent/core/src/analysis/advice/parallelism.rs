//! Fewer threads, where more are busy than the limit has cores and the server has a setting for it.

use super::{container::Container, runtime};
use crate::report::{
    Advice, Cause, Chore, Grounds, ParallelismGrounds, Runtime, Setting, SpenderReport,
};

/// `limit` is the one that is advised beside it.
pub fn advise(container: &Container, limit: Option<&Advice>) -> Option<Advice> {
    let crowded = container.failures().filter(|probe| {
        probe.cause == Some(Cause::Contention) && probe.recorded.behind_own_threads
    });
    let pool = runtime::largest(container, &[Chore::MathPool, Chore::WorkerPool]);
    let open = container.maybe_throttled().filter(|_| pool.is_some());
    let probe = (container.throttled().chain(crowded).chain(open)).min_by_key(|it| it.certainty)?;
    let mends = pool.map_or(0, |(share, it)| {
        runtime::mends(container, share, it.runtime, limit)
    });
    let had = probe.recorded.limit?.1.millicores().round() as u64;
    let millicores = (limit.filter(|_| mends == 0).and_then(|it| it.millicores)).unwrap_or(had);
    let (process, setting, busy) = match pool {
        // The thread that calls such a pool does a share of its work.
        Some((share, it)) if share.chore == Chore::MathPool => (
            it.process.as_ref()?,
            Setting::Math,
            u64::from(it.threads / it.processes.max(1)) + 1,
        ),
        Some((_, it)) => (it.process.as_ref()?, Setting::Node, it.threads.into()),
        None => of_the_server(container)?,
    };
    // With only one, Go's collector or a slow request leaves nothing to answer a probe.
    let fewest = 1 + u64::from(matches!(setting, Setting::Go | Setting::Workers));
    let advised = millicores.div_ceil(1000).max(fewest);
    // Go moves its goroutines among more threads than it runs at once.
    let spare = if setting == Setting::Go { 3 } else { 1 };
    let env = variables(setting).iter().map(|name| match setting {
        Setting::Jvm => (*name, format!("-XX:ActiveProcessorCount={advised}")),
        _ => (*name, advised.to_string()),
    });
    (busy > advised * spare).then(|| Advice {
        env: env.collect(),
        mends,
        ..container.advice(Grounds::Parallelism(ParallelismGrounds {
            process: process.clone(),
            share: pool.map(|(share, _)| share),
            setting,
            busy,
            advised,
            millicores,
            certainty: probe.certainty,
        }))
    })
}

fn variables(setting: Setting) -> &'static [&'static str] {
    match setting {
        Setting::Go => &["GOMAXPROCS"],
        Setting::Jvm => &["JAVA_TOOL_OPTIONS"],
        Setting::Dotnet => &["DOTNET_PROCESSOR_COUNT"],
        Setting::Node => &["UV_THREADPOOL_SIZE"],
        Setting::Math => &["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"],
        Setting::Tokio => &["TOKIO_WORKER_THREADS"],
        Setting::Workers | Setting::Nginx => &[],
    }
}

/// The process that spent most, what sets its threads or workers, and how many of those were busy.
fn of_the_server<'a>(container: &Container<'a>) -> Option<(&'a String, Setting, u64)> {
    let spenders = container.spenders();
    let process = spenders.first()?.process.as_ref()?;
    let total_ns = SpenderReport::total_ns(spenders);
    let own: Vec<&SpenderReport> = (spenders.iter())
        .filter(|one| one.process.as_ref() == Some(process) && one.cpu_ns >= total_ns / 10)
        .collect();
    let threads = own.iter().map(|one| u64::from(one.threads));
    let processes = own.iter().map(|one| u64::from(one.processes)).max()?;
    let (setting, busy) = match (process.as_str(), own.first()?.runtime) {
        ("gunicorn" | "uvicorn", _) => (Setting::Workers, processes),
        ("nginx", _) => (Setting::Nginx, processes),
        // Its collector's threads are the same ones.
        (_, Some(Runtime::Go)) if !container.latest.setup.go_follows_the_limit => {
            (Setting::Go, threads.max()? / processes.max(1))
        }
        (_, Some(Runtime::Dotnet)) => (Setting::Dotnet, threads.sum()),
        (_, Some(Runtime::Tokio)) => (Setting::Tokio, threads.sum()),
        // This sizes only the runtime's own threads, and not those that serve requests.
        (_, Some(Runtime::Jvm)) if own.iter().any(|one| one.work.is_some() && one.threads > 1) => {
            (Setting::Jvm, threads.sum())
        }
        _ => return None,
    };
    Some((process, setting, busy))
}
