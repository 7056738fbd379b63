fn main() -> std::process::ExitCode {
    tiltyard_stress_checker::main(tiltyard::all_settings)
}
