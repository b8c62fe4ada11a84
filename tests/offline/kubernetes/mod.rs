//! Tests with a real kubectl and API server. `cargo xtask kubectl` fetches those and runs them.

mod api_server;
mod first_run;
mod laptops;
mod patches;

use std::env;

use anyhow::{Context, Result};

/// A PATH that has kubectl, kube-apiserver and etcd first.
fn path() -> Result<String> {
    let folders = env::var("THROTTLETRACE_KUBERNETES").context("run `cargo xtask kubectl`")?;
    Ok(format!("{folders}:/usr/bin:/bin"))
}

/// One test, as the server takes longer to start than all the rest.
#[test]
#[ignore = "needs root, kubectl, kube-apiserver and etcd"]
fn against_a_real_api_server() -> Result<()> {
    let server = api_server::ApiServer::start()?;
    first_run::the_namespace_is_made_only_with_consent(&server).context("first run")?;
    laptops::each_kind_of_credentials_works(&server).context("credentials")?;
    laptops::a_viewer_may_ask_and_may_run_nothing(&server).context("viewer")?;
    patches::each_owner_takes_its_patch(&server).context("patches")?;
    patches::only_what_was_injected_is_left_to_its_injector(&server).context("injection")
}
