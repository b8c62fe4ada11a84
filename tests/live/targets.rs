//! Every way to name what is traced, on the layouts that kubelet and the runtimes make.

use std::collections::BTreeSet;
use std::fs;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::node::{Container, Driver, Node, Pod, PodSpec, Qos, Runtime, random_hex};
use throttletrace_tests::product::{self, Finished, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

use crate::shared;

pub fn tests() -> Vec<Trial> {
    let mut tests = Vec::new();
    for (driver, run) in [("cgroupfs", &CGROUPFS), ("systemd", &SYSTEMD)] {
        for (index, form) in FORMS.iter().enumerate() {
            let name = format!("{driver}_{}", form.name);
            tests.push(crate::test(module_path!(), &name, move || {
                check_form(shared(run)?, index)
            }));
        }
        let name = format!("{driver}_restart_is_followed");
        tests.push(crate::test(module_path!(), &name, || {
            check_restart(shared(run)?)
        }));
    }
    tests.extend(tests![
        from_a_debug_pod,
        no_match_lists_candidates,
        several_matches_list_candidates,
    ]);
    tests
}

struct Form {
    name: &'static str,
    /// Names a pod, or the given one of its two containers.
    target: fn(&Pod, &Container) -> String,
    whole_pod: bool,
}

const FORMS: &[Form] = &[
    Form {
        name: "pod",
        target: |pod, _| pod.spec.name.clone(),
        whole_pod: true,
    },
    Form {
        name: "namespace_and_pod",
        target: |pod, _| qualified(pod),
        whole_pod: true,
    },
    Form {
        name: "namespace_pod_and_container",
        target: |pod, container| format!("{}/{}", qualified(pod), container.name),
        whole_pod: false,
    },
    Form {
        name: "pod_uid",
        target: |pod, _| pod.spec.uid.clone(),
        whole_pod: true,
    },
    Form {
        name: "container_id",
        target: |_, container| container.id.clone(),
        whole_pod: false,
    },
    Form {
        name: "container_id_prefix",
        target: |_, container| container.id[..12].into(),
        whole_pod: false,
    },
    Form {
        name: "absolute_path",
        target: |pod, _| pod.cgroup.dir().display().to_string(),
        whole_pod: true,
    },
    Form {
        name: "relative_path",
        target: |_, container| container.cgroup.path()[1..].into(),
        whole_pod: false,
    },
];

fn qualified(pod: &Pod) -> String {
    format!("{}/{}", pod.spec.namespace, pod.spec.name)
}

struct Run {
    report: Report,
    /// One for each form.
    pods: Vec<(Pod, [Container; 2])>,
    /// The instances of one container, each with the kernel's count of its throttled time.
    instances: Vec<(Container, u64)>,
    restarted: Pod,
}

static CGROUPFS: LazyLock<Result<Run>> = once!(|| trace_node(Driver::Cgroupfs));
static SYSTEMD: LazyLock<Result<Run>> = once!(|| trace_node(Driver::Systemd));

fn trace_node(driver: Driver) -> Result<Run> {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, driver)?;
    let (mut pods, mut targets) = (Vec::new(), Vec::new());
    for (index, form) in FORMS.iter().enumerate() {
        let mut spec = PodSpec::new("shop", "api");
        spec.qos = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort][index % 3];
        spec.runtime = [Runtime::Containerd, Runtime::Crio, Runtime::Docker][index / 2 % 3];
        if index == 1 {
            // A static pod's uid has no dashes.
            spec.uid = random_hex(32);
        }
        let pod = node.pod(spec)?;
        let containers = [
            node.container(&pod, "app")?,
            node.container(&pod, "log-proxy")?,
        ];
        targets.push((form.target)(&pod, &containers[1]));
        pods.push((pod, containers));
    }
    let restarted = node.pod(PodSpec::new("shop", "restarted"))?;
    let mut instance = node.container(&restarted, "app")?;
    targets.push(format!("{}/app", qualified(&restarted)));
    let tracer = Running::tracing(node.trace(targets)?.arg("--json"))?;

    let rest = sandbox.child("rest")?;
    rest.set_limit(Limit::ms(10, 100))?;
    let burner = Burner::start(&rest, Load::Busy { threads: 1 })?;
    for container in pods.iter().flat_map(|(_, containers)| containers) {
        throttle_briefly(&container.cgroup, &burner, &rest)?;
    }

    let mut kubelet = Prober::start(&sandbox.child("kubelet")?)?;
    let mut instances = Vec::new();
    for restarts in 0..2 {
        if restarts > 0 {
            instance.cgroup.remove()?;
            instance = node.container(&restarted, "app")?;
        }
        let server = Server::start(&instance.cgroup, Config::default())?;
        kubelet.expect(Client::Kubelet, server.address, "/healthz", Outcome::Ok)?;
        let throttled_ns = throttle_briefly(&instance.cgroup, &burner, &rest)?;
        instances.push((instance.clone(), throttled_ns));
        // Names and limits are polled, so a container must not be gone within a tick.
        sleep_ms(300);
    }
    Ok(Run {
        report: tracer.report()?,
        pods,
        instances,
        restarted,
    })
}

