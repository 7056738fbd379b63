//! Logged chats and character cards, wherever a chat is taken.

use std::fs;

use serde_json::{Value, json};

use super::{
    server::{MARK, Server},
    write_chats,
};
use crate::{
    gateway::Api,
    harness::{Platform, assert_in_order},
};

#[tokio::test]
async fn every_command_that_takes_a_chat_takes_a_log_and_a_card() {
    let (platform, server) = (Platform::start(&[]).await, Server::start().await);
    for model in ["q1", "q2"] {
        platform.settle(&server.spec(model)).await;
        platform.json(&["endpoint", "admit", &format!("{model}_v1")]).await;
    }
    let card = json!({"spec": "chara_card_v3", "data": {
        "name": "Mira", "description": "{{char}} keeps a lighthouse.", "first_mes": "Ahoy, {{user}}!",
    }});
    let ([critic], chats, file) = (
        server.files(&platform.scratch, ["critic"]),
        write_chats(&platform.scratch, 1),
        platform.scratch.path("mira.json"),
    );
    fs::write(&file, card.to_string()).unwrap();
    let said = format!("{MARK} 0");
    let expected =
        [["system", "Mira keeps a lighthouse."], ["assistant", "Ahoy, User!"], ["user", &said]];
    let expected =
        Value::from_iter(expected.map(|[role, content]| json!({"role": role, "content": content})));
    let mut seen = 0;
    let mut assert_asked = |count| {
        let new = server.paid().split_off(seen);
        seen += new.len();
        let replies = new.iter().filter(|request| request["model"] != "critic");
        assert_eq!(
            Vec::from_iter(replies.map(|request| &request["messages"])),
            vec![&expected; count]
        );
    };

    for (command, replies) in [
        (&["chat", "q1_v1", "--chats", &chats][..], 1),
        (&["chat", "q1_v1", "-m", &said], 1),
        (&["arena", "battle", "--chats", &chats], 2),
        (&["arena", "battle", &said], 2),
        (&["arena", "run", "--chats", &chats, "--judge", &critic, "--battles", "1"], 2),
        (&["compare", "q1_v1", "q2_v1", "--chats", &chats, "--judge", &critic], 2),
    ] {
        platform.json(&[command, &["--card", &file]].concat()).await;
        assert_asked(replies);
    }
    let logged =
        json!([{"role": "user", "content": said}, {"role": "assistant", "content": "Cut"}]);
    Api::admin(&platform).post("/battles", json!({"messages": logged, "card": card})).await.ok();
    assert_asked(2);

    fs::write(&chats, "{\"prompt\": \"Hi\"}\n{\"promt\": \"Hi\"}\n").unwrap();
    let error = platform.error(&["compare", "q1_v1", "q2_v1", "--chats", &chats]).await;
    assert_in_order(&error, &["chats.json", "line 2", "has no turns"]);
}
