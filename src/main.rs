fn main() -> std::process::ExitCode {
    quantool::cli::main()
}
