use jiff::Timestamp;
use tiltyard_domain::arena::{
    Score, Winner,
    ledger::{Origin, Vote},
};

use super::*;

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
        "sep=^\n^left^right^winner\n0^É 7b^y^left\r1^y^É 7b^right\r\r\n2^y^É\u{a0}7b^tie\n",
        "left, right, winner, note\n \"É 7b\", y, left, \"so\" good\ny, É 7b, right, 5\"\ny, É 7b, tie",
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
        (b"left,right,winner,Winner\nx,y,left,right", "line 1: two columns are named winner"),
        (b"left,right,winner\nx,y,left\nx,y,1", "line 3: the winner is \"1\"; write left, right"),
        (b"left,right,winner\r\nx,y,left\r\n\r\nx,y,\r\n", "line 4: the winner is \"\""),
        (b"left,right,winner\n\nx,,left", "line 3: right is empty"),
        (b"left,right,winner\r,y,left", "line 2: left is empty"),
        (b"winner,left,right\nleft,x,y, large", "line 2: it has 4 cells and the header has 3"),
        (b"left,right,winner\n\xc9,y,left", "line 2: it is not UTF-8"),
        (b"model_a,model_b,winner\nB,A,A", "line 2: the winner \"A\" could be a side or the model"),
        (b"{\"left\": \"x\", \"right\": \"y\"}", "line 1: a vote needs values under left"),
        (b"\n{\"left\": \"x\",\n", "line 2: EOF while parsing a value; write each vote"),
        (b"[\n\n{\"left\": \"x\", \"right\": \"y\",\n\"winner\": \"z\"}]", "line 3: the winner is"),
        (b"{\"left\": {\"0\": \"x\"}, \"right\": {}, \"winner\": {}}", "orient=\"records\""),
        (b"left,right,winner\nx,#N/A,left", "line 2: right is #N/A, which stands for a missing"),
        (b"left,right,winner,n\nx,y,left,\"a\r\nb\"\nx,y,up,\"a\nb\"", "line 4: the winner is"),
        (
            b"model_1,model_2,g1_winner,g2_winner\nx,y,A,B",
            "line 2: the winner is \"A\"; write model_1",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn votes_are_read_as_lmsys_and_mt_bench_lay_them_out() {
    for text in [
        // arena-human-preference
        r#"id,model_a,model_b,prompt,response_a,response_b,winner_model_a,winner_model_b,winner_tie
1,x,y,"[""Hi, you""]","[""Say \""hi\""""]",[null],1,0,0
2,y,x,"Add these up:
1,0,1,0,0,0,1,0,0
0,1,0,0,0,0,0,1,0","No.

Sorry, no.",4,0,1,0
3,x,y,,,,0,0,1"#,
        r#"{"model_a": "x", "model_b": "y", "winner_model_a": 1, "winner_model_b": 0, "winner_tie": 0}
{"model_a": "y", "model_b": "x", "winner_model_a": false, "winner_model_b": true, "winner_tie": false}
{"model_a": "x", "model_b": "y", "winner_model_a": "0", "winner_model_b": 0.0, "winner_tie": 1.0}"#,
        // The same, by way of pandas and of a spreadsheet.
        ",model_a,model_b,winner_model_a,winner_model_b,winner_tie\n\
         0,x,y,1.0,0.0,0.0\n1,y,x,False,True,False\n2,x,y,0.0,0.0,1.0",
        "Model A;Model B;Winner Model A;Winner Model B;Winner Tie\n\
         x;y;TRUE;FALSE;FALSE\ny;x;0,00;1,00;0,00\nx;y;;;1",
        // chatbot_arena_conversations and mt_bench_human_judgments
        r#"{"model_a": "x", "model_b": "y", "winner": "model_a", "conversation_a": [{"role": "user"}]}
{"question_id": 81, "model_a": "y", "model_b": "x", "winner": "model_b", "judge": "expert_1"}
{"model_a": "x", "model_b": "y", "winner": "tie (inconsistent)", "judge": "gpt4_pair"}"#,
        // MT-Bench's model_judgment/gpt-4_pair.jsonl
        r#"{"model_1": "x", "model_2": "y", "g1_winner": "model_1", "g2_winner": "model_1", "judge": ["j", "v2"]}
{"model_1": "y", "model_2": "x", "g1_winner": "model_2", "g2_winner": "model_2"}
{"model_1": "x", "model_2": "y", "g1_winner": "model_1", "g2_winner": "error"}
{"model_1": "x", "model_2": "y", "g1_winner": "model_1", "g2_winner": "model_2"}"#,
        "model_1,model_2,g1_winner,g2_winner\nx,y,model_1,model_1\ny,x,x,x\nx,y,tie,model_1",
        r#"[{"model_1": "x", "model_2": "y", "winner": "model_1"},
            {"model_1": "y", "model_2": "x", "winner": "model_2"},
            {"model_1": "y", "model_2": "x", "winner": "tie"}]"#,
    ] {
        let tally = read(text).unwrap().tally;
        assert_eq!((tally.head_to_head("x", "y"), tally.votes()), (EXPECTED, 3), "{text}");
    }
}

#[test]
fn flags_that_name_no_one_outcome_are_refused() {
    for flags in ["0,0,0", "1,1,0", "0.7,0.2,0.1", "2,0,0", "NaN,0,1", "1,0,x"] {
        let text = format!("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nx,y,{flags}");
        let error = read(text).unwrap_err();
        assert!(error.starts_with("line 2: ") && error.contains("write 1 in one"), "{error}");
    }
}

#[test]
fn a_quote_that_would_swallow_rows_is_an_error_at_its_line() {
    let rows = "a,b,right,ok\n".repeat(1000);
    for (rest, expected) in [
        (rows.clone(), "line 2: a quote is never closed"),
        (
            rows.clone() + "a,b,tie,\"so, so\"",
            "line 2: a quote runs on into the middle of a cell on line 1003",
        ),
        (
            rows + "a,b,tie,a 5\"\n",
            "line 2: quotes make one row of the lines from here to line 1003",
        ),
        ("new,other,tie,a 5\"".to_owned(), "line 2: quotes make one row"),
    ] {
        let error = read(format!("left,right,winner,note\na,b,left,\"great reply\n{rest}"));
        assert!(error.as_ref().unwrap_err().starts_with(expected), "{error:?}");
    }
}

#[test]
fn a_row_that_would_be_lost_or_shifted_is_an_error_at_its_line() {
    for (text, expected) in [
        ("n,left,right,winner\n\"Hi, you,x,y,left\n5\",x,y,tie", "line 2: quotes make one row"),
        ("left,right,winner,\"note\nx,y,left,5\"\nx,y,tie,", "line 1: quotes make one row"),
        ("n,left,right,winner\n\"Hi,you,p,q,left\n5\",x,y,tie", "line 2: quotes make one row"),
        ("left,right,winner,note\nx,y,left,o\0\0\0k", "line 2: it has a zero byte"),
        ("winner,n,left,right\nleft,\",x,y\ntie,so, so\",x,y", "line 2: quotes make one row"),
        ("left,right,winner\n\"# note\nx,y,left\n\"\nx,y,tie", "line 2: quotes make one row"),
        ("left,right,winner\n\"x,y,left\nx\",y,tie", "line 2: left runs over several lines"),
        (
            "a,b,left\nleft,right,winner\nx,y,tie",
            "line 1: it is a vote, but the header is on line 2",
        ),
        ("left,right,winner,notex,y,tie,ok\nx,y,left,ok", "the vote at the end of line 1"),
        ("left,right,winner\nx,y,left\nright,left,winner\nx,y,left", "line 3: the winner is"),
        ("winner,left,right,note\nleft,x,good", "line 2: it has 3 cells and the header has 4"),
        ("winner,left,right,note\nleft,x,y, large,", "line 2: it has 5 cells and the header has 4"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn text_that_resembles_a_vote_or_a_header_stays_text() {
    for text in [
        "left,right,winner,note\nx,y,left,\"Which way?\nup, down, left, right\n\"\nx,y,left,",
        "note,left,right,winner\n\"One\nTwo\",x,y,left\n\"Three\n\" ,x,y,left",
        "left;right;winner;note\nx;y;left;\"Columns:\nleft,right,winner\n\"\nx;y;left;",
        "left,right,winner,note\nx,y,left,\"Fix it:\nq,was,is\nRain,no,no\nSun,1,2\nThanks\"\nx,y,left,",
        "left,right,winner\nleft,right,left\nx,y,left",
    ] {
        assert_eq!(read(text).unwrap().tally.votes(), 2, "{text}");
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
            "votes with one model on both sides are left out: 1, starting on line 4"
        ]
    );
    let judged = "sep=,\nWeek 3\nmodel_1,model_2,g1_winner,g2_winner\n\
                  x,y,tie,tie\nx,y,error,tie\nx,y,model_1,error";
    assert_eq!(
        read(judged).unwrap().warnings(),
        [
            "rows above the header are left out: 1, starting on line 2",
            "battles on which the judge gave an error are left out: 2, starting on line 5"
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
    assert_eq!(rows[1].csv(), r#"x_v1,y_v1,tie,1970-01-01T00:00:00Z,"'=1,""2""",'@judge,"#);
    let csv = format!("{CSV_HEADER}\n{}", rows.each_ref().map(Row::csv).join("\n"));
    for text in [csv, rows.map(|row| row.json()).join("\n")] {
        assert_eq!(read(text).unwrap().tally.head_to_head("x_v1", "y_v1"), EXPECTED);
    }
}
