//! The requests that resize a container, and that ask beforehand whether they would be allowed.

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{
    api::{Api, Fault},
    resizable::{BY_ROLLOUT, Resizable},
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// `next` is what to do if the server has a reason of its own.
pub fn refused(what: &str, fault: &Fault, next: &str) -> anyhow::Error {
    let message = fault.to_string();
    let next = match fault.code() {
        Some(401 | 403) if message.contains("cannot ") || message.contains("Unauthorized") => {
            "It needs the role of `kubectl apply -f deploy/rbac-try.yaml`."
        }
        Some(404 | 405) => &format!("In-place resize needs Kubernetes 1.33 or later. {BY_ROLLOUT}"),
        Some(_) => &format!("{next}{BY_ROLLOUT}"),
        None => "Check that the API server can be reached.",
    };
    anyhow!("cannot {what}: {message}\n{next}")
}

impl Resizable {
    /// The server refuses it if the pod or its limit is no longer as in `pod`.
    pub async fn resize(
        &self,
        api: &Api,
        pod: &Value,
        millicores: u64,
        query: &str,
    ) -> Result<(), Fault> {
        let Self { list, index, .. } = self;
        let field = |which: &str| format!("/spec/{list}/{index}/resources/{which}/cpu");
        let limit = &pod["spec"][list][index]["resources"]["limits"]["cpu"];
        let tests = [
            json!({ "op": "test", "path": "/metadata/uid", "value": pod["metadata"]["uid"] }),
            json!({ "op": "test", "path": field("limits"), "value": limit }),
        ];
        let value = format!("{millicores}m");
        let changes = (self.fields().iter())
            .map(|which| json!({ "op": "replace", "path": field(which), "value": value }));
        let operations = Value::from_iter(tests.into_iter().chain(changes));
        let path = format!("{}/resize{query}", self.path());
        api.patch(&path, &operations).await.map(drop)
    }

    /// Asks whether the way up and the way back would be admitted, and changes nothing. A LimitRange
    /// that is younger than the pod can forbid the limit that it has.
    pub async fn rehearse(&self, api: &Api, pod: &Value, up_to: u64) -> Result<()> {
        let ways = [
            (
                up_to,
                "to",
                "If a quota or a LimitRange is the reason, give a lower --up-to. ",
            ),
            (
                self.millicores,
                "back to",
                "It could be raised, but not put back. ",
            ),
        ];
        for (millicores, way, next) in ways {
            let what = format!("resize {} {way} {millicores}m", self.label());
            let rehearsed = self.resize(api, pod, millicores, "?dryRun=All").await;
            rehearsed.map_err(|fault| refused(&what, &fault, next))?;
        }
        Ok(())
    }

    /// The debug pod resizes under an account of its own, which must do no more than its user may.
    pub async fn check_the_right(&self, api: &Api) -> Result<()> {
        let Self { namespace, pod, .. } = self;
        let wanted = json!({
            "verb": "patch", "resource": "pods", "subresource": "resize", "namespace": namespace, "name": pod,
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": wanted },
        });
        let answer = api.create(REVIEWS, &review).await.map_err(|fault| {
            anyhow!("cannot ask whether you may resize pod {namespace}/{pod}: {fault}\nCheck that `kubectl auth can-i get pods` works.")
        })?;
        ensure!(
            answer["status"]["allowed"] == true,
            "you may not resize pod {namespace}/{pod}, so nothing was changed\n\
             Ask for the ClusterRole throttletrace-resize of deploy/rbac-try.yaml in namespace {namespace}."
        );
        Ok(())
    }
}
