fn main() -> std::process::ExitCode {
    ixbuild::cli::main()
}
