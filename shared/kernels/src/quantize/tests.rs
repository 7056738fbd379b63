use std::{
    fs::{self, File},
    process::Command,
    time::Instant,
};

use proptest::{prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};

use super::*;
use crate::Cpu;

#[derive(Debug)]
struct Case {
    layout: Layout,
    float: Float,
    source: Vec<u8>,
}

impl Case {
    fn new(layout: Layout, float: Float, weights: &[f32]) -> Self {
        let mut source = vec![0; weights.len() * float.bytes()];
        for (bytes, &weight) in source.chunks_mut(float.bytes()).zip(weights) {
            float.encode(weight, bytes);
        }
        Self { layout, float, source }
    }

    fn on(&self, cpu: Cpu) -> Quantized {
        // Dirty, as a buffer that is used again would be.
        let mut output = Quantized { packed: vec![0xff; 4096], ..Quantized::default() };
        cpu.quantize(self.layout, self.float, &self.source, &mut output);
        output
    }
}

/// Groups of every size from zero and subnormal to the largest half float, some with an outlier.
fn cases() -> impl Strategy<Value = Case> {
    let group = prop_oneof![select(vec![32, 64, 128]), 1..200usize];
    let shape = (
        select(vec![Bits::Eight, Bits::Four]),
        select(vec![Float::Bf16, Float::F16, Float::F32]),
        group,
    );
    shape.prop_flat_map(|(bits, float, group)| {
        let size = select(vec![0.0, 1e-40, 1e-7, 3e-4, 0.02, 1.0, 3000.0]);
        let weights =
            prop::collection::vec(prop_oneof![60 => -1f32..1.0, 1 => -20f32..20.0], group);
        let group_of = (size, weights)
            .prop_map(|(size, weights)| weights.iter().map(|w| w * size).collect::<Vec<_>>());
        prop::collection::vec(group_of, 1..12)
            .prop_map(move |groups| Case::new(Layout { bits, group }, float, &groups.concat()))
    })
}

fn sampled_cases(count: usize) -> impl Iterator<Item = Case> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(move |_| cases().new_tree(&mut runner).unwrap().current())
}

#[test]
fn weights_are_packed_as_compressed_tensors_reads_them() {
    let eight = Case::new(
        Layout { bits: Bits::Eight, group: 5 },
        Float::F32,
        &[-127.0, -1.0, 0.5, 1.5, 127.0],
    );
    assert_eq!(eight.on(Cpu::best()).packed, [0x01, 0x7f, 0x80, 0x82, 0xff, 0, 0, 0]);
    let weights = [-8.0, -7.0, -1.0, 0.0, 1.0, 2.0, 6.0, 7.0];
    let four =
        Case::new(Layout { bits: Bits::Four, group: 8 }, Float::Bf16, &weights).on(Cpu::best());
    assert_eq!(
        (four.packed, Float::Bf16.decode(&four.scales)),
        (vec![0x10, 0x87, 0xa9, 0xfe], vec![1.0])
    );
}

#[test]
fn a_weight_that_is_not_finite_shows_in_its_groups_squares() {
    for (bits, bad) in
        [(Bits::Eight, f32::NAN), (Bits::Four, f32::NAN), (Bits::Eight, f32::NEG_INFINITY)]
    {
        let output =
            Case::new(Layout { bits, group: 2 }, Float::F16, &[1.0, 2.0, bad, 3.0]).on(Cpu::best());
        assert_eq!(
            Vec::from_iter(output.squares.iter().map(|[_, size]| size.is_finite())),
            [true, false]
        );
    }
}

#[test]
fn the_search_beats_plain_rounding_to_four_bits() {
    let bell = |at: u32| {
        (1..=4)
            .map(|k| {
                (at.wrapping_mul(at + k).wrapping_mul(2_654_435_761) >> 16) as f32 / 65536.0 - 0.5
            })
            .sum()
    };
    let weights: Vec<f32> = (0..32_000).map(bell).collect();
    let searched =
        Case::new(Layout { bits: Bits::Four, group: 32 }, Float::F32, &weights).on(Cpu::best());
    let plain = weights.chunks(32).flat_map(|group| {
        let scale =
            group.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -8.0;
        group.iter().map(move |weight| (weight - (weight / scale).round().min(7.0) * scale).powi(2))
    });
    assert!(
        searched.squares.iter().map(|[error, _]| error).sum::<f32>() < 0.95 * plain.sum::<f32>()
    );
}

