//! How vLLM is run on either back end, and how its log is read.

use tiltyard_domain::{id::ServiceName, spec::STOPPING_WORDS_MAX, text::excerpt};

/// The spec's, as many of a client's, and the openings of the user's and the bot's next turn.
const STOPS_MAX: usize = 2 * STOPPING_WORDS_MAX + 2;

pub(crate) fn options(service: &ServiceName, gpus: u32) -> [String; 4] {
    [
        format!("--served-model-name={service}"),
        format!("--tensor-parallel-size={gpus}"),
        // Otherwise the repository's own settings would apply where a request has none.
        "--generation-config=vllm".to_owned(),
        // The scorer's requests ask to go last.
        "--scheduling-policy=priority".to_owned(),
    ]
}

pub(crate) fn environment() -> [(&'static str, String); 3] {
    [
        ("HF_HUB_OFFLINE", "1".to_owned()),
        ("VLLM_NO_USAGE_STATS", "1".to_owned()),
        ("VLLM_MAX_STOP_STRINGS", STOPS_MAX.to_string()),
    ]
}

/// The first exception in a log of vLLM's. Each process that it reaches raises another, so the last
/// one only says to look above.
pub(crate) fn root_cause(log: &str) -> Option<String> {
    let mut lines = log.lines().filter_map(without_prefixes);
    let exception = lines.find(|line| is_exception(line))?;
    // A list of reasons, or pydantic's complaint, is indented below it.
    let details = lines.take_while(|line| line.starts_with(' ')).map(str::trim);
    Some(excerpt(&Vec::from_iter([exception.trim()].into_iter().chain(details)).join(" ")))
}

/// As in `(Worker pid=7) ERROR 12-30 04:47:26 [core.py:953] `. `None` if it is logged as no error.
fn without_prefixes(line: &str) -> Option<&str> {
    let of_process = line.strip_prefix('(').and_then(|rest| rest.split_once(") "));
    let line = of_process.map_or(line, |(_, rest)| rest);
    match line.split(' ').next() {
        Some("DEBUG" | "INFO" | "WARNING") => None,
        Some("ERROR" | "CRITICAL") => line.split_once("] ").map(|(_, rest)| rest),
        _ => Some(line),
    }
}

fn is_exception(line: &str) -> bool {
    let class = line.split_once(": ").map_or("", |(class, _)| class);
    let is_a_name = class.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '_'));
    let is_of_options = line.starts_with("vllm") && line.contains(": error: ");
    (is_a_name && (class.ends_with("Error") || class.ends_with("Exception"))) || is_of_options
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Shortened from vLLM 0.32's, on a CPU with int8 weights.
    const FAILED_START: &str = "\
(APIServer pid=1) WARNING 12-30 04:47:05 [system_utils.py:255] OSError: [Errno 24] Too many open files
(Worker pid=3) ERROR 12-30 04:47:26 [multiproc_executor.py:953] Traceback (most recent call last):
(Worker pid=3) ERROR 12-30 04:47:26 [multiproc_executor.py:953]     raise ValueError(
(Worker pid=3) ERROR 12-30 04:47:26 [multiproc_executor.py:953] ValueError: Failed to find a kernel. Reasons: 
(Worker pid=3) ERROR 12-30 04:47:26 [multiproc_executor.py:953]  Unsupported quant type uint8b128
(EngineCore pid=2) ERROR 12-30 04:47:30 [core.py:1510] EngineCore failed to start.
RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {'EngineCore': 1}
";

    #[test]
    fn the_cause_is_the_first_exception_that_is_no_warning_with_its_details() {
        let expected =
            "ValueError: Failed to find a kernel. Reasons: Unsupported quant type uint8b128";
        assert_eq!(root_cause(FAILED_START).unwrap(), expected);
        let of_options = "vllm: error: unrecognized arguments: --new";
        assert_eq!(root_cause(&format!("usage: vllm [-h]\n{of_options}")).unwrap(), of_options);
        assert_eq!(root_cause("error: the disk is full: an Error: twice"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn other_lines_before_it_do_not_change_the_cause(noise in "(INFO |ERROR |[(): é\\[\\]\n]|pid=1){0,30}") {
            prop_assert_eq!(root_cause(&format!("{noise}\n{FAILED_START}")), root_cause(FAILED_START));
        }
    }
}
