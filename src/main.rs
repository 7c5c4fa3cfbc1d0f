fn main() -> std::process::ExitCode {
    crumb_agents::cli::main()
}
