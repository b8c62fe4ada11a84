//! Recognises pods and containers by the names that kubelet and the runtimes give their cgroups.

use std::path::Path;

use throttletrace_core::event::INNER_LEVEL;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    Pod {
        uid: String,
    },
    Container {
        id: String,
    },
    /// CRI-O's conmon, which is named after a container but is none.
    Monitor,
    Other,
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn looks_like_an_id(text: &str) -> bool {
    text.len() >= 4 && is_hex(text)
}

impl Level {
    /// Of the last part of `path`. Prefixes vary by distribution, so only the ends are matched.
    pub fn of(path: &Path) -> Self {
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let stem = name
            .strip_suffix(".slice")
            .or(name.strip_suffix(".scope"))
            .unwrap_or(name);
        // containerd, told of systemd where there is none, makes `slice:runtime:id`.
        let id = stem.rsplit(['-', ':']).next().unwrap_or(stem);
        if id.len() == 64 && is_hex(id) {
            return if stem.contains("conmon-") {
                Self::Monitor
            } else {
                Self::Container { id: id.into() }
            };
        }
        let uid = stem
            .strip_prefix("pod")
            .or_else(|| Some(stem.rsplit_once("-pod")?.1));
        match uid.map(|uid| uid.replace('_', "-")) {
            Some(uid) if uid.len() >= 32 && is_hex(&uid.replace('-', "")) => Self::Pod { uid },
            _ => Self::Other,
        }
    }
}

/// The innermost pod at or above `path`, as a node may itself run in a pod.
pub fn pod_of(path: &Path) -> Option<(&Path, String)> {
    path.ancestors().find_map(|level| match Level::of(level) {
        Level::Pod { uid } => Some((level, uid)),
        _ => None,
    })
}

/// The container at or above `path`, within its pod if it has one.
pub fn container_of(path: &Path) -> Option<(&Path, String)> {
    let levels = path.ancestors().map(|level| (level, Level::of(level)));
    let mut below_pod = levels.take_while(|(_, kind)| !matches!(kind, Level::Pod { .. }));
    below_pod.find_map(|(level, kind)| match kind {
        Level::Container { id } => Some((level, id)),
        _ => None,
    })
}

/// `path` itself, or its container's if it is the level within that where crun keeps the processes.
pub fn without_inner_level(path: &Path) -> &Path {
    let is_a_container = |parent: &&Path| matches!(Level::of(parent), Level::Container { .. });
    let parent = path.parent().filter(|_| path.ends_with(INNER_LEVEL));
    parent.filter(is_a_container).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b1c2d3e-1111-2222-3333-444455556666";

    #[test]
    fn every_driver_and_runtime_is_recognised() {
        let (id, slice_uid) = ("ab".repeat(32), UID.replace('-', "_"));
        for path in [
            format!("/kubepods/pod{UID}/{id}"),
            format!("/kubepods/burstable/pod{UID}/crio-{id}"),
            format!("/kubepods.slice/kubepods-pod{slice_uid}.slice/docker-{id}.scope"),
            format!("/kubepods.slice/kubepods-pod{slice_uid}.slice/crio-{id}.scope/container"),
            format!(
                "/kubelet.slice/kubelet-kubepods-burstable-pod{slice_uid}.slice/cri-containerd-{id}.scope"
            ),
            format!("/docker/{}/kubepods/pod{UID}/{id}", "cd".repeat(32)),
        ] {
            assert_eq!(pod_of(Path::new(&path)).unwrap().1, UID, "{path}");
            assert_eq!(container_of(Path::new(&path)).unwrap().1, id, "{path}");
        }
    }

    #[test]
    fn only_cruns_inner_level_stands_for_its_container() {
        let scope = format!("/crio-{}.scope", "ab".repeat(32));
        let outer = |path: &str| without_inner_level(Path::new(path)).display().to_string();
        assert_eq!(outer(&format!("{scope}/container")), scope);
        for path in [format!("{scope}/worker"), "/a.service/container".into()] {
            assert_eq!(outer(&path), path);
        }
    }

    #[test]
    fn lookalikes_are_not() {
        let id = "ab".repeat(32);
        assert_eq!(
            Level::of(Path::new(&format!("/crio-conmon-{id}.scope"))),
            Level::Monitor
        );
        for name in [
            "/podruntime",
            "/kubepods-burstable.slice",
            "/pod",
            "/podbad",
            "/abcd",
        ] {
            assert_eq!(Level::of(Path::new(name)), Level::Other, "{name}");
        }
        assert_eq!(
            container_of(Path::new(&format!("/docker/{id}/kubepods/pod{UID}"))),
            None
        );
    }
}
