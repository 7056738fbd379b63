fn main() -> std::process::ExitCode {
    tiltyard_deleter::main(tiltyard::all_settings)
}
