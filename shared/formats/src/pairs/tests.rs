use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use tiltyard_domain::{
    arena::{
        Winner,
        ledger::{Origin, Vote, Voter},
    },
    chat::{ChatRequest, Message},
    preference::PromptDigest,
};

use super::*;

fn all(bytes: impl AsRef<[u8]>) -> Result<(Vec<Pair>, usize), PairsError> {
    let mut pairs = Vec::new();
    let same = read(&mut bytes.as_ref(), &mut |pair| {
        pairs.push(pair);
        Ok(())
    })?;
    Ok((pairs, same))
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    all(bytes).unwrap_err().to_string()
}

fn plain() -> Value {
    json!({"prompt": "Hé?", "chosen": " Yes", "rejected": " No"})
}

#[test]
fn every_form_of_a_pair_reads_alike() {
    let says = |role, text| json!({"role": role, "content": text});
    let [user, yes, no] = [says("user", "Hé?"), says("assistant", "Yes"), says("assistant", "No")];
    let from = |who, text| json!({"from": who, "value": text});
    let (expected, _) = all(plain().to_string()).unwrap();
    assert_eq!(expected[0].replies, ["Yes", "No"]);
    assert_eq!(expected[0].prompt.chat.chat_history, [Message::new("user", "Hé?")]);
    for row in [
        json!({"prompt": [user], "chosen": [yes], "rejected": [no], "score": 1, "system": null}),
        json!({"prompt": [user], "chosen": "Yes", "rejected": "No", "system": ""}),
        json!({"chosen": [user, yes], "rejected": [user, no]}),
        json!({"prompt": "Hé?", "chosen": [user, yes], "rejected": [user, no], "messages": [user, yes]}),
        json!({"prompt": [user], "chosen": [user, yes], "rejected": [user, no]}),
        json!({"conversations": [from("human", "Hé?")], "chosen": from("gpt", "Yes"), "rejected": from("gpt", "No")}),
    ] {
        assert_eq!(all(row.to_string()).unwrap().0, expected, "{row}");
    }
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let (row, array) = (plain(), json!([plain(), plain()]));
    let lines = format!("{row}\n{row}");
    let utf16 = "\u{feff}".encode_utf16().chain(lines.encode_utf16()).flat_map(u16::to_le_bytes);
    let expected = all(&lines).unwrap();
    assert_eq!(expected.0.len(), 2);
    assert_eq!(all(Vec::from_iter(utf16)).unwrap(), expected);
    for text in [
        format!("\u{feff}{row}\r\n\r\n{row}\r\n"),
        format!("{row:#}\n{row:#}\n"),
        format!("{array}"),
        format!("{array:#}\n"),
    ] {
        assert_eq!(all(&text).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_faulty_row_is_named_by_its_line() {
    let [user, bot] = ["user", "assistant"].map(|role| json!({"role": role, "content": "a"}));
    for (row, problem) in [
        (json!({"prompt": "a", "chosen": "b"}), "has no `rejected`"),
        (json!({"prompt": "a", "chosen": true, "rejected": "b"}), "has a `chosen` that is no text"),
        (json!({"chosen": "a b", "rejected": "a c"}), "has no `prompt`"),
        (json!({"prompt": "a", "chosen": [], "rejected": "b"}), "has a `chosen` with no turn"),
        (
            json!({"prompt": "a", "chosen": [user], "rejected": "b"}),
            "has a `chosen` that ends in no",
        ),
        (
            json!({"chosen": [user, bot], "rejected": [user, user, bot]}),
            "has a chosen and a rejected that differ",
        ),
        (
            json!({"prompt": "a", "chosen": json!([bot]).to_string(), "rejected": "b"}),
            "has turns that are no list",
        ),
    ] {
        let said = error(format!("{}\n\n{row:#}\n", plain()));
        assert!(said.starts_with(&format!("line 3 (pair 2) {problem}")), "{said}");
    }
    assert!(error("{}\n".repeat(7)).ends_with("\n2 more rows cannot be used"));
    assert!(
        error(format!("{0}\n{{\"prompt\":\n{0}\n{0}", plain()))
            .starts_with("line 2 cannot be read")
    );
    assert!(error("prompt,chosen,rejected\n").ends_with("as JSON Lines or a JSON array, in UTF-8"));
    assert!(error(b"{\"prompt\": \"H\xe9\"}").ends_with("in UTF-8"));
    assert!(
        error(format!("\n{{\"prompt\": \"{}", "a".repeat(3 << 20)))
            .starts_with("line 2 has more than")
    );
    assert!(matches!(all("{}".repeat(PAIRS_MAX + 1)), Err(PairsError::TooMany)));
}

#[test]
fn a_pair_of_one_reply_is_left_out_and_counted() {
    let same = json!({"prompt": "a", "chosen": "b", "rejected": "b\n"});
    let (pairs, left_out) = all(format!("{same}\n{}", plain())).unwrap();
    assert_eq!((pairs.len(), left_out), (1, 1));
    for text in [&*same.to_string(), "", "[]"] {
        assert!(matches!(all(text), Err(PairsError::Empty)));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_exported_vote_reads_back_with_its_own_prompt(
        [memory, prompt, a, b] in [".{0,9}", ".{0,9}", "a.{0,9}", "b.{0,9}"],
        turns in prop::collection::vec(("user|Bot|Ada|You", "(?s).{0,9}"), 1..4),
    ) {
        let chat_history = turns.iter().map(|(sender, text)| Message::new(sender, text)).collect();
        let chat = ChatRequest { memory, prompt, chat_history, ..ChatRequest::default() };
        let vote = Vote {
            battle_id: String::new(),
            played_at: Timestamp::UNIX_EPOCH,
            models: ["a_v1", "b_v1"].map(|id| id.parse().unwrap()),
            winner: Winner::B,
            origin: Origin::Feed(Voter(1)),
        };
        let (pairs, _) = all(write(&vote, &chat, [&a, &b]).unwrap()).unwrap();
        prop_assert_eq!(PromptDigest::of(&pairs[0].prompt.chat), PromptDigest::of(&chat));
        prop_assert_eq!(&pairs[0].replies, &[b.trim(), a.trim()]);
    }

    #[test]
    fn a_file_that_is_cut_off_gives_whole_pairs_or_an_error(end in 0..200usize, is_array: bool) {
        let text = if is_array { json!([plain(), plain()]).to_string() } else { format!("{0}\n{0}", plain()) };
        if let Ok((pairs, _)) = all(&text.as_bytes()[..end.min(text.len())]) {
            prop_assert!(pairs.iter().all(|pair| pair.replies == ["Yes", "No"]));
            let shortest = if is_array { text.len() } else { text.len() / 2 };
            prop_assert!(end >= shortest);
        }
    }
}
