//! Rounding: of the maths against `libm`, and of long sums.

use stridebench_expressions::{Node, Op, Pass, Program, Reduction};
use stridebench_kernels::threads::{self, Spawn};
use stridebench_kernels::{self as kernels, Access, Combine, DType, Level, Machine, Slots};

/// `op` of each element, or of them all.
fn applied<T: Copy + Default>(op: Op, dtype: DType, input: &[T], level: Level) -> Vec<T> {
    let reduces = matches!(op, Op::Reduce(_));
    let access = |slot, stride| {
        let (lookups, flip) = Default::default();
        Access { slot, dtype, offset: 0, strides: vec![stride], lookups, flip }
    };
    let (target, factors) = (access(0, (!reduces).into()), vec![access(1, 1)]);
    let plain = kernels::Pass { shape: vec![input.len()], target, factors, combine: Combine::Set };
    let expression = vec![Node::new(Op::Load(0), dtype, &[]), Node::new(op, dtype, &[0])];
    let pass = Pass { expression, reduced: if reduces { vec![0] } else { vec![] }, ..plain.into() };
    let mut out = vec![T::default(); if reduces { 1 } else { input.len() }];
    let program = Program::new(&[pass], &Machine { level, ..*Machine::host() });
    // SAFETY: the vectors have these lengths.
    unsafe { program.run(Slots(&[out.as_mut_ptr().cast(), input.as_ptr().cast_mut().cast()])) }
        .unwrap();
    out
}

fn exact(op: Op, x: f64) -> f64 {
    match op {
        Op::Exp => libm::exp(x),
        Op::Rsqrt => 1.0 / x.sqrt(),
        Op::Tanh => x.tanh(),
        Op::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Op::Silu => x / (1.0 + libm::exp(-x)),
        Op::Log => libm::log(x),
        Op::Erf => libm::erf(x),
        _ => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
    }
}

#[test]
fn maths_is_within_two_epsilons() {
    let special =
        [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0, 709.5, -740.0, 88.5, -100.0];
    let even = (-20_000..20_000).map(|k| f64::from(k) * 0.000_613);
    let singles = (0..u32::MAX).step_by(200_003).map(|bits| f32::from_bits(bits).into());
    let doubles = (0..u64::MAX).step_by(900_000_000_000_037).map(f64::from_bits);
    let input: Vec<f64> = special.into_iter().chain(even).chain(singles).chain(doubles).collect();
    let narrow: Vec<f32> = input.iter().map(|&x| x as f32).collect();
    use Op::*;
    for (level, op) in Level::available()
        .into_iter()
        .flat_map(|l| [Exp, Rsqrt, Tanh, Sigmoid, Silu, Log, Erf, Gelu].map(|op| (l, op)))
    {
        let check = |x: f64, found: f64, rounded: f64, epsilon: f64, tiny: f64| {
            // As in PyTorch, e^-x overflows just before these two underflow, and gelu's tail cancels.
            let least = if matches!(op, Sigmoid | Silu) { 128.0 * tiny / epsilon } else { tiny };
            let size = if op == Gelu { x.abs() } else { exact(op, x).abs() }.max(least);
            let is_near = (found - exact(op, x)).abs() <= 2.0 * epsilon * size && size.is_finite();
            let is_same = found == rounded || (found.is_nan() && rounded.is_nan());
            assert!(
                is_near || is_same,
                "{op:?} of {x:e} is {found:e}, not {rounded:e}, on {level:?}"
            );
        };
        for (&x, found) in narrow.iter().zip(applied(op, DType::F32, &narrow, level)) {
            let rounded = exact(op, x.into()) as f32;
            check(
                x.into(),
                found.into(),
                rounded.into(),
                f32::EPSILON.into(),
                f32::MIN_POSITIVE.into(),
            );
        }
        for (&x, found) in input.iter().zip(applied(op, DType::F64, &input, level)) {
            check(x, found, exact(op, x), f64::EPSILON, f64::MIN_POSITIVE);
        }
    }
}

#[test]
fn a_long_sum_is_nearly_exact() {
    threads::set_executor(&Spawn(3));
    let (sum, count) = (Op::Reduce(Reduction::Sum), 3 << 20);
    for level in Level::available() {
        let found = applied(sum, DType::F32, &vec![0.1f32; count], level);
        assert_eq!(found, [(f64::from(0.1f32) * count as f64) as f32]);
        let found = applied(sum, DType::F64, &vec![0.1f64; count], level)[0];
        assert!((found / (0.1 * count as f64) - 1.0).abs() <= 4.0 * f64::EPSILON, "{found}");
    }
}
