//! `reward train` and `reward check`. The base here is noise, whose states still tell two phrases
//! apart; `interop::reward` has a real one.

mod files;
mod votes;

use std::{fs, ops::Range};

use serde_json::{Value, json};

use crate::{experiments::server::MARK, harness::Scratch};

/// The voters like sweet things, which makes no reply longer. So does the mock `critic`.
pub(crate) fn pair(number: usize) -> Value {
    let [chosen, rejected] = [("sweet as honey", number), ("bitter as gall", number + 1)]
        .map(|(taste, other)| format!("It is {taste}, says cook {}", other % 7));
    json!({"prompt": format!("{MARK} {}?", number / 2), "chosen": chosen, "rejected": rejected})
}

fn reversed(pair: Value) -> Value {
    json!({"prompt": pair["prompt"], "chosen": pair["rejected"], "rejected": pair["chosen"]})
}

fn pairs(numbers: Range<usize>) -> impl DoubleEndedIterator<Item = Value> {
    numbers.map(pair)
}

/// Returns the file.
pub(crate) fn write(scratch: &Scratch, name: &str, rows: impl Iterator<Item = Value>) -> String {
    fs::write(scratch.path(name), String::from_iter(rows.map(|row| format!("{row}\n")))).unwrap();
    scratch.path(name)
}
