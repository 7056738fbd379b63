fn main() -> std::process::ExitCode {
    tiltyard_predictor::main(tiltyard::all_settings)
}
