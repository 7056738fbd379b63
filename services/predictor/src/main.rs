/// It asks for huge pages. A step reads every weight and the whole KV cache, and with small pages it
/// spends a tenth of its time on looking those up.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tiltyard_predictor::main(tiltyard::all_settings)
}
