//! Stages pods as kubelet and a runtime leave them on a node: cgroups, and the log names that
//! identify them.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};
use tempfile::TempDir;

use crate::cgroup::Cgroup;
use crate::product;

#[derive(Clone, Copy, Debug)]
pub enum Driver {
    Cgroupfs,
    Systemd,
}

#[derive(Clone, Copy, Debug)]
pub enum Runtime {
    Containerd,
    Crio,
    Docker,
}

#[derive(Clone, Copy, Debug)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

#[derive(Clone, Debug)]
pub struct PodSpec {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub qos: Qos,
    pub runtime: Runtime,
}

impl PodSpec {
    /// A burstable pod under containerd. Its name gets a random suffix, as a Deployment's would.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: format!("{name}-{}", random_hex(6)),
            uid: [8, 4, 4, 4, 12].map(random_hex).join("-"),
            qos: Qos::Burstable,
            runtime: Runtime::Containerd,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub spec: PodSpec,
    pub cgroup: Cgroup,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub id: String,
    pub cgroup: Cgroup,
}

pub struct Node {
    root: TempDir,
    cgroup: Cgroup,
    driver: Driver,
}

impl Node {
    /// A node whose pods live below `cgroup`.
    pub fn new(cgroup: &Cgroup, driver: Driver) -> Result<Self> {
        let root = TempDir::new()?;
        fs::create_dir_all(root.path().join("var/log/pods"))?;
        fs::create_dir_all(root.path().join("var/log/containers"))?;
        Ok(Self {
            root,
            cgroup: cgroup.clone(),
            driver,
        })
    }

    /// The directory for `--host-root`.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Outside every pod, for kubelet, clients and tracers.
    pub fn system(&self) -> Result<Cgroup> {
        self.cgroup.child("system.slice")
    }

    /// Adds an ordinary pod of the namespace `shop`, and returns it with its containers' cgroups.
    pub fn deploy<const N: usize>(
        &self,
        name: &str,
        containers: [&str; N],
    ) -> Result<(Pod, [Cgroup; N])> {
        let pod = self.pod(PodSpec::new("shop", name))?;
        let add = |name| Ok(self.container(&pod, name)?.cgroup);
        let cgroups = Result::<Vec<_>>::from_iter(containers.map(add))?.try_into();
        Ok((pod, cgroups.map_err(|_| anyhow!("a container is missing"))?))
    }

    /// A command that traces `targets` on this node.
    pub fn trace(&self, targets: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Command> {
        Ok(self.host(product::trace(targets)?))
    }

    /// A command that tries higher limits on `target`, once it has consent.
    pub fn try_limit(&self, target: &str, phase_ms: u64) -> Result<Command> {
        Ok(self.host(product::try_limit(target, phase_ms)?))
    }

    /// Has a command of the product look for names on this node.
    pub fn host(&self, mut command: Command) -> Command {
        command.arg("--host-root").arg(self.root());
        command
    }

    /// Adds a pod with its sandbox, whose cgroup is named like a container's but has no log.
    pub fn pod(&self, spec: PodSpec) -> Result<Pod> {
        let class = match spec.qos {
            Qos::Guaranteed => None,
            Qos::Burstable => Some("burstable"),
            Qos::BestEffort => Some("besteffort"),
        };
        let (uid, unit_uid) = (&spec.uid, spec.uid.replace('-', "_"));
        let path = match (self.driver, class) {
            (Driver::Cgroupfs, None) => format!("kubepods/pod{uid}"),
            (Driver::Cgroupfs, Some(class)) => format!("kubepods/{class}/pod{uid}"),
            (Driver::Systemd, None) => format!("kubepods.slice/kubepods-pod{unit_uid}.slice"),
            (Driver::Systemd, Some(class)) => format!(
                "kubepods.slice/kubepods-{class}.slice/kubepods-{class}-pod{unit_uid}.slice"
            ),
        };
        let cgroup = self.cgroup.child(&path)?;
        cgroup.child(&self.container_dir(spec.runtime, &random_hex(64)))?;
        Ok(Pod { spec, cgroup })
    }

    /// Adds a container, or another instance of it. As on a real node, its names appear after its
    /// cgroup does.
    pub fn container(&self, pod: &Pod, name: &str) -> Result<Container> {
        let PodSpec {
            namespace,
            name: pod_name,
            uid,
            runtime,
            ..
        } = &pod.spec;
        let id = random_hex(64);
        let cgroup = pod.cgroup.child(&self.container_dir(*runtime, &id))?;
        if let Runtime::Crio = runtime {
            pod.cgroup
                .child(&self.container_dir(*runtime, &format!("conmon-{id}")))?;
        }

        let logs = format!("var/log/pods/{namespace}_{pod_name}_{uid}/{name}");
        fs::create_dir_all(self.root().join(&logs))?;
        let restarts = fs::read_dir(self.root().join(&logs))?.count();
        let log = format!("{logs}/{restarts}.log");
        fs::write(self.root().join(&log), "")?;
        // The link is absolute on the node, so it dangles when seen from a debug pod.
        let link = format!("var/log/containers/{pod_name}_{namespace}_{name}-{id}.log");
        symlink(format!("/{log}"), self.root().join(link))?;
        Ok(Container {
            name: name.into(),
            id,
            cgroup,
        })
    }

    /// Removes a pod whose processes have ended, with its logs.
    pub fn remove(&self, pod: &Pod) -> Result<()> {
        let PodSpec {
            namespace,
            name,
            uid,
            ..
        } = &pod.spec;
        pod.cgroup.remove()?;
        for link in fs::read_dir(self.root().join("var/log/containers"))? {
            let link = link?;
            if link
                .file_name()
                .to_string_lossy()
                .starts_with(&format!("{name}_"))
            {
                fs::remove_file(link.path())?;
            }
        }
        Ok(fs::remove_dir_all(
            self.root()
                .join(format!("var/log/pods/{namespace}_{name}_{uid}")),
        )?)
    }

    fn container_dir(&self, runtime: Runtime, id: &str) -> String {
        match (self.driver, runtime) {
            (Driver::Cgroupfs, Runtime::Containerd | Runtime::Docker) => id.into(),
            (Driver::Cgroupfs, Runtime::Crio) => format!("crio-{id}"),
            (Driver::Systemd, Runtime::Containerd) => format!("cri-containerd-{id}.scope"),
            (Driver::Systemd, Runtime::Crio) => format!("crio-{id}.scope"),
            (Driver::Systemd, Runtime::Docker) => format!("docker-{id}.scope"),
        }
    }
}

pub fn random_hex(digits: usize) -> String {
    let state = RandomState::new();
    (0..digits)
        .map(|index| format!("{:x}", state.hash_one(index) % 16))
        .collect()
}
