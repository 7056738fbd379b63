use proptest::prelude::*;
use serde_json::json;
use tiltyard_domain::spec::{GivenParams, Sampling};

use super::*;
use crate::spec::SPEC_MAX_BYTES;

const TOKEN: &str = "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH";

const JSON: &str = r#"{"model_repo": "a/b", "model_name": "2024",
    "formatter": {"bot_template": "{message}\n", "truncate_by_message": true},
    "generation_params": {"best_of": 8, "temperature": 0.5, "stopping_words": ["\n", "."]}}"#;

/// In the manner of a submission's page.
const RECORD: &str = r#"ada-pirate_1234
submission_id: ada-pirate_1234_v2
developer_uid: ada
best_of: 8
celo_rating: 1100.5
formatter: {'bot_template': '{message}\n', 'memory_template': "{bot_name}'s Persona: {memory}\n####\n", 'truncate_by_message': True}
generation_params: {'temperature': 0.5, 'top_p': 1.0,
  'stopping_words': ['\n', '.'], 'best_of': 8}
ineligible_reason: propriety_total_count < 800
model_name: 2024
model_repo: a/b
model_size: 7B
reward_repo: None
status: torndown
timestamp: 2024-04-14T06:33:47+00:00
Resubmit model
Running pipeline stage MKMLizer
  [job] ERROR "cp a b": QuotaExceeded:  status code: 403
model_name: not this
50th percentile: 1.12
"#;

fn read(text: &str) -> Written {
    Written::read(text.as_bytes(), None).unwrap_or_else(|error| panic!("{error} in {text}"))
}

fn with_params(params: Value) -> Written {
    Written::from_json(json!({"model_repo": "a/b", "generation_params": params}))
}

#[track_caller]
fn assert_says(lines: &[String], expected: &[&str]) {
    let is_right = lines.len() == expected.len()
        && lines.iter().zip(expected).all(|(line, part)| line.contains(part));
    assert!(is_right, "{lines:#?}");
}

fn problems(written: &Written) -> Vec<String> {
    written.resolve().unwrap_err().to_string().lines().map(str::to_owned).collect()
}

#[test]
fn every_way_of_saving_a_spec_gives_the_same_one() {
    let expected = read(JSON).resolve().unwrap();
    assert_eq!(
        (expected.generation.best_of, expected.model_name.as_deref()),
        (Some(8), Some("2024"))
    );
    for text in [
        JSON,
        RECORD,
        "// mine\n{'model_repo': 'a/b', 'model_name': 2024, 'revision': None, /* why not */\n\
         'formatter': {'bot_template': '{message}\\n', 'truncate_by_message': True},\n\
         'generation_params': {'best_of': '8', 'temperature': ' .5', 'top_k': '', 'stopping_words': ['\\n', '.',],},}",
        "# mine\n---\nmodel_repo: a/b\nmodel_name: 2024\nreward_formatter:\nformatter:\n  bot_template: |\n    {message}\n  \
         truncate_by_message: yes\ngeneration_params:\n  best_of: 8.0\n  temperature: 5e-1\n  top_k: ~\n  stopping_words: [\"\\n\", .]\n",
        "model_repo: a/b # mine\nmodel_name: '2024'\nformatter:\n  bot_template: \"{message}\\n\"\n  truncate_by_message: True\n\
         generation_params: {'best_of': 8, 'temperature': 0.5, 'stopping_words': ['\\n', '.']}\n",
        "model_repo: a/b\nmodel_name: '2024'\nformatter:  {\n  'bot_template': '{message}\\n',\n  'truncate_by_message': True,\n}\n\
         generation_params:\n  { 'best_of': 8, 'temperature': 0.5, 'stopping_words': ['\\n', '.'] }\n",
        "model_repo = 'a/b'\nmodel_name = '2024'\n[formatter]\nbot_template = \"\"\"\n{message}\n\"\"\"\ntruncate_by_message = true\n\
         [generation_params]\nbest_of = 8\ntemperature = 0.5\nstopping_words = [\"\\n\", '.']\n",
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let fenced = format!("```yaml\n{text}\n```\n");
        for bytes in [text.as_bytes(), fenced.as_bytes(), windows.as_bytes(), &utf16] {
            for named in [None, Some(Format::Json), Some(Format::Yaml), Some(Format::Toml)] {
                let written = Written::read(bytes, named).unwrap();
                assert_eq!(written.resolve().as_ref(), Ok(&expected), "{text}");
                assert_says(&written.warnings, &[]);
            }
        }
    }
}

