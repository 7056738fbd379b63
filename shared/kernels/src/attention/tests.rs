use proptest::{prelude::*, sample::select};

use super::*;

const SCALE: f32 = 0.3;
/// Of an output. With numbers up to 3, rounding gives a score a deviation of up to 0.001, and a
/// value can be 6 from another. This is a tenth of the worst case, which needs every error aligned.
const ROUNDING_MAX: f64 = 1e-2;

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

fn cache_of(heads: Heads, format: CacheFormat, rows: &[&[f32]]) -> LayerCache {
    let mut cache = LayerCache::new(heads, format);
    cache.extend(Cpu::best(), rows);
    cache
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]
    #[test]
    fn attention_matches_the_textbook_and_does_not_depend_on_what_is_shared_or_forgotten(
        (keys, group, dim) in (1usize..3, 1usize..4, 1usize..40),
        window in prop_oneof![1usize..30, Just(usize::MAX)],
        prefix in prop_oneof![1usize..70, SPAN - 40..SPAN + 20, 2 * SPAN - 40..2 * SPAN + 20],
        runs in prop::collection::vec(1usize..40, 1..4),
        numbers in prop::collection::vec(-3f32..3.0, 101),
        has_bias: bool,
        (format, error_max) in select(vec![(CacheFormat::Exact, 1e-4), (CacheFormat::Rounded, ROUNDING_MAX)]),
    ) {
        let heads = Heads { queries: keys * group, keys, dim };
        let (width, count) = (keys * (group + 2) * dim, prefix + runs.iter().sum::<usize>());
        let all = Rows::new(width, (0..count * width).map(|at| numbers[(at * at / 7 + at) % 101]).collect());
        let rows: Vec<_> = all.iter().collect();
        let (prompt, mut rest) = rows.split_at(prefix);
        let runs: Vec<_> = runs.iter().map(|&len| rest.split_off(..len).unwrap()).collect();
        let bias = numbers.repeat(40);
        let bias = has_bias.then_some(&bias[..]);
        let query = |shared, own, end: usize| {
            Query { shared, own, seen: end.saturating_sub(window)..end, bias, scale: SCALE }
        };

        // The prompt is cut from a longer cache, so that its padding is not zero.
        let mut longer = cache_of(heads, format, prompt);
        longer.forget_before((prefix + 1).saturating_sub(window));
        longer.extend(Cpu::best(), &rows[prefix..]);
        let shared = longer.prefix(prefix);
        prop_assert!(shared.held().len() < window.saturating_add(cache::BLOCK));
        let own: Vec<_> = runs.iter().map(|run| cache_of(heads, format, run)).collect();
        let places = own.iter().flat_map(|own| (1..=own.len()).map(move |end| (own, prefix + end)));
        let queries = Vec::from_iter(places.map(|(own, end)| query(Some(&shared), own, end)));
        let contexts = runs.iter().flat_map(|run| (1..=run.len()).map(|end| [prompt, &run[..end]].concat()));
        let contexts = Vec::from_iter(contexts.map(|rows| (cache_of(heads, format, &rows), rows)));

        for cpu in Cpu::available() {
            let together = cpu.attend(heads, &all.select(&Vec::from_iter(prefix..count)), &queries);
            for (ours, (whole, context)) in together.iter().zip(&contexts) {
                let query = query(None, whole, context.len());
                for (&ours, expected) in ours.iter().zip(textbook(heads, &context[query.seen.clone()], bias)) {
                    prop_assert!((f64::from(ours) - expected).abs() < error_max, "{ours} is not {expected}");
                }
                let alone = cpu.attend(heads, &Rows::new(width, context[context.len() - 1].to_vec()), &[query]);
                prop_assert_eq!(alone.row(0), ours);
            }
        }
    }
}

/// The output of the last row, which sees them all. A row is one query, one key and one value.
fn last_output(cpu: Cpu, rows: &[&[f32]]) -> (Vec<f32>, Vec<f64>) {
    let (heads, last) =
        (Heads { queries: 1, keys: 1, dim: rows[0].len() / 3 }, rows[rows.len() - 1]);
    let query = Query {
        shared: None,
        own: &cache_of(heads, CacheFormat::Rounded, rows),
        seen: 0..rows.len(),
        bias: None,
        scale: SCALE,
    };
    let ours = cpu.attend(heads, &Rows::new(last.len(), last.to_vec()), &[query]);
    (ours.row(0).to_vec(), textbook(heads, rows, None))
}

