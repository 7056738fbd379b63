fn main() -> std::process::ExitCode {
    tiltyard_deployer::main(tiltyard::all_settings)
}
