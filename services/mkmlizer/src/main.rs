fn main() -> std::process::ExitCode {
    tiltyard_mkmlizer::main(tiltyard::all_settings)
}
