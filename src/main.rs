fn main() -> std::process::ExitCode {
    refork::cli::main()
}
