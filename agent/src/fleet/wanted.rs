//! What `top` or `incidents` was asked about. Unlike the target of a trace, it may be gone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::inventory;
use crate::cluster::{
    api::Api,
    plugin::{Login, Target},
};
use throttletrace_core::{
    analysis::pods::{fleet::ListedPod, select::is_of},
    event::Owner,
    family::{is_word_for, kind_of, label},
};

pub struct Wanted {
    /// `None` for all.
    pub namespace: Option<String>,
    /// As [`is_of`] takes it.
    name: Option<String>,
    pub selector: Option<String>,
    /// Of the pods that the selector took. One that is gone has no labels to go by.
    owners: BTreeSet<(String, Owner)>,
}

impl Wanted {
    /// `namespace` holds unless `given` names another.
    pub async fn new(
        login: &Login,
        given: Option<&str>,
        selector: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Self> {
        let is_a_service = |word: &str| is_word_for(word, ("Service", "svc"));
        let parts = Vec::from_iter(given.iter().flat_map(|it| it.split('/')));
        let (namespace, name, word) = match parts[..] {
            ["pod" | "pods" | "po", name] => (namespace, Some(name), ""),
            [word, _] if kind_of(word).is_some() || is_a_service(word) => (namespace, given, word),
            [own, _] => (Some(own), given, ""),
            [own, word, _] => (Some(own), given, word),
            _ => (namespace, given, ""),
        };
        ensure!(
            parts.len() < 3 || parts.len() == 3 && (kind_of(word).is_some() || is_a_service(word)),
            "'{}' names no pod or workload\n\
             Write deploy/NAME, sts/NAME, ds/NAME, svc/NAME or POD. For another kind, give -l SELECTOR.",
            parts.join("/")
        );
        ensure!(
            selector.is_none_or(|it| !it.trim().is_empty()),
            "the selector is empty\nGive -l labels such as app=api; is a shell variable unset?"
        );
        let mut wanted = Self {
            namespace: namespace.map(String::from),
            name: name.map(String::from),
            selector: selector.map(String::from),
            owners: BTreeSet::new(),
        };
        if let Some(given) = given.filter(|_| is_a_service(word))
            && let Target::Pods(service) =
                Target::find(&login.api, given, namespace, &login.namespace).await?
        {
            (wanted.namespace, wanted.selector) = (Some(service.namespace), Some(service.selector));
            wanted.name = None;
        }
        Ok(wanted)
    }

    /// Those that are there now. With a selector, this must come before [`Self::has`].
    pub async fn pods(&mut self, api: &Api) -> Result<Vec<ListedPod>> {
        let (mut pods, selector) = (Vec::new(), self.selector.as_deref().unwrap_or_default());
        inventory::each_pod(api, self.namespace.as_deref(), selector, |pod| {
            let is_named = |it: &ListedPod| self.is_named(&it.namespace, &it.name, Some(&it.owner));
            pods.extend(pod.listed().filter(is_named));
        })
        .await?;
        let selected = pods.iter().filter(|_| self.selector.is_some());
        self.owners = selected
            .map(|it| (it.namespace.clone(), it.owner.clone()))
            .collect();
        Ok(pods)
    }

    fn is_named(&self, namespace: &str, pod: &str, owner: Option<&Owner>) -> bool {
        self.namespace.as_ref().is_none_or(|it| it == namespace)
            && (self.name.as_ref()).is_none_or(|name| is_of(name, namespace, pod, owner))
    }

    /// Whether a pod that a recorder tells of is among them.
    pub fn has(&self, namespace: &str, pod: &str, owner: Option<&Owner>) -> bool {
        let is_its = |(place, known): &(String, Owner)| {
            let name = label(place, &known.kind, &known.name);
            place == namespace
                && (owner == Some(known)
                    || *known == Owner::pod(pod)
                    || is_of(&name, namespace, pod, owner))
        };
        self.is_named(namespace, pod, owner)
            && (self.selector.is_none() || self.owners.iter().any(is_its))
    }
}
