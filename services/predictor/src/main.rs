fn main() -> std::process::ExitCode {
    tiltyard_predictor::main()
}
