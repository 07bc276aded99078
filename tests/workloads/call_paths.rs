//! The paths and sizes of call_paths.c, in Rust.

use std::hint::black_box;

/// Uses jemalloc's own interface, and frees by `sdallocx`, as tikv-jemallocator does.
#[cfg(jemalloc)]
mod jemalloc {
    use std::alloc::{GlobalAlloc, Layout};

    unsafe extern "C" {
        fn mallocx(size: usize, flags: i32) -> *mut u8;
        fn sdallocx(block: *mut u8, size: usize, flags: i32);
    }

    struct Jemalloc;

    #[global_allocator]
    static ALLOCATOR: Jemalloc = Jemalloc;

    fn flags(layout: Layout) -> i32 {
        layout.align().trailing_zeros() as i32
    }

    // SAFETY: both calls pass on the size and alignment of the layout.
    unsafe impl GlobalAlloc for Jemalloc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            unsafe { mallocx(layout.size(), flags(layout)) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            unsafe { sdallocx(block, layout.size(), flags(layout)) }
        }
    }
}

#[inline(never)]
fn obtain(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

#[inline(never)]
fn hot_loop() {
    for round in 0..20000 {
        let block = obtain(48);
        if round % 10 == 0 {
            block.leak();
        }
    }
}

#[inline(never)]
fn load_index() {
    for _ in 0..100 {
        obtain(1001).leak();
    }
}

#[inline(never)]
fn spike() {
    black_box(obtain(8000000).capacity());
}

#[inline(never)]
fn descend(depth: u32) {
    if depth == 0 {
        obtain(777).leak();
    } else {
        descend(depth - 1);
    }
    black_box(depth);
}

#[inline(never)]
fn worker() {
    black_box(obtain(300000).leak());
}

fn main() {
    hot_loop();
    load_index();
    spike();
    descend(black_box(200));
    std::thread::spawn(worker).join().unwrap();
}
