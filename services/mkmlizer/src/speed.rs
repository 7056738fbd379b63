//! Foretells the stress check, from how fast this machine multiplies weights just now.

use std::time::{Duration, Instant};

use tiltyard_domain::{
    latency::{STRESS_INPUT_TOKENS, STRESS_OUTPUT_TOKENS},
    spec::{GenerationParams, Scheme},
};
use tiltyard_engine::architecture::Arithmetic;
use tiltyard_kernels::{
    Cpu, Float, Matrix, Rows,
    quantize::{Bits, Layout},
};

const INPUTS: usize = 2048;
/// So many weights fit no cache, as those of a large model do not.
const OUTPUTS_MAX: usize = 32_768;
const PROMPT_ROWS: usize = 64;
/// The quickest counts, since other work only ever slows one.
const TRIALS: usize = 3;

/// One request of the stress check, for a model that has not been downloaded.
pub(crate) struct StressRequest {
    pub(crate) model: Arithmetic,
    pub(crate) reward: Arithmetic,
    pub(crate) scheme: Scheme,
    pub(crate) params: GenerationParams,
}

/// In seconds for each weight.
#[derive(Clone, Copy)]
struct Rate {
    prompt_token: f64,
    /// A token of every candidate.
    step: f64,
}

impl StressRequest {
    /// It takes a moment on all cores.
    pub(crate) fn measure(&self) -> f64 {
        self.seconds(self.rate())
    }

    fn rate(&self) -> Rate {
        let outputs = (self.model.layers as usize / INPUTS).clamp(1, OUTPUTS_MAX);
        let (multiply, weights) = (layer(self.scheme, outputs), (outputs * INPUTS) as f64);
        let time = |rows| {
            let input = Rows::new(INPUTS, vec![1.0; rows * INPUTS]);
            let trial = |_| {
                let started = Instant::now();
                multiply(&input);
                started.elapsed()
            };
            (0..TRIALS).map(trial).min().unwrap_or_default().as_secs_f64() / weights
        };
        Rate {
            prompt_token: time(PROMPT_ROWS) / PROMPT_ROWS as f64,
            step: time(self.params.best_of as usize),
        }
    }

    fn seconds(&self, rate: Rate) -> f64 {
        let Self { model, reward, params, .. } = self;
        let input = f64::from(params.max_input_tokens.min(STRESS_INPUT_TOKENS));
        let output = f64::from(params.max_output_tokens.min(STRESS_OUTPUT_TOKENS));
        let ranked = input + output * f64::from(params.best_of);
        (input * model.layers as f64 + ranked * reward.layers as f64) * rate.prompt_token
            + output * (model.layers + model.head) as f64 * rate.step
    }

    /// `None` if a request of so many seconds is in time.
    pub(crate) fn warning(&self, seconds: f64, limit: Duration) -> Option<String> {
        let ways_out = [
            (self.params.best_of > 1, "lower best_of"),
            (self.scheme == Scheme::None, "use quantization int8"),
            (true, "use a smaller model"),
            (true, "serve it on a GPU with platform vllm"),
            (true, "submit it as the endpoint of a server elsewhere"),
        ];
        let ways_out = Vec::from_iter(ways_out.iter().filter(|way| way.0).map(|way| way.1));
        (seconds > limit.as_secs_f64()).then(|| {
            format!(
                "it is too slow for the stress check: at the rate that this machine just reached, a request takes about {seconds:.1}s, and the limit is {}s; {}, or have the operator raise TILTYARD_LATENCY_LIMIT",
                limit.as_secs_f64(),
                ways_out.join(", ")
            )
        })
    }
}

fn layer(scheme: Scheme, outputs: usize) -> Box<dyn Fn(&Rows) -> Rows> {
    /// A normal number in any format, since subnormal ones are slow.
    const FILLING: u8 = 0x3c;
    let layout = match scheme {
        Scheme::Int8 => Layout { bits: Bits::Eight, group: 128 },
        Scheme::Int4 => Layout { bits: Bits::Four, group: 32 },
        Scheme::None => {
            let weights = vec![FILLING; outputs * INPUTS * Float::Bf16.bytes()];
            return Box::new(move |rows| Cpu::best().matmul_unrounded(rows, Float::Bf16, &weights));
        }
    };
    let groups = outputs * INPUTS / layout.group;
    let packed = vec![FILLING; groups * layout.packed_bytes()];
    let matrix = Matrix::from_packed(layout, INPUTS, &packed, &vec![1.0; groups]);
    Box::new(move |rows| Cpu::best().matmul(rows, &matrix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prompt_is_read_once_and_the_reward_model_reads_every_candidate() {
        let request = StressRequest {
            model: Arithmetic { layers: 7_000_000_000, head: 1_000_000_000 },
            reward: Arithmetic { layers: 1_000_000_000, head: 0 },
            scheme: Scheme::Int8,
            params: GenerationParams { best_of: 16, ..GenerationParams::default() },
        };
        let seconds = request.seconds(Rate { prompt_token: 1e-11, step: 2e-10 });
        assert!((seconds - (35.84 + 15.36 + 102.4)).abs() < 1e-6, "{seconds}");
        let warning = request.warning(seconds, Duration::from_mins(1)).unwrap();
        assert!(
            warning.contains("about 153.6s, and the limit is 60s; lower best_of, use a smaller")
        );
        assert_eq!(request.warning(seconds, Duration::from_mins(3)), None);
    }
}
