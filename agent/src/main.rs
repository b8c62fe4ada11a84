//! Shows which Kubernetes probe timeouts CPU throttling caused.

mod captures;
mod cli;
mod cluster;
mod fleet;

#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod experiment;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod monitor;
#[cfg(target_os = "linux")]
mod node;
#[cfg(target_os = "linux")]
mod recorder;
#[cfg(target_os = "linux")]
mod requirement;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod small_file;

fn main() -> std::process::ExitCode {
    cli::run()
}
