//! Windows, recurrent states and shared keys, as candidates fork them and later prompts resume them.

use tiltyard_domain::spec::GenerationParams;
use tiltyard_engine::{
    Model,
    generate::{Output, PrefixLimits, Reply, Request, RequestError, Scheduler},
};
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::{load, log_softmax},
    families::mixed_generators,
    harness::{Scratch, fixture},
};

const ROOMY: PrefixLimits = PrefixLimits { bytes: 1 << 20, prompts: usize::MAX };

/// For three candidates, which never end early.
pub(crate) fn request(prompt: &[u32], max_output_tokens: u32) -> Request {
    let params = GenerationParams { best_of: 3, max_output_tokens, ..GenerationParams::default() };
    Request { ignore_eos: true, ..Request::new(prompt.to_vec(), &params) }
}

/// Runs the requests together, and gives their outputs in the same order.
pub(crate) fn run(
    model: &Model,
    scheduler: &mut Scheduler<'_, usize>,
    all: &[Request],
) -> Vec<Output> {
    for (number, request) in all.iter().enumerate() {
        scheduler.add(number, request.clone().check(&model.outline(), 1 << 20).unwrap());
    }
    let mut outputs = Vec::new();
    while !scheduler.is_idle() {
        outputs.extend(scheduler.step(|_, _| ()));
    }
    outputs.sort_by_key(|(number, _)| *number);
    outputs.into_iter().map(|(_, output)| output).collect()
}

pub(crate) fn alone(model: &Model, request: Request) -> Output {
    run(model, &mut Scheduler::new(model, PrefixLimits::KEEP_NONE), &[request]).remove(0)
}

fn prompt(len: u32) -> Vec<u32> {
    (0..len).map(|at| 3 + at * at % 381).collect()
}

fn assert_goes_on_as_its_whole_text_would(
    model: &Model,
    prompt: &[u32],
    reply: &Reply,
    name: &str,
) {
    let mut text = prompt.to_vec();
    for scored in &reply.tokens {
        let logits = model.logits(&text);
        let expected = log_softmax(logits.row(text.len() - 1))[scored.token as usize];
        let error = (f64::from(scored.logprob) - expected).abs();
        assert!(error < 1e-4, "{name} after {} tokens: off by {error}", text.len());
        text.push(scored.token);
    }
}

/// The replies to the shorter prompt outgrow the windows, and make Phi-3's text long.
#[tokio::test]
async fn each_candidate_goes_on_as_its_whole_text_would_whatever_else_is_in_the_batch() {
    let scratch = Scratch::new();
    for name in mixed_generators() {
        let model = load(&scratch.quantize(&fixture(&name), &[]).await, Cpu::best());
        let requests = [request(&prompt(30), 100), request(&prompt(300), 5), request(&[7], 3)];
        let together = run(&model, &mut Scheduler::new(&model, PrefixLimits::KEEP_NONE), &requests);
        for (request, output) in requests.into_iter().zip(together) {
            for reply in &output.replies {
                assert_goes_on_as_its_whole_text_would(&model, &request.prompt, reply, &name);
            }
            assert_ne!(output.replies[0], output.replies[1], "{name}");
            assert_eq!(output.replies, alone(&model, request).replies, "{name}");
        }
    }
}

