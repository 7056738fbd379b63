//! Which models are linked by a chain of battles. No others can be compared.

use std::cmp::Reverse;

use crate::arena::Tally;

/// Each model's group. The group with the most battles is 0.
pub(super) fn of(tally: &Tally) -> Vec<usize> {
    let models = tally.names.len();
    let mut parents: Vec<usize> = (0..models).collect();
    for pair in &tally.pairs {
        let (a, b) = (root(&mut parents, pair.first), root(&mut parents, pair.second));
        parents[a.max(b)] = a.min(b);
    }
    let roots: Vec<usize> = (0..models).map(|model| root(&mut parents, model)).collect();

    let mut battles = vec![0; models];
    roots.iter().zip(&tally.totals).for_each(|(&root, score)| battles[root] += score.battles());
    let mut order: Vec<usize> = (0..models).collect();
    order.sort_by_key(|&root| Reverse(battles[root]));
    let mut groups = vec![0; models];
    order.into_iter().enumerate().for_each(|(group, root)| groups[root] = group);
    roots.into_iter().map(|root| groups[root]).collect()
}

fn root(parents: &mut [usize], mut model: usize) -> usize {
    while parents[model] != model {
        parents[model] = parents[parents[model]];
        model = parents[model];
    }
    model
}