#[test]
fn a_file_that_is_no_spec_is_told_why() {
    for (bytes, cause) in [
        (&b"model_name: caf\xe9"[..], "save it as UTF-8"),
        (b" \n# nothing\n", "it is empty"),
        (&vec![b' '; SPEC_MAX_BYTES + 1], "more than 1048576 bytes"),
        (b"{\"model_repo\": \"a\", \"model_repo\": \"b\"}", "JSON: \"model_repo\" is given again"),
        (b"model_repo: a\nmodel_repo: b", "YAML: duplicate"),
        (b"model_repo = 'a'\nmodel_repo = 'b'", "TOML: duplicate key at line 2"),
        (b"submission_id: a\nsubmission_id: b", "one record only"),
        (b"formatter:\n  bot_template: {bot_name}: {message}", "starts with { needs double quotes"),
        (
            b"formatter:\n  memory_template: ### Rules {memory}",
            "double quotes at line 2, column 20",
        ),
        (b"formatter:\n  bot_template: Bot {message} ###", "### would start a comment"),
        (b"stop: ###", "### would start a comment"),
        ("model_repo =\u{a0}'a/b'".as_bytes(), "no-break space at line 1, column 13"),
        (b"Running pipeline stage MKMLizer\njob-1: cp a b", "a log but no fields"),
    ] {
        let error = Written::read(bytes, None).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_heading_in_quotes_or_in_a_block_is_kept() {
    for value in ["\"A ### {memory}\" ### mine", "|- ### mine\n    A ### {memory}"] {
        let written = read(&format!("formatter:\n  memory_template: {value}"));
        assert_eq!(written.draft.formatter.memory_template.as_deref(), Some("A ### {memory}"));
    }
}

#[test]
fn yaml_that_multiplies_itself_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 x\n{}", (1..20).map(level).collect::<String>());
    assert!(matches!(Written::read(bomb.as_bytes(), None), Err(FileError::Malformed { .. })));
}

#[test]
fn names_types_and_ranges_are_reported_together() {
    let written = read(
        "modelName = 'x'\nquantization = 'int3'\nrevision = 1.10\n[formatter]\nbot_templat = ''\nuser_template = '{msg}'\n\
         [generation_params]\ntemprature = 1\ntop_k = 'many'\nmin_p = nan\nbest_of = 99\nmodel_repo = 'a/b'",
    );
    let mut problems = problems(&written);
    problems.sort();
    assert_says(
        &problems,
        &[
            "did you mean bot_template?",
            "formatter.user_template: {msg} means nothing here",
            "best_of: 99 is out of range",
            "min_p: \"NaN\" is not a number",
            "move it to the top level",
            "did you mean temperature?",
            "top_k: \"many\" is not a number",
            "did you mean model_name?",
            "model_repo: is required",
            "\"int3\" is not available",
            "revision: 1.1 is not text; put it in quotes",
        ],
    );
}

#[test]
fn a_pasted_transformers_config_is_mapped_with_a_warning_for_each_change() {
    let written = with_params(json!({
        "do_sample": true, "max_new_tokens": 2048, "no_repeat_ngram_size": 10, "temperature": 0.7,
        "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "repetition_penalty": 1.13,
    }));
    let expected = GivenParams {
        max_output_tokens: Some(2048),
        sampling: Sampling { temperature: 0.7, repetition_penalty: 1.13, ..Default::default() }
            .into(),
        eos_token_id: vec![2],
        ..Default::default()
    };
    assert_eq!(written.resolve().unwrap().generation, expected);
    assert_says(
        &written.warnings,
        &[
            "max_new_tokens is read as max_output_tokens",
            "no_repeat_ngram_size is ignored",
            "pad_token_id is ignored",
            "bos_token_id is ignored",
        ],
    );

    let greedy = with_params(json!({"do_sample": false, "temperature": 0.7, "best_of": 4}))
        .resolve()
        .unwrap();
    assert_eq!(greedy.generation.sampling.temperature, Some(0.0));
    assert_says(&greedy.warnings(), &["set best_of to 1"]);
    let twice = with_params(json!({"max_new_tokens": 8, "max_output_tokens": 9}));
    assert_says(&problems(&twice), &["max_output_tokens: is given twice"]);
    assert_says(&problems(&with_params(json!({"max_output_tokens": 0}))), &["0 is out of range"]);
}

#[test]
fn a_zero_turns_top_k_off_but_not_top_p() {
    let mut written = read(
        r#"{"model_repo": "a/b", "formatter": "PygmalionFormatter",
            "generation_params": {"top_p": 0, "top_k": 0, "eos_token_id": 198}}"#,
    );
    assert_says(
        &problems(&written),
        &["top_p: 0 is out of range; use more than 0 and at most 1, where 1 turns it off"],
    );
    written.set("top_p", "1");
    assert_eq!(written.resolve().unwrap().generation.sampling.top_k, Some(0));
}

