use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::prelude::*;
use serde_json::json;
use tiltyard_domain::chat::ChatRequest;

use super::*;

const CHAT: &str = r#"{"chat_history": [{"sender": "user", "message": "Hi"}]}"#;

fn turns(chat: &ChatRequest) -> Vec<(bool, &str)> {
    chat.chat_history.iter().map(|turn| (chat.is_from_user(turn), &*turn.message)).collect()
}

/// One logged chat in each form, with the bot's last reply still there.
fn forms(system: &str, said: [&str; 4]) -> [Value; 7] {
    let list = |[speaker, text]: [&str; 2], names: [&str; 2]| {
        let turns = names.into_iter().cycle().zip(said);
        Vec::from_iter(turns.map(|(name, said)| json!({speaker: name, text: said})))
    };
    let plain = list(["role", "content"], ["user", "assistant"]);
    let messages = [vec![json!({"role": "system", "content": system})], plain.clone()].concat();
    [
        json!({"messages": messages, "model": "gpt-4o", "prompt": null}),
        json!({"custom_id": "1", "body": {"messages": messages}}),
        json!(messages),
        json!({"id": 7, "system": system, "conversations": list(["from", "value"], ["Human", "gpt"])}),
        json!({"prompt": messages[..4], "completion": messages[4..]}),
        json!({"chosen": messages, "rejected": plain}),
        json!({"memory": system, "chat_history": list(["sender", "message"], ["user", "Bot"])}),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_form_in_every_layout_is_the_same_chat_cut_back_to_its_users_turn(
        system in ".{1,20}",
        said in proptest::array::uniform4("(?s).{0,20}"),
    ) {
        let rows = forms(&system, said.each_ref().map(String::as_str));
        let lines = rows.each_ref().map(Value::to_string).join("\r\n\r\n");
        let utf_16 = format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [lines.into_bytes(), format!("{:#}", json!(rows)).into_bytes(), utf_16] {
            let chats = read(&file).unwrap();
            prop_assert_eq!(chats.len(), rows.len());
            for Conversation { chat, .. } in chats {
                prop_assert_eq!(turns(&chat), [(true, &*said[0]), (false, &said[1]), (true, &said[2])]);
                prop_assert_eq!(&chat.memory, &system);
            }
        }
    }

    #[test]
    fn no_damage_to_a_file_or_a_card_panics(at in 0..600_usize, cut in 0..40_usize, typed in "[\\[\\]{}\",:\n\\\\é0]{0,3}") {
        let file = forms("s", ["a", "b", "c", "d"]).map(|row| row.to_string()).join("\n");
        for mut bytes in [file.into_bytes(), card().to_string().into_bytes(), picture(&[("chara", card())])] {
            let at = at.min(bytes.len());
            bytes.splice(at..bytes.len().min(at + cut), typed.bytes());
            read(&bytes).ok();
            Card::read(&bytes).map(|card| card.openings()).ok();
        }
    }
}

#[test]
fn a_plain_prompt_is_a_users_turn_and_our_own_form_may_have_only_a_greeting() {
    let greeted = json!({"prompt": "Arr", "chat_history": [{"sender": "Bot", "message": "Ahoy"}]});
    let [plain, greeted] =
        [json!({"prompt": "Hi"}), greeted].map(|row| read_row(row).unwrap().chat);
    assert_eq!([turns(&plain), turns(&greeted)], [[(true, "Hi")], [(false, "Ahoy")]]);
    assert_eq!(built_in().len(), 36);
}

#[test]
fn a_bad_row_is_named_by_its_line_in_lines_and_in_an_array() {
    let long = json!({"prompt": "a".repeat(CHAT_MAX_BYTES)}).to_string();
    for (row, expected) in [
        ("{}", "has no turns"),
        ("7", "is no JSON object"),
        (r#"{"memory": "m", "prompt": "p", "history": []}"#, "unknown field `history`"),
        (r#"{"prompt": "Hi", "truth": ["I knit."]}"#, "has a truth that is not text"),
        (r#"{"conversations": [{"from": "gpt", "value": "Hi"}]}"#, "has no message from a user"),
        (r#"{"conversations": [{"from": "Ada", "value": "Hi"}]}"#, "has a turn from \"Ada\""),
        (r#"{"messages": [{"role": "user", "text": "Hi"}]}"#, "has a turn with no text"),
        (r#"{"messages": ["Hi"]}"#, "has a turn with no speaker"),
        (r#"{"messages": "[{'role': 'user', 'content': 'Hi'}]"}"#, "has turns that are no list"),
        (
            r#"{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}"#,
            "has image_url",
        ),
        ("{'prompt': 'Hi'}", "is not JSON"),
        (&long, "remove its oldest turns"),
    ] {
        for file in [format!("{CHAT}\n\n{row}\n{CHAT}"), format!("[\n{CHAT},\n{row},\n{CHAT}]")] {
            let error = read(file.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 3 ") && error.contains(expected), "{error}");
        }
    }
    let error = |file: String| read(file.as_bytes()).unwrap_err().to_string();
    assert!(
        error(format!("{CHAT}\n{{\"prompt\": \"Hi\"\n{CHAT}")).starts_with("line 2 is not JSON")
    );
    assert!(error("{}\n".repeat(8)).ends_with("\n3 more rows cannot be used"));
    assert_eq!(error("[]".to_owned()), "it holds no chats");
}

#[test]
fn a_chat_gets_a_few_other_truths_of_its_own_character() {
    let row = |(name, truth): (char, char)| {
        CHAT.replacen('{', &format!(r#"{{"bot_name": "{name}", "truth": "{truth}", "#), 1)
    };
    let file = String::from_iter("AAAAAAB".chars().zip("1123456".chars()).map(row));
    let others = read(file.as_bytes()).unwrap().into_iter().map(|row| row.other_truths.concat());
    assert_eq!(Vec::from_iter(others), ["234", "234", "134", "124", "123", "123", ""]);
}

#[test]
fn a_chat_may_carry_a_truth_and_a_blank_one_is_none() {
    for (written, truth) in [("\"I knit.\"", Some("I knit.")), ("\" \"", None), ("null", None)] {
        let row = CHAT.replacen('{', &format!("{{\"truth\": {written}, "), 1);
        assert_eq!(read(row.as_bytes()).unwrap()[0].truth.as_deref(), truth);
    }
}

fn card() -> Value {
    let lore = json!([
        {"keys": ["Anvil"], "content": "The anvil is cracked."},
        {"keys": ["horse"], "content": "Horses bite."},
        {"constant": true, "enabled": false, "content": "It rains."},
    ]);
    json!({"spec": "chara_card_v2", "name": "Stale", "data": {
        "name": "Zoë", "system_prompt": "{{original}}", "description": "{{Char}} shoes <USER>'s mule.\r\nDaily.",
        "personality": "gruff", "scenario": null, "mes_example": "<START>\n{{char}}: Hm.",
        "first_mes": "Well, {{user}}?", "alternate_greetings": ["Out."], "creator_notes": "Unread",
        "character_book": {"entries": lore},
    }})
}

/// With its text after the pixels.
fn picture(cards: &[(&str, Value)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = png::Encoder::new(&mut bytes, 1, 1).write_header().unwrap();
    writer.write_image_data(&[0]).unwrap();
    for (keyword, card) in cards {
        let text = BASE64_STANDARD.encode(card.to_string());
        writer.write_text_chunk(&png::text_metadata::TEXtChunk::new(*keyword, text)).unwrap();
    }
    writer.finish().unwrap();
    bytes
}

#[test]
fn a_card_takes_the_place_of_a_chats_character_with_both_names_filled_in() {
    let row = json!({"system": "Somebody else", "prompt": "Is that your anvil, {{char}}?"});
    let card = Card::read(card().to_string().as_bytes()).unwrap();
    let chats = card.cast_all(vec![read_row(row).unwrap(); 2]);
    let chat = &chats[0].chat;
    assert_eq!(
        [&chat.bot_name, &chat.memory, &chat.prompt],
        [
            "Zoë",
            "Zoë shoes User's mule.\nDaily.\n\nZoë's personality: gruff\n\nThe anvil is cracked.",
            "Zoë: Hm."
        ]
    );
    assert_eq!(turns(chat), [(false, "Well, User?"), (true, "Is that your anvil, Zoë?")]);
    assert_eq!(turns(&chats[1].chat)[0], (false, "Out."));
    assert_eq!(card.cast(chat.clone(), 1), *chat);
}

#[test]
fn a_flattened_card_travels_as_json_and_casts_alike() {
    let card = Card::read(card().to_string().as_bytes()).unwrap();
    let flat = Card::from_field(json!(card.flattened())).unwrap();
    let chats = vec![read_row(json!({"prompt": "Is that your anvil?"})).unwrap(); 3];
    assert_eq!(flat.cast_all(chats.clone()), card.cast_all(chats));
}

#[test]
fn a_card_is_the_same_flat_or_in_a_picture_where_the_newer_version_wins() {
    let expected = Card::read(card().to_string().as_bytes()).unwrap();
    let in_picture = picture(&[("chara", card())]);
    for file in [format!("\u{feff}{:#}", card()["data"]).into_bytes(), in_picture.clone()] {
        assert_eq!(Card::read(&file).unwrap(), expected);
    }
    assert_eq!(Card::from_field(BASE64_STANDARD.encode(in_picture).into()).unwrap(), expected);

    let mut newer = card();
    newer["data"]["nickname"] = "Zo".into();
    let both = Card::read(&picture(&[("chara", card()), ("ccv3", newer)])).unwrap();
    assert_eq!(both.openings()[0].chat.bot_name, "Zo");
}

#[test]
fn what_is_no_card_is_refused_with_a_remedy() {
    for (file, expected) in [
        (picture(&[]), "has no card in it"),
        (picture(&[("chara", card())])[..90].to_vec(), "download the card again"),
        (b"\xff\xd8\xff\xe0\0".to_vec(), "neither a PNG nor text"),
        (CHAT.into(), "it needs a name"),
        (br#"{"name": "Ash", "description": 7}"#.to_vec(), "description: invalid type"),
    ] {
        let error = Card::read(&file).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
