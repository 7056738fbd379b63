use proptest::prelude::*;

use super::*;

/// Softmax attention as the textbook has it, for the last of `rows`.
fn textbook(heads: Heads, rows: &[&[f32]]) -> Vec<f64> {
    let Heads { queries, keys, dim, window } = heads;
    let seen = &rows[rows.len().saturating_sub(window.unwrap_or(rows.len()))..];
    let part = |row: &[f32], head: usize| {
        row[head * dim..][..dim].iter().map(|&x| f64::from(x)).collect::<Vec<_>>()
    };
    let head_output = |head: usize| {
        let (query, key_head) =
            (part(rows[rows.len() - 1], head), queries + head / (queries / keys));
        let dot =
            |row: &[f32]| query.iter().zip(part(row, key_head)).map(|(q, k)| q * k).sum::<f64>();
        let weights: Vec<_> =
            seen.iter().map(|row| (dot(row) / (dim as f64).sqrt()).exp()).collect();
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
    fn attention_matches_the_textbook_and_does_not_depend_on_what_is_shared(
        (keys, group, dim) in (1usize..3, 1usize..4, 1usize..40),
        window in prop::option::of(1usize..30),
        prefix in 1usize..40,
        runs in prop::collection::vec(1usize..20, 1..4),
        numbers in prop::collection::vec(-3f32..3.0, 101),
    ) {
        let heads = Heads { queries: keys * group, keys, dim, window };
        let (width, count) = (keys * (group + 2) * dim, prefix + runs.iter().sum::<usize>());
        let all = Rows::new(width, (0..count * width).map(|at| numbers[(at * at / 7 + at) % 101]).collect());
        let rows: Vec<_> = all.iter().collect();
        let (prompt, mut rest) = rows.split_at(prefix);
        let runs: Vec<_> = runs.iter().map(|&len| rest.split_off(..len).unwrap()).collect();

        // The prompt is cut from a longer cache, so that its padding is not zero.
        let mut shared = LayerCache::new(heads, 0);
        shared.copy_from(&cache_of(heads, &rows), prefix);
        let own: Vec<_> = runs.iter().map(|run| cache_of(heads, run)).collect();
        let shared = Some(&shared);
        let queries: Vec<_> =
            own.iter().flat_map(|own| (1..=own.len()).map(move |visible| Query { shared, own, visible })).collect();

        for cpu in Cpu::available() {
            let together = cpu.attend(heads, &all.select(&Vec::from_iter(prefix..count)), &queries);
            let contexts = runs.iter().flat_map(|run| (1..=run.len()).map(|end| [prompt, &run[..end]].concat()));
            for (ours, context) in together.iter().zip(contexts) {
                for (&ours, expected) in ours.iter().zip(textbook(heads, &context)) {
                    prop_assert!((f64::from(ours) - expected).abs() < 1e-4);
                }
                let query = Query { shared: None, own: &cache_of(heads, &context), visible: context.len() };
                let alone = cpu.attend(heads, &Rows::new(width, context[context.len() - 1].to_vec()), &[query]);
                prop_assert_eq!(alone.row(0), ours);
            }
        }
    }
}
