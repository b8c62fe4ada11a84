//! Which network namespaces are joined to one another.

use super::{
    files::File,
    memory::{Ptr, layout},
};

/// The low bits of a pointer to an `xa_node`, where the kernel's trees hold one.
const NODE_TAG: u64 = 2;

/// The inode number of the namespace that has this `id` within the one behind `descriptor`, or 0.
///
/// A namespace gives an id to each other one in which a device of its own has its other end.
#[inline(always)]
pub fn linked(descriptor: u32, id: u32) -> u32 {
    let common: u64 = File::behind(descriptor)
        .inode()
        .read(layout!(inode_private));
    let net = Ptr::<false>::new(common.wrapping_sub(layout!(net_common).into()));
    let root: u64 = net.read(layout!(net_ids));
    let slots = Ptr::<false>::new(root.wrapping_sub(NODE_TAG));
    let other = slots.follow(layout!(tree_slots).wrapping_add(id.wrapping_mul(8)));
    // With over 64 ids the slots hold further nodes. Such a namespace is a node's, and no pod's.
    if root & 3 == NODE_TAG && other.address() & 3 == 0 && !other.is_null() {
        other.read(layout!(net_inode))
    } else {
        0
    }
}
