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
    /// The thread's dispatch keys and all about the arguments but addresses and contents. It ends
    /// with `sizes`.
    pub key: Key,
    /// The shape and then the strides of each tensor, and the words of each number.
    pub sizes: Key,
    /// Where those words are in `sizes`.
    words: SmallVec<[usize; 4]>,
    pub tensors: SmallVec<[Bound<'py, PyAny>; 8]>,
    pub addresses: SmallVec<[*mut u8; 8]>,
    /// The bytes that each tensor spans, and that one of its elements takes.
    spans: SmallVec<[(usize, usize); 8]>,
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
        self.key.extend_from_slice(&torch.state.thread_keys()?);
        for (item, &may_be_number) in items.iter_borrowed().zip(numbers) {
            if torch.is_plain(&item) {
                self.add_tensor(torch, &item)?;
            } else if may_be_number && !torch.is_tensor(&item) {
                self.add_number(&item)?;
            } else {
                self.add(torch, &item, vetted, true)?;
            }
        }
        self.key.extend_from_slice(&self.sizes);
        match items.len() == numbers.len() {
            true => Ok(()),
            false => Err(PyTypeError::new_err("there are too many arguments, or too few")),
        }
    }

    /// The key without its sizes, but for those of 0 or 1. These change a program, so telling them
    /// apart leaves few recipes to try.
    pub fn structure(&self) -> Key {
        let (mut key, first) = (Key::from_slice(&self.key), self.key.len() - self.sizes.len());
        let sizes = &mut key[first..];
        sizes.iter_mut().for_each(|size| *size = 2.min(*size));
        self.words.iter().for_each(|&word| sizes[word] = 0);
        key
    }

    pub fn bytes(&self, slot: usize) -> Range<usize> {
        let start = self.addresses[slot].addr();
        start..start.saturating_add(self.spans[slot].0)
    }

    /// What the key cannot tell: that autograd wants nothing, and that each tensor lies inside its
    /// storage, which may have been shrunk or freed.
    pub fn are_plain(&self, torch: &Torch) -> bool {
        !torch.state.records(&self.tensors)
            && self.spans.iter().enumerate().all(|(slot, &(span, size))| {
                span == 0 || torch.holds(&self.tensors[slot], self.bytes(slot), size)
            })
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
            self.key.push(Tag::None as i64);
        } else if torch.is_tensor(item) {
            if !vetted {
                return Err(PyTypeError::new_err("cannot take a subclass of Tensor"));
            }
            self.add_tensor(torch, item)?;
        } else if let Ok(text) = item.cast::<PyString>() {
            let bytes = text.to_str()?.as_bytes();
            self.key.extend([Tag::Text as i64, bytes.len() as i64]);
            let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &b| word << 8 | i64::from(b));
            self.key.extend(bytes.chunks(8).map(word));
        } else if may_nest && (item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>())
        {
            self.key.extend([Tag::List as i64, item.len()? as i64]);
            item.try_iter()?.try_for_each(|inner| self.add(torch, &inner?, vetted, false))?;
        } else {
            let tag = if item.is_instance_of::<PyBool>() { Tag::Bool } else { Tag::Int };
            self.key.extend([tag as i64, item.extract()?]);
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
        self.key.push(tag as i64);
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
        let aligned = i64::from(address.addr().is_multiple_of(16));
        self.key.push(Tag::Tensor as i64 | aligned << 7 | (shape.len() as i64) << 8);
        self.key.push(view.kind());
        self.key.push(torch.state.keys(tensor));
        shape.iter().for_each(|&extent| self.sizes.push(extent));
        strides.iter().for_each(|&stride| self.sizes.push(stride));
        self.tensors.push(tensor.clone());
        self.addresses.push(address);
        self.spans.push((span, view.element_size()));
        Ok(())
    }
}
