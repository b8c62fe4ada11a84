//! How each kind of owner takes a change to its pods.

use serde_json::Value;

use super::draft::Draft;
use crate::{
    escape::{printable_json, shell_word},
    event::{Names, Owner},
    report::Report,
};

pub const TEMPLATE: &[&str] = &["spec", "template"];

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// A strategic merge patch, for the template at this path.
    Merge(&'static [&'static str]),
    /// The same, but the object cannot be changed, so it goes to the manifest.
    Remake(&'static [&'static str]),
    /// A custom kind takes no strategic merge, and a plain merge would replace the whole list.
    Json,
    /// Nothing is known of where it keeps its pods' settings.
    ByHand,
}

impl Way {
    pub fn of(owner: &Owner) -> Self {
        match (owner.group.as_deref(), owner.kind.as_str()) {
            (
                None,
                "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController",
            ) => Self::Merge(TEMPLATE),
            (None, "CronJob") => Self::Merge(&["spec", "jobTemplate", "spec", "template"]),
            (None, "Job") => Self::Remake(TEMPLATE),
            (None, "Pod") => Self::Remake(&[]),
            (Some("argoproj.io"), "Rollout") | (Some("apps.openshift.io"), "DeploymentConfig") => {
                Self::Json
            }
            _ => Self::ByHand,
        }
    }

    /// The patch for the object in the cluster, and the flag that names its type.
    pub fn patch(self, draft: &Draft) -> Option<(Value, &'static str)> {
        match self {
            Self::Merge(path) => Some((draft.merge_patch(path), "")),
            Self::Json => Some((draft.json_patch(TEMPLATE)?, " --type json")),
            Self::Remake(_) | Self::ByHand => None,
        }
    }
}

/// The words that name an object to kubectl, which must take no part of them for a flag.
pub fn object(owner: &Owner, separator: char) -> String {
    let group = (owner.group.iter()).map(|group| format!(".{group}"));
    let kind = owner.kind.trim_start_matches('-').to_lowercase() + &String::from_iter(group);
    match separator == '/' || owner.name.starts_with('-') {
        true => shell_word(&format!("{kind}/{}", owner.name)),
        false => format!("{} {}", shell_word(&kind), shell_word(&owner.name)),
    }
}

/// The start of a command for that namespace.
pub fn kubectl(report: &Report, names: &Names) -> Option<String> {
    let namespace = shell_word(names.namespace.as_ref()?);
    Some(format!("{} -n {namespace}", report.reach.kubectl()))
}

pub fn quoted(patch: &Value) -> String {
    shell_word(&printable_json(&patch.to_string()))
}
