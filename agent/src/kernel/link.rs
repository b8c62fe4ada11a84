//! Attaches one program, and says why one could not be.

use std::{any::Any, error::Error, io};

use aya::{
    Ebpf,
    programs::{Program, ProgramError},
};

use super::{hook_groups::Hook, symbols};

/// Debian's and Ubuntu's kernels ask this of kprobes while `perf_event_paranoid` is over 2.
pub const NEEDS_ADMIN: &str = "the kernel does not permit it without CAP_SYS_ADMIN";

/// Dropping it detaches its program, which stays loaded.
pub type Link = Box<dyn Any>;

/// Attaches a program that is loaded.
pub fn link(ebpf: &mut Ebpf, (program, target): Hook) -> Result<Link, ProgramError> {
    // For tests: the program is loaded, and seems attached.
    let left_out = std::env::var("THROTTLETRACE_LEAVE_OUT").unwrap_or_default();
    if left_out.split(',').any(|name| name == program) {
        return Ok(Box::new(()));
    }
    macro_rules! taken {
        ($program:ident, $id:expr) => {{
            let id = $id;
            Ok(Box::new($program.take_link(id)?))
        }};
    }
    match ebpf.program_mut(program) {
        Some(Program::BtfTracePoint(program)) => taken!(program, program.attach()?),
        Some(Program::FEntry(program)) => taken!(program, program.attach()?),
        Some(Program::FExit(program)) => taken!(program, program.attach()?),
        Some(Program::RawTracePoint(program)) => taken!(program, program.attach(target)?),
        // Its own name, and then the one that the linker may have given it.
        Some(Program::KProbe(program)) => taken!(
            program,
            program.attach(target, 0).or_else(|error| {
                match (!is_denial(&error)).then(|| symbols::renamed(target)) {
                    Some(Some(symbol)) => program.attach(symbol, 0),
                    _ => Err(error),
                }
            })?
        ),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

pub fn is_denial(error: &ProgramError) -> bool {
    matches!(error_number(error), Some(libc::EPERM | libc::EACCES))
}

/// The operating system's error at the bottom of `error`.
pub fn os_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|e| e.downcast_ref())
}

fn error_number(error: &ProgramError) -> Option<i32> {
    os_error(error).and_then(io::Error::raw_os_error)
}

/// A few words on why a program failed. The verifier's log is only for `-v`.
pub fn explain(error: &ProgramError) -> String {
    /// The kernel's internal ENOTSUPP, which has no name in user space.
    const NOT_SUPPORTED: i32 = 524;
    match (error, error_number(error)) {
        (ProgramError::Btf(_), _) => "not in this kernel".into(),
        (_, Some(libc::EPERM)) => "the kernel does not permit it".into(),
        (ProgramError::KProbeError(_), _) => "this kernel has no kprobes".into(),
        (_, Some(libc::ENOENT)) => "not in this kernel".into(),
        (_, Some(NOT_SUPPORTED | libc::EOPNOTSUPP)) => "the kernel does not support it".into(),
        (ProgramError::LoadError { .. }, _) => "the kernel rejected the program".into(),
        (_, Some(libc::EACCES)) => NEEDS_ADMIN.into(),
        (_, Some(code)) => io::Error::from_raw_os_error(code).to_string(),
        (other, None) => other.to_string(),
    }
}
