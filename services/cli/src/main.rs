fn main() -> std::process::ExitCode {
    tiltyard_cli::main(tiltyard::all_settings)
}
