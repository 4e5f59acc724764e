//! The `pfpipe` binary.
#![deny(unsafe_code)]

// It replaces `malloc` itself, and so librdkafka's too. glibc's locks would cost more than the work, since each
// message is allocated on one thread and freed on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pfpipe::cli::main()
}
