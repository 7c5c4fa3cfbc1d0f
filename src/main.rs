/// The system's allocator spends half of a short run on page faults, and this one does not.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    crumb_agents::cli_main()
}