#[test]
fn a_web_forms_blanks_and_misplaced_parameters_are_put_right() {
    let written = Written::from_json(json!({
        "model_repo": "a/b", "model_name": "", "reward_repo": "", "formatter": "", "best_of": 8,
        "cluster_name": "x", "generation_params": {"stopping_words": ["\\n", "", "\\n"]},
    }));
    assert_says(
        &written.warnings,
        &["cluster_name is ignored", "an empty word", "best_of was moved"],
    );
    let spec = written.resolve().unwrap();
    assert_eq!((spec.generation.best_of, &spec.reward), (Some(8), &None));
    assert_says(&spec.warnings(), &["a backslash and an n"]);

    let torn = json!({"model_repo": "a/b", "best_of": 8, "generation_params": {"best_of": 2}});
    assert_says(&problems(&Written::from_json(torn)), &["best_of: is given twice"]);
}

#[test]
fn an_edited_record_loses_no_edit_in_silence() {
    let written = read(&RECORD.replace("\nbest_of: 8", "\nbest_of: 2"));
    assert_says(&written.warnings, &["best_of is ignored"]);
    assert_says(
        &problems(&read(&RECORD.replace("reward_repo", "rewrd_repo"))),
        &["did you mean reward_repo?"],
    );
}

#[test]
fn overlapping_stops_and_turns_that_run_together_are_warnings() {
    let warnings = |written: Written| written.resolve().unwrap().warnings();
    assert_says(
        &warnings(with_params(json!({"stopping_words": ["\n", "<", ">", "<>"]}))),
        &[
            "\"<\", which also cuts off",
            "\">\", which also cuts off",
            "\"<>\", which never applies",
        ],
    );
    let run_on = json!({
        "model_repo": "a/b", "reward_repo": "a/r",
        "formatter": {"prompt_template": "{prompt}", "bot_template": "{bot_name}: {message}", "user_template": "{user_name}: {message}"},
        "reward_formatter": {"memory_template": "", "prompt_template": "", "response_template": ""},
    });
    assert_says(
        &warnings(Written::from_json(run_on)),
        &["formatter.bot_template has no separator", "formatter.user_template has no separator"],
    );
    assert_says(
        &warnings(read("model_repo: a/b\nformatter:\n  bot_template: '{message}\\n'")),
        &["bot_template has a backslash and an n"],
    );
    for preset in ["pygmalion", "vicuna", "chatml", "llama3", "chat_template"] {
        assert_says(&warnings(read(&format!("model_repo: a/b\nformatter: {preset}"))), &[]);
    }
}

#[test]
fn chaiverses_specs_for_vllm_and_for_a_blend_are_accepted() {
    let written = Written::from_json(json!({
        "model_repo": "a/b", "platform": "vllm", "hf_token": "<secret>",
        "generation_params": {"best_of": 64, "max_output_tokens": 80, "stopping_words": []},
    }));
    assert_eq!(written.resolve().unwrap().platform, tiltyard_domain::spec::Platform::Vllm);
    let blend = json!({"submissions": ["a_v2", "b_v5"], "model_name": "duo", "override": {}});
    assert_eq!(Written::from_json(blend).resolve().unwrap().kind.name(), "a_v2, b_v5");
}

