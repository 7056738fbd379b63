//! The columns that hold a vote, and what their cells may say. CSV and JSON share them.

use tiltyard_domain::{arena::Winner, text::excerpt};

use super::plain;

/// Of any layout.
pub(super) const COLUMNS_MAX: usize = 5;
/// What pandas, R, databases and spreadsheets write for a value that they lack.
const MISSING: [&str; 7] = ["NaN", "nan", "<NA>", "NA", "NULL", "#N/A", "#REF!"];

/// A file that has the columns of several is read by the first.
pub(super) static LAYOUTS: [Layout; 5] = [
    Layout::new(&["left", "right", "winner"], Sides::Places, Outcome::Named),
    Layout::new(&["model_a", "model_b", "winner"], Sides::Letters, Outcome::Named),
    Layout::new(&["model_1", "model_2", "winner"], Sides::Numbers, Outcome::Named),
    Layout::new(
        &["model_a", "model_b", "winner_model_a", "winner_model_b", "winner_tie"],
        Sides::Letters,
        Outcome::Flagged,
    ),
    Layout::new(
        &["model_1", "model_2", "g1_winner", "g2_winner"],
        Sides::Numbers,
        Outcome::BothOrders,
    ),
];

pub(super) struct Layout {
    /// The two models, and then the outcome.
    pub(super) columns: &'static [&'static str],
    sides: Sides,
    outcome: Outcome,
}

/// What a file calls the two sides.
#[derive(PartialEq)]
enum Sides {
    Places,
    Letters,
    Numbers,
}

enum Outcome {
    /// One cell names a side, a tie or a model.
    Named,
    /// Of a cell for each side and one for a tie, one is set. LMSYS publishes votes so.
    Flagged,
    /// A judge's verdicts with the replies in either order, as MT-Bench records them.
    BothOrders,
}

/// What a row says.
pub(super) enum Entry<'a> {
    Vote([&'a str; 2], Winner),
    AgainstItself,
    JudgeFailed,
}

impl Layout {
    const fn new(columns: &'static [&'static str], sides: Sides, outcome: Outcome) -> Self {
        Self { columns, sides, outcome }
    }

    /// The columns of every layout, for a message.
    pub(super) fn choices() -> String {
        Vec::from_iter(LAYOUTS.iter().map(|layout| layout.columns.join(","))).join(" or ")
    }

    /// `cells` are those of its columns, in their order.
    pub(super) fn read<'a>(&self, cells: [&'a str; COLUMNS_MAX]) -> Result<Entry<'a>, String> {
        let models = [model(self.columns[0], cells[0])?, model(self.columns[1], cells[1])?];
        let [.., first, second, third] = cells.map(str::trim);
        if models[0] == models[1] {
            return Ok(Entry::AgainstItself);
        }
        let winner = match self.outcome {
            Outcome::Named => self.named(first, models)?,
            Outcome::Flagged => self.flagged([first, second, third])?,
            Outcome::BothOrders if [first, second].contains(&"error") => {
                return Ok(Entry::JudgeFailed);
            }
            Outcome::BothOrders => {
                let (first, second) = (self.named(first, models)?, self.named(second, models)?);
                if first == second { first } else { Winner::Tie }
            }
        };
        Ok(Entry::Vote(models, winner))
    }

    fn named(&self, cell: &str, [a, b]: [&str; 2]) -> Result<Winner, String> {
        let as_word = self.sides.winner(cell).or_else(|| self.sides.winner(&plain(cell)));
        let as_name = [(a, Winner::A), (b, Winner::B)].into_iter().find(|(name, _)| *name == cell);
        let (first, second) = (self.columns[0], self.columns[1]);
        match (as_word, as_name) {
            (Some(side), None) | (None, Some((_, side))) => Ok(side),
            (Some(side), Some((_, named))) if side == named => Ok(side),
            // Between `left` and `right`, a letter can only be a name.
            (Some(_), Some((_, named))) if self.sides == Sides::Places && cell.len() == 1 => {
                Ok(named)
            }
            (Some(_), Some(_)) => Err(format!(
                "the winner {cell:?} could be a side or the model of that name; write {first} or {second}"
            )),
            (None, None) => Err(format!(
                "the winner is {:?}; write {first}, {second}, tie, or the winning model's name",
                excerpt(cell)
            )),
        }
    }

    fn flagged(&self, cells: [&str; 3]) -> Result<Winner, String> {
        match cells.map(flag) {
            [Some(true), Some(false), Some(false)] => Ok(Winner::A),
            [Some(false), Some(true), Some(false)] => Ok(Winner::B),
            [Some(false), Some(false), Some(true)] => Ok(Winner::Tie),
            _ => Err(format!(
                "{} are {:?}; write 1 in one of them and 0 in the others",
                self.columns[2..].join(", "),
                cells.map(excerpt)
            )),
        }
    }
}

impl Sides {
    /// Beside numbered models a letter is refused: in MT-Bench it is a place, and the models swap.
    fn winner(&self, word: &str) -> Option<Winner> {
        match (self, word) {
            (_, "tie" | "draw" | "bothbad" | "bothgood") => Some(Winner::Tie),
            (_, "tiebothbad" | "tieinconsistent") => Some(Winner::Tie),
            (Self::Numbers, "model1") => Some(Winner::A),
            (Self::Numbers, "model2") => Some(Winner::B),
            (Self::Numbers, _) => None,
            (_, "left" | "model_a" | "modela" | "a") => Some(Winner::A),
            (_, "right" | "model_b" | "modelb" | "b") => Some(Winner::B),
            _ => None,
        }
    }
}

fn model<'a>(column: &str, cell: &'a str) -> Result<&'a str, String> {
    let name = cell.trim();
    let problem = match name {
        "" => "is empty".to_owned(),
        _ if MISSING.contains(&name) => format!("is {name}, which stands for a missing value"),
        _ if cell.trim_end().contains('\n') => "runs over several lines".to_owned(),
        _ => return Ok(name),
    };
    Err(format!("{column} {problem}; name the model, or remove the row"))
}

fn flag(cell: &str) -> Option<bool> {
    match &*cell.to_ascii_lowercase() {
        "true" | "yes" => Some(true),
        "false" | "no" | "" => Some(false),
        number => {
            let number: f64 = number.replace(',', ".").parse().ok()?;
            [0.0, 1.0].contains(&number).then_some(number == 1.0)
        }
    }
}
