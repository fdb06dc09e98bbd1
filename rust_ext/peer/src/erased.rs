//! The crate's dtype-erased copies, maps and reductions. It has compiled their kernels already, so
//! calling them adds no generic instance to our build.

use std::ptr::NonNull;

use strided_kernel::{
    ErasedCopyPlan, ErasedFusedPlan, ErasedMapOp, ErasedRawStridedMut, ErasedRawStridedPtr,
    ErasedRawStridedRef, ErasedReducePlan, ErasedZipOp, FusedInst, FusedOp, FusedPlan, KernelDType,
    ReduceOp, Result, StridedError, erased_map_into, erased_zip_into,
};

use crate::adapter::with_executor;

/// A non-empty view, fastest axis first. Its slot holds the address of its lowest element.
pub struct ErasedView {
    dtype: KernelDType,
    dims: Vec<usize>,
    strides: Vec<isize>,
    offset: isize,
    bytes: usize,
}

impl ErasedView {
    /// From row-major order, or `None` for a dtype that the crate lacks.
    pub fn new(dtype: &str, mut dims: Vec<usize>, mut strides: Vec<isize>) -> Option<Self> {
        let (dtype, size) = match dtype {
            "f32" => (KernelDType::F32, 4),
            "f64" => (KernelDType::F64, 8),
            "i32" => (KernelDType::I32, 4),
            "i64" => (KernelDType::I64, 8),
            "c64" => (KernelDType::C32, 8),
            "c128" => (KernelDType::C64, 16),
            _ => return None,
        };
        dims.reverse();
        strides.reverse();
        let reaches = || dims.iter().zip(&strides).map(|(&n, &stride)| (n as isize - 1) * stride);
        let offset = -reaches().map(|reach| reach.min(0)).sum::<isize>();
        let bytes = (1 + reaches().map(isize::unsigned_abs).sum::<usize>()) * size;
        Some(Self { dtype, dims, strides, offset, bytes })
    }

    /// # Safety
    /// The view is valid at `lowest`, and nothing writes its span meanwhile.
    unsafe fn read(&self, lowest: NonNull<u8>) -> Result<ErasedRawStridedRef<'_>> {
        let Self { dtype, dims, strides, offset, bytes } = self;
        // SAFETY: the caller's promise.
        unsafe {
            ErasedRawStridedRef::from_raw_parts(*dtype, lowest, *bytes, dims, strides, *offset)
        }
    }
}

/// Its slots are the inputs, and then the result.
pub struct Erased {
    plan: Plan,
    views: Vec<ErasedView>,
}

#[expect(clippy::large_enum_variant, reason = "a box would be one more load in the timed call")]
enum Plan {
    Copy(ErasedCopyPlan),
    Map(ErasedMapOp),
    Zip(ErasedZipOp),
    Function(ErasedFusedPlan),
    Reduce(ErasedReducePlan),
}

impl Erased {
    /// `axes` are those that a reduction takes away, in row-major order. Other ops' inputs have
    /// the result's shape.
    pub fn new(op: &str, axes: &[usize], views: Vec<ErasedView>) -> Result<Self> {
        let (input, out) = (&views[0], &views[views.len() - 1]);
        let ErasedView { dtype, dims, strides, .. } = input;
        let function = |op| {
            let plan = FusedPlan::new(1, vec![1], vec![FusedInst::new(op, vec![0])]);
            ErasedFusedPlan::compile(*dtype, plan).map(Plan::Function)
        };
        let reduce = |op| {
            if axes.len() == dims.len() {
                return ErasedReducePlan::compile(*dtype, op, dims, strides).map(Plan::Reduce);
            }
            let axes: Vec<_> = axes.iter().rev().map(|axis| dims.len() - 1 - axis).collect();
            ErasedReducePlan::compile_axes(
                *dtype,
                op,
                dims,
                strides,
                &out.dims,
                &out.strides,
                &axes,
            )
            .map(Plan::Reduce)
        };
        let plan = match op {
            "copy" => Plan::Copy(ErasedCopyPlan::compile(*dtype, dims, &out.strides, strides)?),
            "neg" => Plan::Map(ErasedMapOp::Negate),
            "abs" => Plan::Map(ErasedMapOp::Abs),
            "conj" => Plan::Map(ErasedMapOp::Conj),
            "add" => Plan::Zip(ErasedZipOp::Add),
            "sub" => Plan::Zip(ErasedZipOp::Subtract),
            "mul" => Plan::Zip(ErasedZipOp::Multiply),
            "div" => Plan::Zip(ErasedZipOp::Divide),
            "maximum" => Plan::Zip(ErasedZipOp::Maximum),
            "minimum" => Plan::Zip(ErasedZipOp::Minimum),
            "exp" => function(FusedOp::Exp)?,
            "tanh" => function(FusedOp::Tanh)?,
            "sqrt" => function(FusedOp::Sqrt)?,
            "rsqrt" => function(FusedOp::Rsqrt)?,
            "sum" => reduce(ReduceOp::Sum)?,
            "prod" => reduce(ReduceOp::Product)?,
            "amax" => reduce(ReduceOp::Max)?,
            "amin" => reduce(ReduceOp::Min)?,
            _ => panic!("strided-kernel has no {op}"),
        };
        Ok(Self { plan, views })
    }

    /// # Safety
    /// Each view is valid in its slot.
    pub unsafe fn run(&self, slots: &[*mut u8], threads: usize) -> Result<()> {
        let last = self.views.len() - 1;
        let at = |slot: usize| NonNull::new(slots[slot]).expect("a view has elements");
        let end = |slot: usize| slots[slot].wrapping_add(self.views[slot].bytes);
        if let Some(input) = (0..last).find(|&k| slots[k] < end(last) && slots[last] < end(k)) {
            return Err(StridedError::OverlappingInputOutput { input });
        }
        let ErasedView { dtype, dims, strides, offset, bytes } = &self.views[last];
        // SAFETY: the caller's promise, and the result's span is apart from the others'.
        let (mut out, first, second) = unsafe {
            (
                ErasedRawStridedMut::from_raw_parts(
                    *dtype,
                    at(last),
                    *bytes,
                    dims,
                    strides,
                    *offset,
                )?,
                self.views[0].read(at(0))?,
                self.views[last - 1].read(at(last - 1))?,
            )
        };
        let (dtype, pointer) = (self.views[0].dtype, ErasedRawStridedPtr::from_ref);
        with_executor(threads, |exec| match &self.plan {
            Plan::Copy(plan) => plan.execute(&mut out, &first, exec),
            Plan::Map(op) => erased_map_into(dtype, *op, &mut out, &pointer(&first), exec),
            Plan::Zip(op) => {
                erased_zip_into(dtype, *op, &mut out, &pointer(&first), &pointer(&second), exec)
            }
            Plan::Function(plan) => plan.execute(&mut out, &[first], exec),
            Plan::Reduce(plan) => plan.execute(&mut out, &first, exec),
        })
    }
}
