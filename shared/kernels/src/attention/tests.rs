use proptest::prelude::*;

use super::*;

const SCALE: f32 = 0.3;

/// Softmax attention as the textbook has it, for the last of the rows that it has `seen`.
fn textbook(heads: Heads, seen: &[&[f32]], bias: Option<&[f32]>) -> Vec<f64> {
    let Heads { queries, keys, dim } = heads;
    let part = |row: &[f32], head: usize| {
        row[head * dim..][..dim].iter().map(|&x| f64::from(x)).collect::<Vec<_>>()
    };
    let head_output = |head: usize| {
        let (query, key_head) =
            (part(seen[seen.len() - 1], head), queries + head / (queries / keys));
        let weight = |(at, row): (usize, &&[f32])| {
            let dot: f64 = query.iter().zip(part(row, key_head)).map(|(q, k)| q * k).sum();
            let bias = bias.map_or(0.0, |bias| f64::from(bias[head * seen.len() + at]));
            ((dot + bias) * f64::from(SCALE)).exp()
        };
        let weights: Vec<_> = seen.iter().enumerate().map(weight).collect();
        let mixed = |at: usize| {
            seen.iter()
                .zip(&weights)
                .map(|(row, w)| w * part(row, key_head + keys)[at])
                .sum::<f64>()
        };
        (0..dim).map(|at| mixed(at) / weights.iter().sum::<f64>()).collect::<Vec<_>>()
    };
    (0..queries).flat_map(head_output).collect()
}

fn cache_of(heads: Heads, rows: &[&[f32]]) -> LayerCache {
    let mut cache = LayerCache::new(heads, 0);
    cache.extend(rows.iter().copied());
    cache
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn attention_matches_the_textbook_and_does_not_depend_on_what_is_shared_or_forgotten(
        (keys, group, dim) in (1usize..3, 1usize..4, 1usize..40),
        window in prop_oneof![1usize..30, Just(usize::MAX)],
        prefix in 1usize..70,
        runs in prop::collection::vec(1usize..40, 1..4),
        numbers in prop::collection::vec(-3f32..3.0, 101),
        has_bias: bool,
    ) {
        let heads = Heads { queries: keys * group, keys, dim };
        let (width, count) = (keys * (group + 2) * dim, prefix + runs.iter().sum::<usize>());
        let all = Rows::new(width, (0..count * width).map(|at| numbers[(at * at / 7 + at) % 101]).collect());
        let rows: Vec<_> = all.iter().collect();
        let (prompt, mut rest) = rows.split_at(prefix);
        let runs: Vec<_> = runs.iter().map(|&len| rest.split_off(..len).unwrap()).collect();
        let bias = numbers.repeat(7);
        let bias = has_bias.then_some(&bias[..]);
        let query = |shared, own, end: usize| {
            Query { shared, own, seen: end.saturating_sub(window)..end, bias, scale: SCALE }
        };

        // The prompt is cut from a longer cache, so that its padding is not zero.
        let (mut shared, mut longer) = (LayerCache::new(heads, 0), cache_of(heads, prompt));
        longer.forget_before((prefix + 1).saturating_sub(window));
        longer.extend(rows[prefix..].iter().copied());
        shared.copy_from(&longer, prefix);
        prop_assert!(shared.held().len() < window.saturating_add(LINE));
        let own: Vec<_> = runs.iter().map(|run| cache_of(heads, run)).collect();
        let places = own.iter().flat_map(|own| (1..=own.len()).map(move |end| (own, prefix + end)));
        let queries = Vec::from_iter(places.map(|(own, end)| query(Some(&shared), own, end)));
        let contexts = runs.iter().flat_map(|run| (1..=run.len()).map(|end| [prompt, &run[..end]].concat()));
        let contexts = Vec::from_iter(contexts.map(|rows| (cache_of(heads, &rows), rows)));

        for cpu in Cpu::available() {
            let together = cpu.attend(heads, &all.select(&Vec::from_iter(prefix..count)), &queries);
            for (ours, (whole, context)) in together.iter().zip(&contexts) {
                let query = query(None, whole, context.len());
                for (&ours, expected) in ours.iter().zip(textbook(heads, &context[query.seen.clone()], bias)) {
                    prop_assert!((f64::from(ours) - expected).abs() < 1e-4);
                }
                let alone = cpu.attend(heads, &Rows::new(width, context[context.len() - 1].to_vec()), &[query]);
                prop_assert_eq!(alone.row(0), ours);
            }
        }
    }
}
