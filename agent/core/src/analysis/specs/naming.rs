//! Whether a workload can have made a pod, by how each kind names its pods.

use crate::event::{Names, Spec, SpecSource};

/// Kubernetes cuts a generated name to this, before it adds the random part.
pub const STEM_LEN: usize = 58;
const RANDOM_LEN: usize = 5;

/// One part of a suffix, between dashes.
type Part = fn(&str) -> bool;

/// It has no vowels, so that it spells no word.
fn random(part: &str) -> bool {
    part.len() == RANDOM_LEN
        && part
            .chars()
            .all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c))
}

fn hash(part: &str) -> bool {
    part.len() >= 6 && part.chars().all(|c| c.is_ascii_hexdigit())
}

fn number(part: &str) -> bool {
    !part.is_empty() && part.chars().all(|c| c.is_ascii_digit())
}

fn is_suffix_of(kind: Option<&str>, suffix: &str) -> bool {
    let parts = Vec::from_iter(suffix.split('-'));
    let is = |shape: &[Part]| {
        shape.len() == parts.len() && shape.iter().zip(&parts).all(|(is, part)| is(part))
    };
    // No built-in kind ends a name in a hash, so one that does says nothing against any.
    (is(&[hash]) && !is(&[number]) && suffix.contains(|c: char| c.is_ascii_digit()))
        || match kind {
            Some("Pod") => false,
            Some("Deployment") => is(&[hash, random]),
            Some("StatefulSet") => is(&[number]),
            Some("DaemonSet" | "ReplicaSet" | "ReplicationController") => is(&[random]),
            Some("Job") => is(&[random]) || is(&[number, random]),
            Some("CronJob") => is(&[number, random]) || is(&[number, number, random]),
            _ => (parts.iter()).all(|part| random(part) || hash(part) || number(part)),
        }
}

/// The cut may fall in the workload's name, or in the hash or number after it.
fn is_cut_from(name: &str, pod: &str) -> bool {
    let Some((stem, _)) = (pod.split_at_checked(STEM_LEN)).filter(|(_, end)| random(end)) else {
        return false;
    };
    let rest = stem.strip_prefix(name).and_then(|it| it.strip_prefix('-'));
    name.starts_with(stem) || rest.is_some_and(|it| it.chars().all(|c| c.is_ascii_hexdigit()))
}

fn makes(spec: &Spec, name: &str, pod: &str, names: &Names) -> bool {
    // kubelet adds the node's name to a static pod's, and gives it a uid with no dashes.
    let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
    let suffix = pod.strip_prefix(name).and_then(|it| it.strip_prefix('-'));
    match (spec.source, spec.kind.as_deref()) {
        _ if name == pod => true,
        (SpecSource::Api, _) => false,
        (SpecSource::Manifest, _) => suffix.is_some(),
        (_, Some("Pod") | None) if is_static => suffix.is_some(),
        (_, kind) => {
            suffix.is_some_and(|suffix| is_suffix_of(kind, suffix))
                || !matches!(kind, Some("Pod" | "StatefulSet")) && is_cut_from(name, pod)
        }
    }
}

/// How well a spec's name fits a pod's, if at all.
pub fn fit(spec: &Spec, names: &Names) -> Option<usize> {
    let in_namespace =
        spec.namespace.is_none() || names.namespace.is_none() || spec.namespace == names.namespace;
    match (&spec.name, &names.pod) {
        _ if !in_namespace => None,
        (Some(name), Some(pod)) => makes(spec, name, pod, names)
            .then_some(name.len().min(STEM_LEN) + usize::from(name == pod)),
        // With nothing to compare, only the user's word can tie them.
        _ => (spec.source == SpecSource::File).then_some(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(kind: &str, name: &str, pod: &str) -> bool {
        let spec = Spec {
            name: Some(name.into()),
            kind: Some(kind.into()),
            ..Spec::default()
        };
        let names = Names {
            pod: Some(pod.into()),
            ..Names::default()
        };
        fit(&spec, &names).is_some()
    }

    #[test]
    fn each_kind_fits_only_the_pods_that_it_would_name() {
        let kinds = [
            "Pod",
            "Deployment",
            "StatefulSet",
            "DaemonSet",
            "Job",
            "Rollout",
        ];
        for (pod, expected) in [
            ("api-7d9c8b6f54-x2k9z", &["Deployment", "Rollout"][..]),
            ("api-0", &["StatefulSet", "Rollout"]),
            ("api-x2k9z", &["DaemonSet", "Job", "Rollout"]),
            ("api-3-x2k9z", &["Job", "Rollout"]),
            ("api-gateway-7d9c8b6f54-x2k9z", &[]),
            ("api-v2-7d9c8b6f54-x2k9z", &[]),
            ("api-db-0", &[]),
            ("api-proxy", &[]),
            ("apis", &[]),
        ] {
            let found = kinds.into_iter().filter(|kind| fits(kind, "api", pod));
            assert_eq!(Vec::from_iter(found), expected, "{pod}");
        }
        assert!(fits("CronJob", "api", "api-29123456-x2k9z"));
    }

    #[test]
    fn a_long_name_fits_wherever_it_was_cut() {
        for len in 40..=70 {
            let name = "n".repeat(len);
            let stem = format!("{name}-7d9c8b6f54-");
            let pod = format!("{stem:.58}x2k9z");
            assert!(fits("Deployment", &name, &pod), "{pod}");
            assert!(!fits("Deployment", &name[..30], &pod), "{pod}");
        }
    }
}
