//! A pass, one point after another, with arithmetic that shares nothing with the kernels'.

use std::collections::HashMap;

use half::{bf16, f16};
use num_complex::Complex64;
use stridebench_kernels::{Access, Combine, DType, IndexError, Pass};

use crate::scenario::Buffer;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Real(f64),
    Complex(Complex64),
    Int(i64),
}
use Value::*;

pub fn run(pass: &Pass, memory: &mut [Buffer]) -> Result<(), IndexError> {
    let mut point = vec![0; pass.shape.len()];
    // Where updates can meet, 16-bit floats accumulate in f32.
    let meet = pass.shape.iter().zip(&pass.target.strides).any(|(&n, &s)| n > 1 && s == 0);
    let widens = matches!(pass.target.dtype, DType::F16 | DType::Bf16) && meet;
    let (working, mut unrounded) =
        (if widens { DType::F32 } else { pass.target.dtype }, HashMap::new());
    for mut number in 0..pass.shape.iter().product() {
        for (at, &extent) in point.iter_mut().zip(&pass.shape).rev() {
            (*at, number) = ((number % extent) as isize, number / extent);
        }
        let (dtype, mut product) = (pass.target.dtype, None);
        for factor in &pass.factors {
            let value = load(&memory[factor.slot], dtype, locate(factor, &point, memory)?);
            let value = match value {
                Complex(z) if factor.flip.conj => Complex(z.conj()),
                _ => value,
            };
            let value = if factor.flip.neg { negated(value) } else { value };
            product = Some(
                product
                    .map_or(value, |first| rounded(combine(Combine::Mul, first, value), working)),
            );
        }
        let at = locate(&pass.target, &point, memory)?;
        let target = &mut memory[pass.target.slot];
        let old = unrounded.get(&at).copied().unwrap_or_else(|| load(target, dtype, at));
        let new = combine(pass.combine, old, product.unwrap());
        if widens {
            unrounded.insert(at, rounded(new, working));
        }
        store(target, dtype, at, new);
    }
    Ok(())
}

/// Whether the inputs have the same bits, and the targets' storage the same values.
pub fn same(pass: &Pass, found: &[Buffer], expected: &[Buffer]) -> bool {
    let Access { slot, dtype, .. } = pass.target;
    let equal = |at| match (load(&found[slot], dtype, at), load(&expected[slot], dtype, at)) {
        (Real(x), Real(y)) => x == y || (x.is_nan() && y.is_nan()),
        (x, y) => x == y,
    };
    (0..found.len()).all(|k| {
        found[k] == expected[k] || (k == slot && (0..found[k].len() * 16 / dtype.size()).all(equal))
    })
}

fn locate(access: &Access, point: &[isize], memory: &[Buffer]) -> Result<usize, IndexError> {
    let dot = |strides: &[isize]| strides.iter().zip(point).map(|(s, p)| s * p).sum::<isize>();
    let mut at = access.offset + dot(&access.strides);
    for lookup in &access.lookups {
        let own = (lookup.offset + dot(&lookup.strides)) as usize;
        let Int(index) = load(&memory[lookup.slot], lookup.dtype, own) else { unreachable!() };
        let extent: usize = lookup.digits.iter().map(|digit| digit.0).product();
        if !(if lookup.wrap { -(extent as i64) } else { 0 }..extent as i64).contains(&index) {
            return Err(IndexError { index, extent });
        }
        let mut position = index.rem_euclid(extent as i64) as usize;
        for &(extent, stride) in lookup.digits.iter().rev() {
            at += (position % extent) as isize * stride;
            position /= extent;
        }
    }
    Ok(at as usize)
}

fn negated(value: Value) -> Value {
    match value {
        Real(x) => Real(-x),
        Complex(z) => Complex(-z),
        Int(n) => Int(n.wrapping_neg()),
    }
}

fn combine(how: Combine, old: Value, new: Value) -> Value {
    match (how, old, new) {
        (Combine::Set, ..) => new,
        (_, Real(x), Real(y)) if x.is_nan() || y.is_nan() => Real(f64::NAN),
        (Combine::Add, Real(x), Real(y)) => Real(x + y),
        (Combine::Mul, Real(x), Real(y)) => Real(x * y),
        (Combine::Max, Real(x), Real(y)) => Real(x.max(y)),
        (Combine::Min, Real(x), Real(y)) => Real(x.min(y)),
        (Combine::Add, Complex(x), Complex(y)) => Complex(x + y),
        (Combine::Mul, Complex(x), Complex(y)) => Complex(x * y),
        (Combine::Add, Int(x), Int(y)) => Int(x.wrapping_add(y)),
        (Combine::Mul, Int(x), Int(y)) => Int(x.wrapping_mul(y)),
        (Combine::Max, Int(x), Int(y)) => Int(x.max(y)),
        (Combine::Min, Int(x), Int(y)) => Int(x.min(y)),
        _ => unreachable!(),
    }
}

fn rounded(value: Value, dtype: DType) -> Value {
    let mut cell = [0];
    store(&mut cell, dtype, 0, value);
    load(&cell, dtype, 0)
}

fn load(buffer: &[u128], dtype: DType, at: usize) -> Value {
    let byte = at * dtype.size();
    let bits = buffer[byte / 16] >> (byte % 16 * 8);
    let single = |bits: u128| f64::from(f32::from_bits(bits as u32));
    let double = |bits: u128| f64::from_bits(bits as u64);
    match dtype {
        DType::F16 => Real(f16::from_bits(bits as u16).into()),
        DType::Bf16 => Real(bf16::from_bits(bits as u16).into()),
        DType::F32 => Real(single(bits)),
        DType::F64 => Real(double(bits)),
        DType::C64 => Complex(Complex64::new(single(bits), single(bits >> 32))),
        DType::C128 => Complex(Complex64::new(double(bits), double(bits >> 64))),
        DType::I32 => Int((bits as i32).into()),
        DType::I64 => Int(bits as i64),
        DType::U8 | DType::Bool => Int((bits as u8).into()),
    }
}

fn store(buffer: &mut [u128], dtype: DType, at: usize, value: Value) {
    let single = |x: f64| u128::from((x as f32).to_bits());
    let double = |x: f64| u128::from(x.to_bits());
    let bits = match (dtype, value) {
        (DType::F16, Real(x)) => f16::from_f32(x as f32).to_bits().into(),
        (DType::Bf16, Real(x)) => bf16::from_f32(x as f32).to_bits().into(),
        (DType::F32, Real(x)) => single(x),
        (_, Real(x)) => double(x),
        (DType::C64, Complex(z)) => single(z.re) | single(z.im) << 32,
        (_, Complex(z)) => double(z.re) | double(z.im) << 64,
        (_, Int(n)) => n as u128,
    };
    let (byte, mask) = (at * dtype.size(), u128::MAX >> (128 - dtype.size() * 8));
    let shift = byte % 16 * 8;
    buffer[byte / 16] = buffer[byte / 16] & !(mask << shift) | (bits & mask) << shift;
}
