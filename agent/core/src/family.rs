//! A workload's pods, told by their names. That is all that a node knows without the API server.

use crate::event::Owner;

/// Each kind of workload that a target can name, with kubectl's short word for it.
const KINDS: [(&str, &str); 3] = [
    ("Deployment", "deploy"),
    ("StatefulSet", "sts"),
    ("DaemonSet", "ds"),
];

/// Whether kubectl takes `word` for that kind, as in `deploy`, `deployments` or `deployment.apps`.
pub fn is_word_for(word: &str, (kind, short): (&str, &str)) -> bool {
    let resource = word.strip_suffix(".apps").unwrap_or(word);
    let resource = resource.strip_suffix(".v1").unwrap_or(resource);
    let singular = resource.strip_suffix('s').unwrap_or(resource);
    resource == short || singular.eq_ignore_ascii_case(kind)
}

/// The kind of workload that `word` means to kubectl.
pub fn kind_of(word: &str) -> Option<&'static str> {
    let mut kinds = KINDS.into_iter();
    Some(kinds.find(|kind| is_word_for(word, *kind))?.0)
}

/// Such as `shop/deploy/api`.
pub fn label(namespace: &str, kind: &str, name: &str) -> String {
    let short = KINDS.iter().find(|it| it.0 == kind).map(|it| it.1);
    format!(
        "{namespace}/{}/{name}",
        short.unwrap_or(&kind.to_lowercase())
    )
}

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

fn is_suffix_of(kind: &str, suffix: &str) -> bool {
    let parts = Vec::from_iter(suffix.split('-'));
    let is = |shape: &[Part]| {
        shape.len() == parts.len() && shape.iter().zip(&parts).all(|(is, part)| is(part))
    };
    // No built-in kind ends a name in a hash, so one that does says nothing against any.
    (is(&[hash]) && !is(&[number]) && suffix.contains(|c: char| c.is_ascii_digit()))
        || match kind {
            "Pod" => false,
            "Deployment" => is(&[hash, random]),
            "StatefulSet" => is(&[number]),
            "DaemonSet" | "ReplicaSet" | "ReplicationController" => is(&[random]),
            "Job" => is(&[random]) || is(&[number, random]),
            "CronJob" => is(&[number, random]) || is(&[number, number, random]),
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

/// Whether a workload of that kind and name would give a pod this name.
pub fn is_made_by(kind: &str, name: &str, pod: &str) -> bool {
    let suffix = pod.strip_prefix(name).and_then(|it| it.strip_prefix('-'));
    suffix.is_some_and(|suffix| is_suffix_of(kind, suffix))
        || !matches!(kind, "Pod" | "StatefulSet") && is_cut_from(name, pod)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub namespace: String,
    /// One of [`KINDS`], or `Pod` for the pod of that name and any that takes its place.
    pub kind: &'static str,
    pub name: String,
}

impl Family {
    /// From a [`Self::label`], which a container's name may follow.
    pub fn parse(label: &str) -> Option<(Self, Option<&str>)> {
        let mut parts = label.splitn(4, '/');
        let (namespace, word, name) = (parts.next()?, parts.next()?, parts.next()?);
        let family = Self {
            namespace: namespace.into(),
            kind: kind_of(word).or((word == "pod").then_some("Pod"))?,
            name: name.into(),
        };
        Some((family, parts.next()))
    }

    /// The family that the pod is in, if it is one that `wanted` names: `[NAMESPACE/][KIND/]NAME`.
    pub fn named(wanted: &str, namespace: &str, pod: &str) -> Option<Self> {
        let (kind, name) = match Vec::from_iter(wanted.split('/'))[..] {
            [name] => (None, name),
            [own, name] if own == namespace => (None, name),
            [word, name] => (Some(kind_of(word)?), name),
            [own, word, name] if own == namespace => (Some(kind_of(word)?), name),
            _ => return None,
        };
        let mut kinds = KINDS.iter().map(|it| it.0);
        let fits = |own: &&str| kind.is_none_or(|it| it == *own) && is_made_by(own, name, pod);
        Some(Self {
            namespace: namespace.into(),
            kind: kinds.find(fits)?,
            name: name.into(),
        })
    }

    /// Only a Deployment's pods have names that no other pod would be given.
    pub fn guessed(namespace: &str, pod: &str) -> Option<Self> {
        let name = pod.rsplitn(3, '-').nth(2)?;
        Self::named(&format!("{namespace}/deploy/{name}"), namespace, pod)
    }

    pub fn has(&self, namespace: &str, pod: &str) -> bool {
        self.namespace == namespace
            && match self.kind {
                "Pod" => self.name == pod,
                kind => is_made_by(kind, &self.name, pod),
            }
    }

    pub fn label(&self) -> String {
        label(&self.namespace, self.kind, &self.name)
    }

    pub fn owner(&self) -> Owner {
        Owner {
            kind: self.kind.into(),
            name: self.name.clone(),
            group: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_workload_finds_its_pods_and_no_lookalike() {
        let label = |wanted, pod| Family::named(wanted, "shop", pod).map(|it| it.label());
        for wanted in [
            "api",
            "shop/api",
            "deploy/api",
            "deployment.apps/api",
            "shop/deployments/api",
        ] {
            let found = label(wanted, "api-7d9c8b6f54-x2k9z");
            assert_eq!(found.as_deref(), Some("shop/deploy/api"), "{wanted}");
            for other in ["api", "api-v2-7d9c8b6f54-x2k9z", "api-2-7d9c8b6f54-x2k9z"] {
                assert_eq!(label(wanted, other), None, "{wanted} {other}");
            }
        }
        assert_eq!(label("shop/db", "db-0").as_deref(), Some("shop/sts/db"));
        assert_eq!(label("deploy/db", "db-0"), None);
        assert_eq!(label("other/db", "db-0"), None);
    }
}
