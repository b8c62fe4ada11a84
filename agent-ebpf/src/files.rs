//! The running task's open files.

use crate::{
    memory::{Ptr, layout},
    sockets::Sock,
    structs::Task,
};

const S_IFMT: u16 = 0o170000;
const S_IFIFO: u16 = 0o010000;
const S_IFSOCK: u16 = 0o140000;

#[derive(Clone, Copy)]
pub struct File(Ptr<false>);

impl File {
    /// Null if the descriptor is not open.
    #[inline(always)]
    pub fn behind(descriptor: u32) -> Self {
        let table = Task::current()
            .0
            .follow(layout!(task_files))
            .follow(layout!(files_table));
        if descriptor >= table.read(layout!(table_size)) {
            return Self(Ptr::new(0));
        }
        let files = table.follow(layout!(table_files));
        Self(files.follow(descriptor.wrapping_mul(8)))
    }

    #[inline(always)]
    fn format(self) -> u16 {
        let inode = self.0.follow(layout!(file_inode));
        inode.read::<u16>(layout!(inode_mode)) & S_IFMT
    }

    #[inline(always)]
    pub fn is_pipe(self) -> bool {
        self.format() == S_IFIFO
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
        (self.format() == S_IFSOCK).then(|| Sock(Ptr::new(self.socket_address())))
    }
}
