//! Offers to make the debug pods' namespace, so that an administrator needs nothing but the plugin.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Login, failed};
use crate::cluster::api::{Api, Fault};
use throttletrace_core::{escape::printable, event::Reach};

/// A copy of deploy/namespace.yaml, which a published crate cannot reach.
const MANIFEST: &str = include_str!("namespace.yaml");
const OWN_NAME: &str = "throttletrace";
const NAMESPACES: &str = "/api/v1/namespaces";
const ACCOUNT_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// Call it before any debug pod is made, and before Ctrl-C is caught. It changes nothing without a
/// yes on a terminal. Whatever it cannot make sure of is left for the pod's creation to report.
pub async fn offer_namespace(login: &Login, name: &str, reach: &Reach) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.is_empty() || !name.chars().all(is_plain) {
        return Ok(());
    }
    let (api, manifest) = (&login.api, manifest(name));
    let command = format!("{} apply -f - <<'EOF'\n{manifest}EOF", reach.kubectl());
    let missing = format!("the namespace {name}, for the debug pod, does not exist");
    let ask_for = format!(
        "Ask an administrator for the roles in deploy/rbac-plugin.yaml, which a release has as rbac-plugin.yaml.\n\
         They need the namespace, which this makes:\n\n{command}"
    );
    match api.get(&format!("{NAMESPACES}/{name}")).await {
        Err(fault) if is_absence(&fault, name) => {}
        Err(fault) if fault.code() == Some(403) && !may_create(api, "pods", name).await => {
            bail!(
                "you may not create the debug pod in the namespace {name}, which may not exist yet\n{ask_for}"
            )
        }
        _ => return Ok(()),
    }
    ensure!(
        may_create(api, "namespaces", "").await,
        "{missing}, and you may not make it\n{ask_for}"
    );
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "{missing}\nThere is no terminal to ask on, so nothing was changed. \
         Name another with --debug-namespace, or make it:\n\n{command}"
    );
    let cluster = printable(&login.cluster);
    ensure!(
        agrees(&format!(
            "The debug pod needs the namespace {name}, which does not exist in\n{cluster}. \
             This would be applied:\n\n{manifest}\nIt stays until you delete it. Make it?"
        ))?,
        "the answer was not yes, so nothing was changed\n\
         To use a namespace that already allows privileged pods, name it with --debug-namespace."
    );
    create(api, name, &manifest).await
}

fn manifest(name: &str) -> String {
    match name {
        OWN_NAME => MANIFEST.into(),
        // Quoted, as YAML would take some names for numbers.
        _ => MANIFEST.replace(
            &format!("\n  name: {OWN_NAME}\n"),
            &format!("\n  name: \"{name}\"\n"),
        ),
    }
}

/// A proxy's 404 says nothing of the namespace.
fn is_absence(fault: &Fault, name: &str) -> bool {
    fault.code() == Some(404) && fault.to_string().contains(&format!("\"{name}\""))
}

/// True unless the API server says no.
async fn may_create(api: &Api, resource: &str, namespace: &str) -> bool {
    let what = json!({ "verb": "create", "resource": resource, "namespace": namespace });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": { "resourceAttributes": what },
    });
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let answer = api.create(path, &review).await;
    !answer.is_ok_and(|it| it["status"]["allowed"] == false)
}

fn agrees(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

async fn create(api: &Api, name: &str, manifest: &str) -> Result<()> {
    let object: Value = serde_saphyr::from_str(manifest)?;
    match api.create(NAMESPACES, &object).await {
        Ok(_) => {}
        Err(fault) => match fault.code() {
            // Somebody else has just made it.
            Some(409) => {}
            Some(400 | 403 | 422) => bail!(
                "the cluster does not admit the namespace {name}: {fault}\n\
                 Ask for an exception, or name one that allows privileged pods with --debug-namespace."
            ),
            _ => return Err(failed(&format!("make the namespace {name}"), &fault)),
        },
    }
    // No pod is admitted until a controller has given the namespace its service account.
    let account = format!("{NAMESPACES}/{name}/serviceaccounts/default");
    let has_come = async {
        while (api.get(&account).await).is_err_and(|fault| fault.code() == Some(404)) {
            sleep(POLL).await;
        }
    };
    let _ = timeout(ACCOUNT_WAIT, has_come).await;
    Ok(())
}
