//! A pass as its definition reads, a node at a time over all points. Every value is a complex `f64`.

use std::collections::HashMap;

use half::{bf16, f16};
use num_complex::Complex64 as Value;
use stridebench_expressions::{Op, Pass, Reduction, Window};
use stridebench_kernels::{Access, Combine, DType};

pub fn load(memory: &[u8], dtype: DType, at: usize) -> Value {
    let mut bytes = [0; 16];
    bytes[..dtype.size()].copy_from_slice(&memory[at * dtype.size()..][..dtype.size()]);
    let bits = u128::from_le_bytes(bytes);
    let single = |bits: u128| f64::from(f32::from_bits(bits as u32));
    let double = |bits: u128| f64::from_bits(bits as u64);
    Value::from(match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::Bf16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => single(bits),
        DType::F64 => double(bits),
        DType::C64 => return Value::new(single(bits), single(bits >> 32)),
        DType::C128 => return Value::new(double(bits), double(bits >> 64)),
        DType::I32 => f64::from(bits as i32),
        DType::I64 | DType::U8 | DType::Bool => bits as i64 as f64,
    })
}

pub fn store(memory: &mut [u8], dtype: DType, at: usize, z: Value) {
    let single = |x: f64| u128::from((x as f32).to_bits());
    let double = |x: f64| u128::from(x.to_bits());
    let bits = match dtype {
        DType::F16 => f16::from_f32(z.re as f32).to_bits().into(),
        DType::Bf16 => bf16::from_f32(z.re as f32).to_bits().into(),
        DType::F32 | DType::C64 => single(z.re) | single(z.im) << 32,
        DType::F64 | DType::C128 => double(z.re) | double(z.im) << 64,
        DType::I32 | DType::I64 | DType::U8 => z.re as i64 as u128,
        DType::Bool => (z != Value::ZERO).into(),
    };
    memory[at * dtype.size()..][..dtype.size()]
        .copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
}

fn cast(value: Value, dtype: DType) -> Value {
    let mut bytes = [0; 16];
    store(&mut bytes, dtype, 0, value);
    load(&bytes, dtype, 0)
}

fn binary(op: Op, x: Value, y: Value) -> Value {
    match op {
        Op::Add | Op::Reduce(Reduction::Sum) => x + y,
        Op::Sub => x - y,
        Op::Mul | Op::Reduce(Reduction::Prod) => x * y,
        Op::Maximum | Op::Reduce(Reduction::Max) => x.re.max(y.re).into(),
        Op::Minimum | Op::Reduce(Reduction::Min) => x.re.min(y.re).into(),
        Op::Div => (x.re / y.re).into(),
        Op::Lt => f64::from(x.re < y.re).into(),
        Op::Le => f64::from(x.re <= y.re).into(),
        Op::Eq => f64::from(x == y).into(),
        Op::Ne => f64::from(x != y).into(),
        other => unreachable!("no scenario has {other:?}"),
    }
}

fn walked(point: &[usize], offset: isize, strides: &[isize]) -> isize {
    offset + point.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum::<isize>()
}

/// The element of an access, unless an index is out of range.
fn element(access: &Access, point: &[usize], memory: &[Vec<u8>]) -> Option<usize> {
    let mut at = walked(point, access.offset, &access.strides);
    for lookup in &access.lookups {
        let place = walked(point, lookup.offset, &lookup.strides) as usize;
        let mut index = load(&memory[lookup.slot], lookup.dtype, place).re as isize;
        let high = lookup.digits.iter().map(|digit| digit.0 as isize).product();
        index += if lookup.wrap && index < 0 { high } else { 0 };
        (0..high).contains(&index).then_some(())?;
        for &(extent, stride) in lookup.digits.iter().rev() {
            at += index % extent as isize * stride;
            index /= extent as isize;
        }
    }
    Some(at as usize)
}

/// The target's memory after the pass, unless it meets a bad index.
pub fn run(pass: &Pass, memory: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (shape, target) = (&pass.plain.shape, &pass.plain.target);
    let mut points = vec![vec![]];
    for &extent in shape {
        points =
            points.iter().flat_map(|p| (0..extent).map(move |k| [&p[..], &[k]].concat())).collect();
    }
    let is_live = |point: &[usize]| {
        pass.segments.as_ref().is_none_or(|access| {
            let start = |row: usize| match row < shape[0] {
                true => {
                    let at = walked(&[row], access.offset, &access.strides);
                    load(&memory[access.slot], access.dtype, at as usize).re as usize
                }
                false => shape[1],
            };
            (start(point[0])..start(point[0] + 1)).contains(&point[1])
        })
    };
    let live: Vec<_> = points.iter().map(|point| is_live(point)).collect();
    let kept = || (0..shape.len()).filter(|k| !pass.reduced.contains(k));
    let rows: Vec<_> =
        points.iter().map(|p| kept().fold(0, |row, k| row * shape[k] + p[k])).collect();
    let reduce = |op, values: &[Value]| {
        let mut totals = vec![None; rows[rows.len() - 1] + 1];
        for k in (0..points.len()).filter(|&k| live[k]) {
            totals[rows[k]] = Some(totals[rows[k]].map_or(values[k], |x| binary(op, x, values[k])));
        }
        rows.iter().map(|&row| totals[row].unwrap_or_default()).collect()
    };

    let mut values: Vec<Vec<Value>> = Vec::new();
    for node in &pass.expression {
        let inside = |window: &Window, k: usize| window.range.contains(&points[k][window.axis]);
        let operand = |number: usize| &values[node.operands()[number]];
        let value = |k: usize| {
            Some(match node.op {
                Op::Load(number) => {
                    let factor = &pass.plain.factors[number];
                    if pass.limits.iter().any(|(f, w)| *f == number && !inside(w, k)) {
                        return Some(Value::ZERO);
                    }
                    let z = load(
                        &memory[factor.slot],
                        factor.dtype,
                        element(factor, &points[k], memory)?,
                    );
                    (if factor.flip.conj { z.conj() } else { z })
                        * if factor.flip.neg { -1.0 } else { 1.0 }
                }
                Op::Constant([number, _]) => (number as f64).into(),
                Op::Inside(window) => f64::from(inside(&pass.windows[window], k)).into(),
                Op::Cast => cast(operand(0)[k], node.dtype),
                Op::Neg => -operand(0)[k],
                Op::Where => operand(if operand(0)[k] == Value::ZERO { 2 } else { 1 })[k],
                op => binary(op, operand(0)[k], operand(1)[k]),
            })
        };
        values.push(match node.op {
            Op::Count => reduce(Op::Add, &vec![Value::ONE; points.len()]),
            Op::Reduce(_) => reduce(node.op, operand(0)),
            _ => (0..points.len()).map(value).collect::<Option<_>>()?,
        });
    }

    let (mut result, mut wide) = (memory[target.slot].clone(), HashMap::new());
    for (point, &value) in points.iter().zip(&values[values.len() - 1]) {
        let at = element(target, point, memory)?;
        let old = wide.entry(at).or_insert_with(|| load(&result, target.dtype, at));
        *old = match pass.plain.combine {
            Combine::Set => value,
            Combine::Add => *old + value,
            Combine::Mul => *old * value,
            Combine::Max => binary(Op::Maximum, *old, value),
            Combine::Min => binary(Op::Minimum, *old, value),
            Combine::Divide => unreachable!("it has no expression"),
        };
    }
    wide.into_iter().for_each(|(at, value)| store(&mut result, target.dtype, at, value));
    Some(result)
}
