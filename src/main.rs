fn main() -> std::process::ExitCode {
    stallcheck::cli::main()
}
