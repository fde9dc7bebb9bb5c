// Analysis makes millions of short-lived values, and is fastest with an allocator that reuses the latest freed.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    ixbuild::cli::main()
}
