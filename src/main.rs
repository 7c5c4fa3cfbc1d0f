fn main() -> std::process::ExitCode {
    crumb_agents::cli_main()
}
