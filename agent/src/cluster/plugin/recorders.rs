//! The recorder's pods. Their incidents come through `kubectl exec`, so they need no port for that.

use anyhow::{Context, Result, ensure};

use super::{Kubectl, failed};
use crate::{
    captures::Listing,
    cluster::{
        api::{Api, pods_path},
        items, text,
    },
};

const SELECTOR: &str =
    "app.kubernetes.io/name%3Dthrottletrace,app.kubernetes.io/component%3Drecorder";
/// Keeps each reply well under the most that is read.
const PODS_A_PAGE: usize = 200;
const MAX_RECORDERS: usize = 5000;

pub struct Recorder {
    namespace: String,
    pod: String,
    pub node: String,
    dir: String,
    is_running: bool,
}

impl Recorder {
    pub async fn all(api: &Api, namespace: &str) -> Result<Vec<Self>> {
        let (mut found, mut token) = (Vec::new(), String::new());
        loop {
            let path = format!(
                "{}?labelSelector={SELECTOR}&limit={PODS_A_PAGE}&continue={token}",
                pods_path(namespace)
            );
            let list = api.get(&path).await;
            let list = list.map_err(|fault| failed("list the recorder's pods", &fault))?;
            found.extend(items(&list["items"]).iter().filter_map(|pod| {
                let mut arguments = items(&pod["spec"]["containers"][0]["args"]).iter();
                Some(Self {
                    namespace: namespace.into(),
                    pod: text(&pod["metadata"]["name"]).into(),
                    node: text(&pod["spec"]["nodeName"]).into(),
                    dir: arguments
                        .find_map(|it| text(it).strip_prefix("--dir="))?
                        .into(),
                    is_running: pod["status"]["containerStatuses"][0]["state"]["running"]
                        .is_object(),
                })
            }));
            token = crate::cluster::api::escape(text(&list["metadata"]["continue"]));
            if token.is_empty() || found.len() >= MAX_RECORDERS {
                break;
            }
        }
        ensure!(
            !found.is_empty(),
            "there is no recorder in namespace {namespace}\n\
             Apply deploy/recorder.yaml, or name its namespace with --recorder-namespace."
        );
        Ok(found)
    }

    pub async fn list(&self, kubectl: &Kubectl) -> Result<Listing> {
        let reply = self.exec(kubectl, &["report", "--json", &self.dir]).await?;
        let mut listing: Listing =
            serde_json::from_slice(&reply).context("its reply is no list")?;
        for saved in &mut listing.incidents {
            saved.node = Some(self.node.clone());
        }
        Ok(listing)
    }

    pub async fn fetch(&self, kubectl: &Kubectl, file: &str) -> Result<String> {
        let path = format!("{}/{file}", self.dir);
        let text = String::from_utf8(self.exec(kubectl, &["send-incident", &path]).await?)?;
        let last = text.lines().next_back().unwrap_or_default();
        ensure!(
            last.starts_with(r#"{"type":"end""#),
            "it was cut off on the way\nTry again."
        );
        Ok(text)
    }

    async fn exec(&self, kubectl: &Kubectl, arguments: &[&str]) -> Result<Vec<u8>> {
        ensure!(
            self.is_running,
            "its recorder, {}, is not running",
            self.pod
        );
        kubectl.exec(&self.namespace, &self.pod, arguments).await
    }
}