#[tokio::test]
async fn candidates_that_begin_alike_and_then_part_each_go_on_as_their_own_text_would() {
    let scratch = Scratch::new();
    for name in mixed_generators() {
        let model = load(&scratch.quantize(&fixture(&name), &[]).await, Cpu::best());
        // With two tokens to choose from, some of 16 are still alike after three.
        let mut many = Request { candidates: 16, ..request(&prompt(60), 20) };
        many.sampling.top_k = 2;
        let replies = alone(&model, many.clone()).replies;
        for reply in &replies {
            assert_goes_on_as_its_whole_text_would(&model, &many.prompt, reply, &name);
        }
        assert_eq!(
            replies[..2],
            alone(&model, Request { candidates: 2, ..many }).replies,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_cached_prompt_is_resumed_where_it_can_be_and_changes_no_reply() {
    let (scratch, first) = (Scratch::new(), prompt(200));
    let next_turn = [&first[..196], &[9; 30]].concat();
    let same_start = [&first[..50], &[9; 100]].concat();
    let short = [&first[..50], &[9; 2]].concat();
    for (name, expected) in [
        ("tiny-smollm3", [199, 196, 50, 50]),
        // A window has long left the fiftieth token behind.
        ("tiny-gemma4", [199, 196, 0, 0]),
        // A recurrent state was kept for 16 tokens before the end.
        ("tiny-qwen3_5", [184, 184, 0, 0]),
        // A short text is rotated otherwise.
        ("tiny-phi3", [199, 196, 50, 0]),
    ] {
        let model = load(&scratch.quantize(&fixture(name), &[]).await, Cpu::best());
        let cached = [&first, &next_turn, &same_start, &short].map(|second| {
            let scheduler = &mut Scheduler::new(&model, ROOMY);
            run(&model, scheduler, &[request(&first, 4)]);
            let output = run(&model, scheduler, &[request(second, 4)]).remove(0);
            assert_eq!(output.replies, alone(&model, request(second, 4)).replies, "{name}");
            output.cached_tokens
        });
        assert_eq!(cached, expected, "{name}");
    }
}

#[tokio::test]
async fn only_so_many_of_the_latest_prompts_are_kept() {
    let scratch = Scratch::new();
    let model = load(&scratch.quantize(&fixture("tiny-llama"), &[]).await, Cpu::best());
    let scheduler = &mut Scheduler::new(&model, PrefixLimits { prompts: 2, ..ROOMY });
    let cached = [5, 6, 7, 6, 5]
        .map(|token| run(&model, scheduler, &[request(&[token; 9], 1)])[0].cached_tokens);
    assert_eq!(cached, [0, 0, 0, 8, 0]);
}

#[tokio::test]
async fn requests_that_come_together_read_their_prompt_once_and_change_no_reply() {
    let scratch = Scratch::new();
    for name in mixed_generators() {
        let model = load(&scratch.quantize(&fixture(&name), &[]).await, Cpu::best());
        let requests = [1, 2, 3].map(|seed| Request { seed, ..request(&prompt(300), 4) });
        let of_another = Request { cache_scope: "bob".to_owned(), ..request(&prompt(300), 4) };
        let requests = [&requests[..], &[of_another]].concat();
        let together = run(&model, &mut Scheduler::new(&model, PrefixLimits::KEEP_NONE), &requests);
        let shared = requests[0].clone().check(&model.outline(), 1 << 20).unwrap().shared_tokens();
        let is_shared = Vec::from_iter(together.iter().map(|it| it.cached_tokens >= shared));
        assert_eq!((shared, &is_shared[..]), (272, &[false, true, true, false][..]), "{name}");
        for (request, output) in requests.into_iter().zip(together) {
            assert_eq!(output.replies, alone(&model, request).replies, "{name}");
        }
    }
}

#[tokio::test]
async fn a_request_that_may_read_its_prompt_by_itself_takes_room_for_all_of_it() {
    let scratch = Scratch::new();
    let model = load(&scratch.quantize(&fixture("tiny-phi3"), &[]).await, Cpu::best()).outline();
    let scored = Request { score_prompt: true, ..request(&prompt(50), 1) };
    // The second becomes long, and is then rotated anew.
    let requests = [request(&prompt(50), 1), request(&prompt(50), 100), scored];
    assert_eq!(requests.map(|it| it.check(&model, 1 << 20).unwrap().shared_tokens()), [32, 0, 0]);
}

#[tokio::test]
async fn recurrent_states_count_against_the_pool_and_the_prefix_cache() {
    let scratch = Scratch::new();
    let model = load(&scratch.quantize(&fixture("tiny-qwen3_5"), &[]).await, Cpu::best());
    let (footprint, request) = (model.footprint, request(&prompt(32), 16));
    let states = (2 + 3) * footprint.state_tokens() as usize;
    let check = |pool| request.clone().check(&model.outline(), pool);
    assert_eq!(check(1 << 20).unwrap().cache_tokens(), 32 + 3 * 16 + states);
    assert_eq!(check(32 + 3 * 5 + states).unwrap().request().max_tokens, 5);
    assert!(matches!(check(32 + 3 * 16), Err(RequestError::TooLarge { .. })));

    let entry_bytes = (16 * footprint.token_bytes + footprint.state_bytes) as usize;
    let cached = [entry_bytes, entry_bytes - 1].map(|bytes| {
        let scheduler = &mut Scheduler::new(&model, PrefixLimits { bytes, ..ROOMY });
        [(); 2].map(|()| run(&model, scheduler, std::slice::from_ref(&request))[0].cached_tokens)
    });
    assert_eq!(cached, [[0, 16], [0, 0]]);
}
