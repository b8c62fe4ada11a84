//! The one accessor through which all kernel memory is read.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};

use crate::abi::Layout;

/// Filled in by the loader and then frozen, so the verifier knows each value as a constant.
#[unsafe(no_mangle)]
// SAFETY: every field is an integer.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// One value of [`LAYOUT`].
macro_rules! layout {
    ($($field:tt)+) => {
        $crate::common::memory::constant(&$crate::common::memory::LAYOUT.$($field)+)
    };
}
pub(crate) use layout;

#[inline(always)]
pub fn constant(value: &'static u32) -> u32 {
    // SAFETY: a reference is valid to read. Volatile, or the compiler would fold in the zero.
    unsafe { core::ptr::read_volatile(value) }
}

/// A kernel address.
///
/// With `TYPED`, the verifier knows what it points to and allows plain loads. Any other address
/// (from a map, or reached by arithmetic) needs a helper call for each read. Both read 0 on a fault.
#[derive(Clone, Copy)]
pub struct Ptr<const TYPED: bool>(*const u8);

impl<const TYPED: bool> Ptr<TYPED> {
    #[inline(always)]
    pub fn new(address: u64) -> Self {
        Self(address as *const u8)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The same address as a plain number, on which the verifier allows any arithmetic.
    #[inline(always)]
    pub fn untyped(self) -> Ptr<false> {
        let address = self.address();
        Ptr::<false>((&raw const address).cast()).follow(0)
    }

    #[inline(always)]
    pub fn read<T: Copy + Default>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast::<T>();
        if TYPED && cfg!(not(feature = "untyped")) {
            // SAFETY: the verifier checks the load against BTF, and the kernel handles a fault.
            unsafe { field.read_volatile() }
        } else {
            // SAFETY: the helper checks the address.
            filled(|to, len| unsafe { bpf_probe_read_kernel(to, len, field.cast()) })
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self::new(self.read(offset))
    }
}

/// Reads the running task's own memory; zeroes if it cannot.
#[inline(always)]
pub fn user<T: Copy + Default>(address: u64) -> T {
    // SAFETY: the helper checks the address.
    filled(|to, len| unsafe { bpf_probe_read_user(to, len, address as *const _) })
}

/// A helper that fails zeroes its buffer. A branch on its result would only double the paths that
/// the verifier must walk, which before Linux 6.2 it cannot merge again.
#[inline(always)]
fn filled<T: Copy + Default, R>(helper: impl FnOnce(*mut c_void, u32) -> R) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    helper(value.as_mut_ptr().cast(), size_of::<T>() as u32);
    // SAFETY: the helper has written all of it, and every `T` used here is plain data.
    unsafe { value.assume_init() }
}