/// Gives a cgroup at least one window, which shows whether it is traced. Returns their total.
fn throttle_briefly(cgroup: &Cgroup, burner: &Burner, rest: &Cgroup) -> Result<u64> {
    cgroup.set_limit(Limit::ms(2, 20))?;
    burner.move_to(cgroup)?;
    wait_until(
        "it is throttled",
        || Ok(cgroup.throttled_ns(&[cgroup])? > 0),
    )?;
    cgroup.lift_limit()?;
    burner.move_to(rest)?;
    cgroup.throttled_ns(&[cgroup])
}

/// Checks that the report has just these containers of the pod, named and with windows.
fn check_traced(report: &Report, pod: &Pod, containers: &[&Container]) -> Result<()> {
    for container in containers {
        let cgroup = report.cgroup(&container.cgroup.path())?;
        ensure_eq!(cgroup.namespace.as_ref(), Some(&pod.spec.namespace));
        ensure_eq!(cgroup.pod.as_ref(), Some(&pod.spec.name));
        ensure_eq!(cgroup.container.as_ref(), Some(&container.name));
        ensure!(cgroup.windows > 0, "listed but not traced: {cgroup:#?}");
    }
    // The sandbox may be listed, as nothing tells it from a container whose name is still to come.
    let listed = report.cgroups.iter().filter(|cgroup| {
        let counts =
            cgroup.container.is_some() || cgroup.windows > 0 || cgroup.path.contains("conmon");
        counts && cgroup.path.starts_with(&pod.cgroup.path())
    });
    ensure_eq!(
        BTreeSet::from_iter(listed.map(|cgroup| cgroup.path.clone())),
        BTreeSet::from_iter(containers.iter().map(|container| container.cgroup.path())),
        "the pod's entries"
    );
    Ok(())
}

fn check_form(run: &Run, index: usize) -> Result<()> {
    let (pod, [other, named]) = &run.pods[index];
    if FORMS[index].whole_pod {
        check_traced(&run.report, pod, &[other, named])
    } else {
        check_traced(&run.report, pod, &[named])
    }
}

fn check_restart(run: &Run) -> Result<()> {
    let instances = Vec::from_iter(run.instances.iter().map(|(instance, _)| instance));
    check_traced(&run.report, &run.restarted, &instances)?;
    for (instance, kernel_ns) in &run.instances {
        let cgroup = run.report.cgroup(&instance.cgroup.path())?;
        // One short window, so a fixed margin for the hooks' own time.
        let margin_ns = kernel_ns / 1000 + 200_000;
        ensure!(
            cgroup.throttled_ns.abs_diff(*kernel_ns) <= margin_ns,
            "{kernel_ns}: {cgroup:#?}"
        );
        ensure_eq!(
            run.report.probes_in(&cgroup.path).len(),
            1,
            "{:#?}",
            run.report.probes
        );
    }
    Ok(())
}

/// In a mount namespace of its own, the product finds the node's cgroups only below the host root.
fn from_a_debug_pod() -> Result<()> {
    const SCRIPT: &str =
        r#"mount -o bind "$1" "$2" && mount -t tmpfs none "$1" && shift 2 && exec "$@""#;
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let pod = node.pod(PodSpec::new("shop", "api"))?;
    let container = node.container(&pod, "app")?;
    let hierarchy = Cgroup::root()?;
    let below_host = node.root().join(hierarchy.dir().strip_prefix("/")?);
    fs::create_dir_all(&below_host)?;

    let trace = node.trace([&pod.spec.name])?;
    let mut command = product::piped("unshare");
    command
        .args(["-m", "sh", "-c", SCRIPT, "sh"])
        .args([hierarchy.dir(), &below_host]);
    command.arg(trace.get_program()).args(trace.get_args());
    let tracer = Running::tracing(command.arg("--json"))?;
    let rest = sandbox.child("rest")?;
    let burner = Burner::start(&rest, Load::Busy { threads: 1 })?;
    throttle_briefly(&container.cgroup, &burner, &rest)?;
    check_traced(&tracer.report()?, &pod, &[&container])
}

fn trace_briefly(node: &Node, target: &str) -> Result<Finished> {
    product::run(node.trace([target])?.args(["--duration", "1s"]))
}

fn no_match_lists_candidates() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let (pod, _) = node.deploy("checkout", ["app"])?;
    let typo = pod.spec.name.replace("checkout", "chekout");
    let finished = trace_briefly(&node, &typo)?;
    finished.exits(1)?.says(&[&typo])?.says(&[&pod.spec.name])?;
    ensure_eq!(finished.stdout, "");

    let missing = format!("{}/missing", sandbox.path());
    trace_briefly(&node, &missing)?
        .exits(1)?
        .says(&[&missing])?;
    Ok(())
}

fn several_matches_list_candidates() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let first = node.pod(PodSpec::new("shop", "api"))?;
    let second = node.pod(PodSpec {
        name: first.spec.name.clone(),
        ..PodSpec::new("staging", "api")
    })?;
    node.container(&first, "app")?;
    node.container(&second, "app")?;
    let finished = trace_briefly(&node, &first.spec.name)?;
    finished
        .exits(1)?
        .says(&[&qualified(&first)])?
        .says(&[&qualified(&second)])?;
    ensure_eq!(finished.stdout, "");
    Ok(())
}
