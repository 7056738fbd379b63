use jiff::Timestamp;

use super::*;
use crate::arena::{
    Score,
    ledger::{Origin, Vote},
};

const EXPECTED: Score = Score { wins: 2, losses: 0, ties: 1 };

fn read(text: impl AsRef<[u8]>) -> Result<Votes, String> {
    Votes::read(text.as_ref()).map_err(|error| error.to_string())
}

#[test]
fn every_form_of_the_same_votes_gives_the_same_tally() {
    for text in [
        "left,right,winner\nÉ 7b,y,left\ny,É 7b,right\ny,É 7b,tie",
        "\u{feff}id,Winner,Model A,Model B\r\n1,A,É 7b,y\r\n2,Model B,y,É 7b\r\n3,tie (bothbad),y,É 7b\r\n",
        "sep=;\nVotes, week 3;;\n;;\nLEFT; RIGHT ;WINNER;\n\"É 7b\";y;É 7b;\n;;\ny;É 7b\u{a0};Right;\ny;É 7b;draw;\n# end",
        "left\tright\twinner\rÉ 7b\ty\tleft\rleft\tright\twinner\ry\tÉ 7b\tright\ry\tÉ 7b\ttie\r",
        r#"{"left": "\u00c9 7b", "right": "y", "winner": "left", "turns": [{}]}

           {"model_a": "y", "model_b": "É 7b", "winner": "model_b"}
           {"model_a": "y", "model_b": "É 7b", "winner": "both_bad", "left": null}"#,
        r#"[{"left": "É 7b", "right": "y", "winner": "left"},
            {"left": "y", "right": "É 7b", "winner": "right"},
            {"left": "y", "right": "É 7b", "winner": "tie"}]"#,
    ] {
        let with_mark = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
        let utf16: Vec<u8> = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let tally = read(bytes).unwrap().tally;
            assert_eq!((tally.head_to_head("É 7b", "y"), tally.votes()), (EXPECTED, 3), "{text}");
        }
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_its_remedy() {
    for (text, expected) in [
        (&b" \n"[..], "it holds no votes"),
        (b"left,right,winner\n", "it holds no votes"),
        (b"PK\x03\x04\x00", "save the votes as CSV"),
        (b"a,b,result\nx,y,a", "the file starts with \"a,b,result\""),
        (b"left,right,winner,Winner\nx,y,left,right", "header: two columns are named winner"),
        (b"left,right,winner\nx,y,left\nx,y,1", "line 3: the winner is \"1\"; write left, right"),
        (b"left,right,winner\r\nx,y,left\r\n\r\nx,y,\r\n", "line 4: the winner is \"\""),
        (b"left,right,winner\n\nx,,left", "line 3: right is empty"),
        (b"left,right,winner\r,y,left", "line 2: left is empty"),
        (b"winner,left,right\nleft,x,y, large", "line 2: it has 4 cells and the header has 3"),
        (b"left,right,winner\n\xc9,y,left", "line 2: it is not UTF-8"),
        (b"model_a,model_b,winner\nB,A,A", "line 2: the winner \"A\" could be a side or the model"),
        (b"{\"left\": \"x\", \"right\": \"y\"}", "line 1: a vote needs text under left"),
        (b"\n{\"left\": \"x\",\n", "line 2: EOF while parsing a value; write each vote"),
        (b"[{\"left\": \"x\", \"right\": \"y\", \"winner\": \"z\"}]", "vote 1: the winner is"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn between_left_and_right_a_letter_is_a_name() {
    assert_eq!(read("left,right,winner\nB,A,A").unwrap().tally.score("A").wins, 1);
}

#[test]
fn what_may_be_a_slip_is_a_warning() {
    assert_eq!(
        read("left,right,winner\nx,y,left\nX,y,left\ny,y,left").unwrap().warnings(),
        [
            "\"X\" and \"x\" are rated as two models",
            "1 votes with one model on both sides are left out"
        ]
    );
}

#[test]
fn written_votes_read_back_and_hold_no_formula() {
    let votes = [Winner::A, Winner::Tie, Winner::A].map(|winner| Vote {
        battle_id: "=1,\"2\"".to_owned(),
        played_at: Timestamp::UNIX_EPOCH,
        models: ["x_v1", "y_v1"].map(|id| id.parse().unwrap()),
        winner,
        origin: Origin::Judge("@judge".to_owned()),
    });
    let rows = votes.each_ref().map(Row::from);
    assert_eq!(rows[1].csv(), r#"x_v1,y_v1,tie,1970-01-01T00:00:00Z,"'=1,""2""",'@judge"#);
    let csv = format!("{CSV_HEADER}\n{}", rows.each_ref().map(Row::csv).join("\n"));
    for text in [csv, rows.map(|row| row.json()).join("\n")] {
        assert_eq!(read(text).unwrap().tally.head_to_head("x_v1", "y_v1"), EXPECTED);
    }
}