#[test]
fn a_token_is_kept_apart_and_no_message_repeats_it() {
    for field in ["hf_token", "hf_auth_token"] {
        let mut written = read(&format!("model_repo: a/b\n{field}: {TOKEN}"));
        assert_eq!(written.token.as_ref().map(Secret::expose), Some(TOKEN));
        assert!(!format!("{written:?}").contains(TOKEN));
        written.set("hf_token", "newer");
        assert_eq!(written.token.as_ref().map(Secret::expose), Some("newer"));
    }
    let under_its_name = [
        "{\"hf_token\": \"@\" oops}",
        "{\"hf_token\": @}",
        "hf_token: \"@",
        "hf_token: [@]",
        "hf_token: @\n  a: [",
        "hf_token = @",
        "hf_token = '@' x",
        "hf_tokn: @",
        "hf_token: @ @",
        "hf_token: a\nhf_auth_token: @",
        "generation_params:\n  hf_token: @",
    ];
    let astray =
        ["model_repo: https://me:@@example.org/a/b", "@: 1", "best_of: @", "a: *@", "hf_token:@"];
    let cases = (under_its_name.map(|text| (text, "sesame")).into_iter())
        .chain(astray.map(|text| (text, TOKEN)));
    for (text, token) in cases {
        let said = match Written::read(text.replacen('@', token, 1).as_bytes(), None) {
            Ok(written) => format!("{} {:?}", written.resolve().unwrap_err(), written.warnings),
            Err(error) => format!("{error} {error:?}"),
        };
        assert!(!said.contains(token), "{said}");
    }
    let mut written = Written::default();
    written.set("hf_token", "sesame");
    assert!(!format!("{written:?} {:?}", written.resolve()).contains("sesame"));
}

#[test]
fn a_change_takes_the_type_of_its_field() {
    let base = Draft::from(&read(JSON).resolve().unwrap());
    let changed = |key, value| {
        let mut written = Written::from(base.clone());
        written.set(key, value);
        if written.problems.is_empty() { Ok(written.draft) } else { Err(written.problems) }
    };
    let set = |key, value| changed(key, value).unwrap();
    assert_eq!(set("generation_params.best_of", "2").generation_params.best_of, Some(2));
    assert_eq!(set("best_of", "null").generation_params.best_of, None);
    assert_eq!(set("stopping_words", r#"["."]"#).generation_params.stopping_words.unwrap(), ["."]);
    assert_eq!(set("revision", "1.10").revision.as_deref(), Some("1.10"));
    assert_eq!(
        set("formatter.response_template", "{bot_name}").formatter.response_template.as_deref(),
        Some("{bot_name}")
    );
    let chatml = read("formatter: chatml").draft.formatter;
    assert_eq!(
        [set("formatter", "chatml").formatter, set("formatter.preset", "chatml").formatter],
        [chatml.clone(), chatml]
    );
    for (key, value, problem) in [
        ("best_of", "many", "is not a number"),
        ("stopping_words", "[a, b]", "is not a list"),
        ("formatter.bot", "x", "did you mean bot_template?"),
        ("best", "1", "did you mean best_of?"),
    ] {
        assert_says(&[changed(key, value).unwrap_err().to_string()], &[problem]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_spec_that_was_written_out_is_read_back(
        preset in prop::sample::select(&["vicuna", "chatml", "llama3", "empty", "chat_template"]),
        template in "(?s)[^{}]{0,20}",
        words in prop::collection::btree_set("(?s).{1,5}", 0..4),
        eos_token_id in prop::collection::vec(any::<u32>(), 0..3),
        repetition_penalty in 0.1f64..2.0,
    ) {
        let mut draft = read(&format!("model_repo: a/b\nformatter: {preset}")).draft;
        draft.reward_formatter.response_template = Some(template);
        let stopping_words = Some(Vec::from_iter(words));
let sampling = Sampling { repetition_penalty, ..Default::default() };
        draft.generation_params =
            GivenParams { stopping_words, eos_token_id, sampling: sampling.into(), ..Default::default() };
        let spec = draft.resolve().unwrap();
        let again = read(&json!(Draft::from(&spec)).to_string());
        prop_assert_eq!((again.resolve(), again.warnings), (Ok(spec), vec![]));
    }

    #[test]
    fn a_damaged_file_gives_a_short_error_or_a_spec_that_can_be_logged(
        text in prop::sample::select(&[JSON, RECORD, "model_repo = 'a/b'\n[formatter]\npreset = 'chatml'", "model_repo: a/b\nstop:\n- x"]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[\\[\\]{}:,'\"\\\\\n#é&*=-]{0,2}"), 1..4),
    ) {
        let mut text = text.to_owned();
        for (at, new) in edits {
            let at = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(at..text.ceil_char_boundary(at + 1), &new);
        }
        match Written::read(text.as_bytes(), None).map(|written| written.resolve()) {
            Ok(Ok(spec)) => prop_assert_eq!(Draft::from(&spec).restore(), Ok(spec)),
            Ok(Err(problems)) => prop_assert!(!problems.is_empty()),
            Err(error) => prop_assert!(error.to_string().chars().count() < 400),
        }
    }
}
