//! Small blocks come from mimalloc, since jq makes dozens for each record. Large ones stay with the
//! system's allocator, which holds fewer of them back once they are freed. `docs/benchmarks.md` has
//! the figures for either alone.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const MAX_SMALL_BYTES: usize = 1024;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

fn is_small(bytes: usize) -> bool {
    bytes <= MAX_SMALL_BYTES
}

// SAFETY: callers name a block by its present size, so it always returns to the allocator that gave
// it.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.alloc(layout)
            } else {
                System.alloc(layout)
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.alloc_zeroed(layout)
            } else {
                System.alloc_zeroed(layout)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe {
            match (is_small(layout.size()), is_small(bytes)) {
                (true, true) => MiMalloc.realloc(block, layout, bytes),
                (false, false) => System.realloc(block, layout, bytes),
                _ => {
                    let moved =
                        self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_block_keeps_its_bytes_as_it_moves_between_the_allocators() {
        let mut draw = fastrand::Rng::with_seed(1);
        let mut block = Vec::new();
        for _ in 0..2000 {
            let length = draw.usize(1..3 * super::MAX_SMALL_BYTES);
            block.truncate(length);
            block.extend((block.len()..length).map(|index| index as u8));
            block.shrink_to_fit();
            assert!(
                block
                    .iter()
                    .enumerate()
                    .all(|(index, &byte)| byte == index as u8)
            );
        }
    }
}
