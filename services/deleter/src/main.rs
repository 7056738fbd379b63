fn main() -> std::process::ExitCode {
    tiltyard_deleter::main()
}
