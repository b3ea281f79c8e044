//! The `bulkload` command.

use mimalloc::sys::mi_option_arena_max_object_size;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A freed object stays resident for some seconds, which for the copies of a long record would pass a worker's limit.
/// Larger ones than this go back to the kernel at once.
const LARGEST_REUSED_KIB: std::ffi::c_long = 12 << 10;

fn main() {
    mimalloc::option_set(mi_option_arena_max_object_size, LARGEST_REUSED_KIB);
    bulkload::command::main()
}