#[test]
fn the_largest_sums_do_not_overflow_and_values_of_any_size_keep_their_precision() {
    for (cpu, dim) in
        Cpu::available().into_iter().flat_map(|cpu| [1, 2, 64, 512].map(|dim| (cpu, dim)))
    {
        for size in [0.0, 1e-20, 0.976, -3e6, 1e15] {
            // Every key lies along the query or against it, and every value is as large as the rest.
            let side = 0.686 / (dim as f32).sqrt();
            let row = |sign: f32| [side, sign * side, sign * size].map(|it| vec![it; dim]).concat();
            let (along, against) = (row(1.0), row(-1.0));
            let rows = [vec![&against[..]; SPAN], vec![&along[..]; 2 * SPAN]].concat();
            let (ours, expected) = last_output(cpu, &rows);
            let error = (f64::from(ours[dim - 1]) - expected[dim - 1]).abs();
            assert!(error <= 2e-3 * f64::from(size.abs()), "{cpu}, {dim}, {size}: {error}");
        }
    }
}

#[test]
fn a_key_or_a_value_that_is_no_number_does_not_pass_for_one() {
    for (cpu, bad) in
        Cpu::available().into_iter().flat_map(|cpu| [f32::NAN, f32::INFINITY].map(|it| (cpu, it)))
    {
        for column in [32, 63, 64, 95] {
            let mut broken = [1.0; 96];
            broken[column] = bad;
            let (ours, _) = last_output(cpu, &[&[1.0; 96], &broken, &[1.0; 96]]);
            assert!(!ours[31].is_finite(), "{cpu}: {bad} in column {column} gave {ours:?}");
        }
    }
}

#[test]
fn a_cache_takes_two_bytes_a_number_as_it_grows_and_a_prefix_shares_its_whole_blocks() {
    let heads = Heads { queries: 9, keys: 3, dim: 64 };
    assert_eq!(heads.cache_bytes(CacheFormat::Rounded), 2 * 3 * 64 * 2);
    let cache = cache_of(heads, CacheFormat::Rounded, &[&[1.0; 15 * 64][..]; 40]);
    let place = |cache: &LayerCache, index| {
        cache.block::<format::Rounded>(0, index).map(|it| it.keys.as_ptr())
    };
    assert!(place(&cache, 2).is_some() && place(&cache, 3).is_none());
    assert_eq!([0, 1].map(|it| place(&cache.prefix(20), it) == place(&cache, it)), [true, false]);
}

#[test]
fn caches_with_a_common_start_are_read_there_as_one_and_each_row_gets_what_it_would_alone() {
    let (heads, cpu) = (Heads { queries: 2, keys: 1, dim: 8 }, Cpu::best());
    let all = Rows::new(32, (0..32 * 2 * SPAN).map(|at| (at as f32).sin()).collect());
    let rows = Vec::from_iter(all.iter());
    let first = cache_of(heads, CacheFormat::Rounded, &rows[..SPAN + 40]);
    // Two go on from the second span, and one from the first.
    let prompts = [SPAN + 40, SPAN + 3, 20].map(|common| {
        let mut prompt = first.prefix(common);
        prompt.extend(cpu, &rows[100..][..SPAN + 50 - common]);
        prompt
    });
    let own = [0, 1, 2].map(|at| cache_of(heads, CacheFormat::Rounded, &rows[at..=at]));
    let queries = Vec::from_iter(prompts.iter().zip(&own).map(|(prompt, own)| Query {
        shared: Some(prompt),
        own,
        seen: 0..SPAN + 51,
        bias: None,
        scale: SCALE,
    }));

    let together = cpu.attend(heads, &all.select(&[0, 1, 2]), &queries);
    for (at, query) in queries.iter().enumerate() {
        let alone = cpu.attend(heads, &all.select(&[at]), std::slice::from_ref(query));
        assert_eq!(alone.row(0), together.row(at));
    }
    let (lanes, steps) = Default::default();
    let readers = Readers { queries: &queries, key_head: 0, group: 2, dim: 8, lanes, steps };
    let stretches = stretch::stretches::<format::Rounded>(&readers, &(0..SPAN));
    assert_eq!(Vec::from_iter(stretches.into_iter().map(|it| it.rows)), [0..2, 2..3]);
}