proptest! {
    #[test]
    fn every_weight_gets_its_nearest_step_on_every_instruction_set(case in cases()) {
        let output = case.on(Cpu::PORTABLE);
        let (bits, weights) = (case.layout.bits as usize, case.float.decode(&case.source));
        let (lowest, highest) = if bits == 8 { (-127.0, 127.0) } else { (-8.0, 7.0) };
        let groups = weights.chunks(case.layout.group).zip(output.packed.chunks(case.layout.packed_bytes()));
        for ((weights, packed), scale) in groups.zip(case.float.decode(&output.scales)) {
            for (at, weight) in weights.iter().enumerate() {
                let field = (usize::from(packed[at * bits / 8]) >> (at * bits % 8)) % (1 << bits);
                prop_assert_eq!(field as f32 - (highest + 1.0), (weight / scale).round_ties_even().clamp(lowest, highest));
            }
        }
        for cpu in Cpu::available() {
            prop_assert_eq!(&case.on(cpu), &output, "{}", cpu);
        }
    }
}

#[test]
fn the_cuda_source_built_for_the_host_gives_the_cpus_bytes() {
    let scratch = tempfile::tempdir().unwrap();
    let file = |name| scratch.path().join(name);
    fs::write(file("quantize.cu"), include_str!("cuda/quantize.cu")).unwrap();
    fs::write(file("host.c"), include_str!("cuda/host.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-ffp-contract=off", "-Wall", "-Werror", "host.c", "-o", "host"])
        .current_dir(&scratch);
    assert!(compiler.status().unwrap().success());

    for case in sampled_cases(300) {
        let Quantized { packed, scales, squares } = case.on(Cpu::best());
        fs::write(file("weights"), &case.source).unwrap();
        let numbers =
            [squares.len(), case.float as usize, case.layout.bits as usize, case.layout.group];
        let mut host = Command::new(file("host"));
        let output = host
            .args(numbers.map(|n| n.to_string()))
            .stdin(File::open(file("weights")).unwrap())
            .output();
        let squares =
            squares.as_flattened().iter().flat_map(|square| square.to_ne_bytes()).collect();
        assert!(output.unwrap().stdout == [packed, scales, squares].concat(), "{case:?}");
    }
}

#[test]
#[ignore = "needs NVRTC: make interop"]
fn interop_the_ptx_is_the_kernel_compiled_to_ieee_arithmetic() {
    let options = cudarc::nvrtc::CompileOptions {
        fmad: Some(false),
        ftz: Some(false),
        prec_div: Some(true),
        ..Default::default()
    };
    let ptx = cudarc::nvrtc::compile_ptx_with_opts(include_str!("cuda/quantize.cu"), options);
    let ptx = ptx.unwrap().to_src();
    if ptx != cuda::PTX {
        let fresh = std::env::temp_dir().join("quantize.ptx");
        std::fs::write(&fresh, &ptx).unwrap();
        panic!("quantize.ptx is out of date; copy {} over it", fresh.display());
    }
    assert!(ptx.contains(".entry quantize(") && ptx.contains("div.rn.f32"));
    assert!(!ptx.contains("fma.") && !ptx.contains(".ftz"));
}

#[test]
#[ignore = "needs a GPU: make gpu"]
fn gpu_gives_the_cpus_bytes() {
    let mut gpu = Cuda::open().unwrap();
    let (mut ours, mut expected) = (Quantized::default(), Quantized::default());
    for case in sampled_cases(300) {
        gpu.quantize(case.layout, case.float, &case.source, &mut ours).unwrap();
        assert!(ours == case.on(Cpu::best()), "{case:?}");
    }

    // Many pieces, the last one short. The times are printed and never asserted.
    let weights: Vec<_> =
        (0..1_000_003u32).map(|at| (at.wrapping_mul(2_654_435_761) as i32) as f32 / 1e11).collect();
    for layout in [Layout { bits: Bits::Eight, group: 128 }, Layout { bits: Bits::Four, group: 32 }]
    {
        let source = Case::new(layout, Float::Bf16, &weights).source.repeat(512);
        let gigabytes_a_second = |run: &mut dyn FnMut()| {
            run();
            let started = Instant::now();
            run();
            source.len() as f64 / started.elapsed().as_secs_f64() / 1e9
        };
        let on_gpu = gigabytes_a_second(&mut || {
            gpu.quantize(layout, Float::Bf16, &source, &mut ours).unwrap()
        });
        let on_cpu = gigabytes_a_second(&mut || {
            Cpu::best().quantize(layout, Float::Bf16, &source, &mut expected)
        });
        assert!(ours == expected);
        let (name, threads) = (gpu.name().unwrap(), rayon::current_num_threads());
        println!(
            "{layout:?}: {on_gpu:.1} GB/s on {name}, {on_cpu:.1} GB/s on {threads} CPU threads"
        );
    }
}
