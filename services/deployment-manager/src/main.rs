fn main() -> std::process::ExitCode {
    tiltyard_deployment_manager::main(tiltyard::all_settings)
}
