//! What the dispatcher reads from the arguments of a call.

use std::ops::Range;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::tensor::Torch;

/// Starts each argument's part of a key, so that different arguments never make the same one.
enum Tag {
    Tensor,
    Int,
    Bool,
    Float,
    Complex,
    Text,
    None,
    List,
}

pub type Key = SmallVec<[i64; 64]>;

#[derive(Default)]
pub struct Arguments<'py> {
    /// Everything about them but sizes, strides, addresses, contents and the tensors' flags.
    pub structure: Key,
    /// The shape and then the strides of each tensor, and the words of each number.
    pub sizes: Key,
    /// Where those words are in `sizes`.
    pub words: SmallVec<[usize; 4]>,
    pub tensors: SmallVec<[Bound<'py, PyAny>; 8]>,
    pub addresses: SmallVec<[*mut u8; 8]>,
    /// The bytes that each tensor spans, and that one of its elements takes.
    spans: SmallVec<[(usize, usize); 8]>,
    repeats: bool,
}

impl<'py> Arguments<'py> {
    /// A subclass may run any code when it is asked about itself, so it must be `vetted` first.
    pub fn read(
        &mut self,
        torch: &Torch,
        items: &Bound<'py, PyTuple>,
        numbers: &[bool],
        vetted: bool,
    ) -> PyResult<()> {
        items.iter_borrowed().enumerate().try_for_each(|(at, item)| {
            if numbers.get(at) == Some(&true) && !torch.is_plain(&item) && !torch.is_tensor(&item) {
                self.add_number(&item)
            } else {
                self.add(torch, &item, vetted, true)
            }
        })
    }

    pub fn bytes(&self, slot: usize) -> Range<usize> {
        let start = self.addresses[slot].addr();
        start..start.saturating_add(self.spans[slot].0)
    }

    /// Whether each tensor lies inside its storage, which may have been shrunk or freed.
    pub fn are_stored(&self, torch: &Torch) -> bool {
        self.spans.iter().enumerate().all(|(slot, &(span, size))| {
            span == 0 || torch.holds(&self.tensors[slot], self.bytes(slot), size)
        })
    }

    /// Each tensor once, however often it was passed.
    pub fn distinct(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        if !self.repeats {
            return PyTuple::new(py, &self.tensors);
        }
        let firsts = self.tensors.iter().enumerate().filter(|(at, item)| self.first(item) == *at);
        PyTuple::new(py, firsts.map(|(_, item)| item).collect::<SmallVec<[_; 8]>>())
    }

    fn first(&self, tensor: &Bound<PyAny>) -> usize {
        self.tensors.iter().position(|other| other.is(tensor)).unwrap_or(self.tensors.len())
    }

    fn add(
        &mut self,
        torch: &Torch,
        item: &Bound<'py, PyAny>,
        vetted: bool,
        may_nest: bool,
    ) -> PyResult<()> {
        if torch.is_plain(item) {
            self.add_tensor(torch, item)?;
        } else if item.is_none() {
            self.structure.push(Tag::None as i64);
        } else if torch.is_tensor(item) {
            if !vetted {
                return Err(PyTypeError::new_err("cannot take a subclass of Tensor"));
            }
            self.add_tensor(torch, item)?;
        } else if let Ok(text) = item.cast::<PyString>() {
            let bytes = text.to_str()?.as_bytes();
            self.structure.extend([Tag::Text as i64, bytes.len() as i64]);
            let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &b| word << 8 | i64::from(b));
            self.structure.extend(bytes.chunks(8).map(word));
        } else if may_nest && (item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>())
        {
            self.structure.extend([Tag::List as i64, item.len()? as i64]);
            item.try_iter()?.try_for_each(|inner| self.add(torch, &inner?, vetted, false))?;
        } else {
            let tag = if item.is_instance_of::<PyBool>() { Tag::Bool } else { Tag::Int };
            self.structure.extend([tag as i64, item.extract()?]);
        }
        Ok(())
    }

    fn add_number(&mut self, item: &Bound<PyAny>) -> PyResult<()> {
        let (first, bits) = (self.sizes.len(), |part: f64| part.to_bits() as i64);
        let tag = if let Ok(real) = item.cast::<PyFloat>() {
            self.sizes.push(bits(real.value()));
            Tag::Float
        } else if let Ok(whole) = item.cast::<PyInt>() {
            self.sizes.push(whole.extract()?);
            if item.is_instance_of::<PyBool>() { Tag::Bool } else { Tag::Int }
        } else {
            let complex = item.cast::<PyComplex>()?;
            self.sizes.extend([complex.real(), complex.imag()].map(bits));
            Tag::Complex
        };
        self.structure.push(tag as i64);
        self.words.extend(first..self.sizes.len());
        Ok(())
    }

    fn add_tensor(&mut self, torch: &Torch, tensor: &Bound<'py, PyAny>) -> PyResult<()> {
        let view = torch.view(tensor)?;
        let ([shape, strides], address, span) = (view.layout(), view.address(), view.span());
        // Complex numbers are aligned like their parts.
        let alignment = view.element_size() >> usize::from(view.is_complex());
        if span > 0 && (address.is_null() || address.addr() & alignment.wrapping_sub(1) != 0) {
            return Err(PyTypeError::new_err(
                "a tensor's memory is missing or misaligned; clone it",
            ));
        }
        let (first, aligned) = (self.first(tensor), address.addr().is_multiple_of(16));
        self.repeats |= first < self.tensors.len();
        let tag = Tag::Tensor as i64 | i64::from(aligned) << 7;
        self.structure.push(tag | (shape.len() as i64) << 8 | (first as i64) << 32);
        self.structure.push(view.kind());
        for &size in shape.iter().chain(strides) {
            self.sizes.push(size);
        }
        self.tensors.push(tensor.clone());
        self.addresses.push(address);
        self.spans.push((span, view.element_size()));
        Ok(())
    }
}
