fn main() -> std::process::ExitCode {
    tiltyard_gateway::main(tiltyard::all_settings)
}
