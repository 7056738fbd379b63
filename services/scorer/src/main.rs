fn main() -> std::process::ExitCode {
    tiltyard_scorer::main(tiltyard::all_settings)
}
