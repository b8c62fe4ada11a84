//! Shows which Kubernetes probe timeouts CPU throttling caused.

mod analysis;
mod capture;
mod cli;
mod cluster;
mod departed;
mod event;
mod render;
mod spans;
#[cfg(test)]
mod testing;
mod units;

#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod lack;
#[cfg(target_os = "linux")]
mod node;
#[cfg(target_os = "linux")]
mod recorder;
#[cfg(target_os = "linux")]
mod reduce;
#[cfg(target_os = "linux")]
mod session;

fn main() -> std::process::ExitCode {
    cli::run()
}
