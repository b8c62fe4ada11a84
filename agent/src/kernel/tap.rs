//! The programs on a prober's cgroup. They pass every packet, and go with this process.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use anyhow::{Result, anyhow, ensure};
use aya::{
    Ebpf,
    programs::{CgroupAttachMode, CgroupSkbAttachType, Program, ProgramError},
};

use super::link::{Link, explain};

const RECEIVES: &str = "prober_receives";
/// Each with the kernel's number for its place.
const PROGRAMS: [(&str, u32); 3] = [(RECEIVES, 0), ("prober_sends", 1), ("prober_state", 3)];

/// Dropping it detaches them.
pub struct Tap {
    _links: Vec<Link>,
}

pub fn load(ebpf: &mut Ebpf) -> Result<()> {
    PROGRAMS.into_iter().try_for_each(|(name, _)| {
        let loaded = match ebpf.program_mut(name) {
            Some(Program::CgroupSkb(program)) => program.load(),
            Some(Program::SockOps(program)) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        loaded.map_err(|error| {
            log::debug!("{name}: {error:#?}");
            anyhow!(explain(&error))
        })
    })
}

fn link(ebpf: &mut Ebpf, name: &str, cgroup: &File) -> Result<Link, ProgramError> {
    // A link takes no flags, and always leaves room for other programs.
    let mode = CgroupAttachMode::Single;
    match ebpf.program_mut(name) {
        Some(Program::CgroupSkb(program)) => {
            let direction = match name {
                RECEIVES => CgroupSkbAttachType::Ingress,
                _ => CgroupSkbAttachType::Egress,
            };
            let id = program.attach(cgroup, direction, mode)?;
            Ok(Box::new(program.take_link(id)?))
        }
        Some(Program::SockOps(program)) => {
            let id = program.attach(cgroup, mode)?;
            Ok(Box::new(program.take_link(id)?))
        }
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}

/// `cgroup` is a folder below `top`, where the v2 hierarchy is mounted.
pub fn attach(ebpf: &mut Ebpf, top: &Path, cgroup: &Path) -> Result<Tap> {
    let mut links: Vec<Link> = Vec::new();
    for (name, place) in PROGRAMS {
        for level in cgroup.ancestors().take_while(|it| it.starts_with(top)) {
            ensure!(
                is_shared(&File::open(level)?, place)?,
                "a program on {} does not share its packets",
                level.display()
            );
        }
        let linked = link(ebpf, name, &File::open(cgroup)?);
        links.push(linked.map_err(|error| anyhow!(explain(&error)))?);
    }
    Ok(Tap { _links: links })
}

/// Whether a cgroup's programs would still run with ours below them. One that was attached to be
/// overridden would not, and it may be a firewall.
#[allow(unsafe_code, reason = "aya cannot ask this")]
fn is_shared(cgroup: &File, place: u32) -> io::Result<bool> {
    const BPF_PROG_QUERY: libc::c_long = 16;
    const BPF_F_ALLOW_MULTI: u32 = 2;
    // The kernel's struct begins with these two, and newer kernels answer far into it.
    let mut query = [0u32; 32];
    (query[0], query[1]) = (cgroup.as_raw_fd() as u32, place);
    let len = size_of_val(&query);
    // SAFETY: the kernel writes only within the struct, and is given no other address.
    if unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, query.as_mut_ptr(), len) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let (flags, programs) = (query[3], query[6]);
    Ok(programs == 0 || flags & BPF_F_ALLOW_MULTI != 0)
}
