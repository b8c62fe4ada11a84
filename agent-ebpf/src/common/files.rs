//! The running task's open files.

use super::{
    memory::{Ptr, layout},
    sock::Sock,
    structs::Task,
};

const S_IFMT: u16 = 0o170000;
const S_IFIFO: u16 = 0o010000;
const S_IFSOCK: u16 = 0o140000;

#[derive(Clone, Copy)]
pub struct File(Ptr<false>);

pub enum Kind {
    Pipe,
    Socket(Sock<false>),
    Other,
}

impl File {
    #[inline(always)]
    pub fn behind(descriptor: u32) -> Self {
        Self::of(Task::current(), descriptor)
    }

    /// Null if the descriptor is not open.
    #[inline(always)]
    pub fn of<const TYPED: bool>(task: Task<TYPED>, descriptor: u32) -> Self {
        let table = task
            .0
            .follow(layout!(task_files))
            .follow(layout!(files_table));
        if descriptor >= table.read(layout!(table_size)) {
            return Self(Ptr::new(0));
        }
        // The verifier knows no type for an array of pointers.
        let files = Ptr::<false>::new(table.address()).follow(layout!(table_files));
        Self(files.follow(descriptor.wrapping_mul(8)))
    }

    #[inline(always)]
    pub fn inode(self) -> Ptr<false> {
        self.0.follow(layout!(file_inode))
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.inode().read::<u16>(layout!(inode_mode)) & S_IFMT {
            S_IFIFO => Kind::Pipe,
            S_IFSOCK => Kind::Socket(Sock(Ptr::new(self.socket_address()))),
            _ => Kind::Other,
        }
    }

    /// For a file that is no socket this is junk, which no table holds.
    #[inline(always)]
    pub fn socket_address(self) -> u64 {
        let socket = self.0.follow(layout!(file_private));
        let address: u64 = socket.read(layout!(socket_sock));
        // Small junk could pass for a process's id.
        if address >> 32 == 0 { 0 } else { address }
    }

    #[inline(always)]
    pub fn socket(self) -> Option<Sock<false>> {
        match self.kind() {
            Kind::Socket(sock) => Some(sock),
            Kind::Pipe | Kind::Other => None,
        }
    }
}
