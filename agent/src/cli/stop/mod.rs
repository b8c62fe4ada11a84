//! The request to end tracing in good order.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use self::unix::Stop;
#[cfg(windows)]
pub use self::windows::Stop;
