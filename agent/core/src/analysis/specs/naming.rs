//! Whether a spec can be that of a pod, by their names.

use crate::{
    event::{Names, Spec, SpecSource},
    family::{STEM_LEN, is_made_by},
};

fn makes(spec: &Spec, name: &str, pod: &str, names: &Names) -> bool {
    // kubelet adds the node's name to a static pod's, and gives it a uid with no dashes.
    let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
    let suffix = pod.strip_prefix(name).and_then(|it| it.strip_prefix('-'));
    match (spec.source, spec.kind.as_deref()) {
        _ if name == pod => true,
        (SpecSource::Api, _) => false,
        (SpecSource::Manifest, _) => suffix.is_some(),
        (_, Some("Pod") | None) if is_static => suffix.is_some(),
        (_, kind) => is_made_by(kind.unwrap_or_default(), name, pod),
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
