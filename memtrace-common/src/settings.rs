//! What the daemon tells the BPF programs: constants before they load, and commands afterwards.

use crate::plain_struct;

/// Values of [`Settings::scope`].
pub mod scope {
    pub const ADOPTED: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const HOST: u32 = 2;
}

plain_struct! {
    #[derive(Clone, Copy, Debug)]
    pub struct Settings {
        pub cgroup_id: u64,
        pub ring_bytes: u64,
        /// The heap settings of a new process: see [`crate::process::Process`].
        pub heap_flag: u64,
        pub sample_interval: u64,
        pub min_block: u64,
        pub scope: u32,
        pub follow_children: u32,
        pub own_pid: u32,
        pub in_pid_namespace: u32,
        /// The most anonymous mappings that one process can have booked.
        pub max_mappings: u32,
        pub walkers: u32,
    }
}

/// Declares each offset with its place in the kernel's BTF. Where kernels differ, the first path
/// that exists is used.
macro_rules! kernel_offsets {
    ($($field:ident = $($path:literal)|+,)*) => {
        plain_struct! {
            /// Byte offsets in kernel structs. A path that is only a struct's name gives its size.
            #[derive(Clone, Copy, Debug)]
            pub struct KernelOffsets { $(pub $field: u64,)* }
        }

        impl KernelOffsets {
            #[cfg(not(target_arch = "bpf"))]
            pub fn resolve<E>(mut find: impl FnMut(&[&str]) -> Result<u64, E>) -> Result<Self, E> {
                Ok(Self { $($field: find(&[$($path),+])?,)* })
            }
        }
    };
}

kernel_offsets! {
    task_mm = "task_struct.mm",
    task_tgid = "task_struct.tgid",
    task_leader = "task_struct.group_leader",
    task_parent = "task_struct.real_parent",
    task_thread_pid = "task_struct.thread_pid",
    task_signal = "task_struct.signal",
    task_sighand = "task_struct.sighand",
    task_blocked = "task_struct.blocked",
    task_ptrace = "task_struct.ptrace",
    task_comm = "task_struct.comm",
    task_start_time = "task_struct.start_boottime",
    task_fsbase = "task_struct.thread.fsbase",
    task_state = "task_struct.__state",
    task_stack = "task_struct.stack",
    task_thread_node = "task_struct.thread_node",
    task_utask = "task_struct.utask",
    pid_level = "pid.level",
    pid_numbers = "pid.numbers",
    upid_size = "upid",
    upid_namespace = "upid.ns",
    signal_threads = "signal_struct.thread_head",
    signal_live = "signal_struct.live",
    signal_oom_mm = "signal_struct.oom_mm",
    sighand_action = "sighand_struct.action",
    sigaction_size = "k_sigaction",
    utask_returns = "uprobe_task.return_instances",
    return_slot = "return_instance.stack",
    return_address = "return_instance.orig_ret_vaddr",
    return_next = "return_instance.next",
    mm_rss = "mm_struct.rss_stat",
    rss_stride = "mm_rss_stat.count[]" | "mm_struct.rss_stat[]",
    rss_count = "mm_rss_stat.count" | "percpu_counter.count",
    mm_start_code = "mm_struct.start_code",
    mm_start_stack = "mm_struct.start_stack",
    mm_vdso = "mm_struct.context.vdso",
    mm_tree_root = "mm_struct.mm_mt.ma_root",
    leaf_pivots = "maple_range_64.pivot",
    leaf_slots = "maple_range_64.slot",
    branch_pivots = "maple_arange_64.pivot",
    branch_slots = "maple_arange_64.slot",
    vma_mm = "vm_area_struct.vm_mm",
    vma_start = "vm_area_struct.vm_start",
    vma_end = "vm_area_struct.vm_end",
    vma_flags = "vm_area_struct.vm_flags" | "vm_area_struct.flags",
    vma_page_offset = "vm_area_struct.vm_pgoff",
    vma_file = "vm_area_struct.vm_file",
    file_inode = "file.f_inode",
    file_mount = "file.f_path.mnt",
    file_dentry = "file.f_path.dentry",
    inode_number = "inode.i_ino",
    inode_size = "inode.i_size",
    inode_pages = "inode.i_data.nrpages",
    inode_superblock = "inode.i_sb",
    superblock_magic = "super_block.s_magic",
    dentry_parent = "dentry.d_parent",
    dentry_name = "dentry.d_name.name",
    mount_vfsmount = "mount.mnt",
    mount_root = "mount.mnt.mnt_root",
    mount_parent = "mount.mnt_parent",
    mount_point = "mount.mnt_mountpoint",
}

/// Writing to a map from user space replaces a whole value, and would undo concurrent counting.
/// So the daemon runs a BPF program instead, with one of these, a pid, that process's id, and
/// the arguments listed. It answers 0 for failure.
pub mod command {
    /// Learns memtrace's PID namespace and tests the atomics.
    pub const PREPARE: u64 = 0;
    /// Parent pid, uid, start time, flags. Answers the new id.
    pub const ADOPT: u64 = 1;
    /// Ends its books as if it had exited.
    pub const RELEASE: u64 = 2;
    /// Flags to set, flags to clear.
    pub const FLAGS: u64 = 3;
    /// Sample interval, smallest block. Zeroes the heap and mapped totals and turns booking on.
    pub const RESTART_HEAP: u64 = 4;
    /// Zeroes the GPU and pinned totals.
    pub const RESET_CUDA: u64 = 16;
    /// Thread id.
    pub const ANCHOR: u64 = 5;
    /// Start and end of an executable mapping.
    pub const MARK_CODE: u64 = 6;
    /// The four [`crate::process::rss`] figures, and the anonymous bytes on record before they
    /// were read: if those have changed since, the record is newer and stays.
    pub const SET_RSS: u64 = 7;
    /// Granule address, pages, stack id.
    pub const ADD_EARLIER_PAGES: u64 = 8;
    /// Granule address, pages.
    pub const DROP_PAGES: u64 = 9;
}
