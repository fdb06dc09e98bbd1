//! The part of a call that is not cached: from arguments to a prepared program, and its launch.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kernel::Kernel;
use crate::tensor::Torch;

/// Prepared layouts to keep. A model has hundreds; past this, all are dropped and made anew.
const CACHE_ENTRIES: usize = 1024;

/// Starts each argument's part of a key, so that different arguments never make the same one.
enum Tag {
    Tensor,
    Int,
    Text,
    None,
    List,
    Flags,
}

/// A `runners.kernels.dispatch.Prepared`.
struct Entry {
    prepared: Py<PyAny>,
    launch: Py<PyAny>,
    guard: Py<PyAny>,
    extras: Vec<Py<PyAny>>,
    result: usize,
}

#[pyclass(frozen, dict, module = "runners._native")]
pub struct Dispatcher {
    prepare: Py<PyAny>,
    /// Each one's name, and its default if it has one.
    parameters: Vec<(Py<PyString>, Option<Py<PyAny>>)>,
    by_position: usize,
    cache: Mutex<FxHashMap<Vec<i64>, Arc<Entry>>>,
}

#[derive(Default)]
struct Arguments<'py> {
    /// Everything about them but addresses, contents and the tensors' flags.
    key: SmallVec<[i64; 128]>,
    tensors: SmallVec<[Bound<'py, PyAny>; 8]>,
    addresses: SmallVec<[*mut u8; 8]>,
    spans: SmallVec<[usize; 8]>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(
        prepare: Py<PyAny>,
        names: Vec<String>,
        by_position: usize,
        defaults: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let parameters = names.iter().map(|name| {
            let default = defaults.get_item(name)?.map(Bound::unbind);
            Ok((PyString::intern(defaults.py(), name).unbind(), default))
        });
        let parameters = parameters.collect::<PyResult<_>>()?;
        Ok(Self { prepare, parameters, by_position, cache: Mutex::default() })
    }

    /// Binds the arguments here, because a Python wrapper would add a tenth to a small call.
    #[pyo3(signature = (*given, **named))]
    fn __call__<'py>(
        &self,
        given: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = given.py();
        let mut arguments: SmallVec<[_; 8]> = given.iter().collect();
        let mut unused = named.map_or(0, |named| named.len());
        for (name, default) in self.parameters.iter().skip(given.len()) {
            let found = named.map(|named| named.get_item(name)).transpose()?.flatten();
            unused -= usize::from(found.is_some());
            arguments.extend(found.or_else(|| Some(default.as_ref()?.bind(py).clone())));
        }
        if given.len() > self.by_position || unused > 0 || arguments.len() < self.parameters.len() {
            let mut names: Vec<_> = self.parameters.iter().map(|p| p.0.to_string()).collect();
            names.splice(self.by_position..self.by_position, ["*".into()]);
            let wanted = names.join(", ");
            let wanted = wanted.trim_end_matches(", *");
            return Err(PyTypeError::new_err(format!("the arguments must be ({wanted})")));
        }
        self.dispatch(py, &arguments)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.prepare)
    }
}

impl Dispatcher {
    fn dispatch<'py>(
        &self,
        py: Python<'py>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        let torch = Torch::get(py)?;
        let mut call = Arguments::default();
        if let Err(error) = arguments.iter().try_for_each(|item| call.add(torch, item, true)) {
            // `prepare` knows the operands' names, so its refusal is the clearer one.
            self.prepare.call1(py, PyTuple::new(py, arguments)?)?;
            return Err(error);
        }
        let entry = self.entry(py, torch, &mut call, arguments)?;

        if let Some(written) = call.tensors.get(entry.result) {
            let range = |slot: usize| {
                call.addresses[slot].addr()..call.addresses[slot].addr() + call.spans[slot]
            };
            let target = range(entry.result);
            for slot in (0..call.tensors.len()).filter(|&slot| slot != entry.result) {
                let other = range(slot);
                if other.start < target.end && target.start < other.end {
                    let distance = other.start.wrapping_sub(target.start) as isize;
                    entry.prepared.call_method1(py, "check_overlap", (slot, distance))?;
                }
            }
            torch.mark_written(written)?;
        }
        for extra in entry.extras.iter().map(|extra| extra.bind(py)) {
            let tensor = if torch.is_tensor(extra) { extra.clone() } else { extra.call0()? };
            call.addresses.push(torch.view(&tensor)?.address());
            call.tensors.push(tensor);
        }

        match entry.launch.bind(py).cast::<Kernel>() {
            // SAFETY: the kernel was compiled for these layouts, and overlaps are refused above.
            Ok(kernel) => unsafe { kernel.get().run(py, &call.addresses)? },
            Err(_) => drop(entry.launch.call1(py, (PyList::new(py, &call.tensors)?,))?),
        }
        Ok(call.tensors.swap_remove(entry.result))
    }

    fn entry<'py>(
        &self,
        py: Python<'py>,
        torch: &Torch,
        call: &mut Arguments<'py>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Arc<Entry>> {
        // No Python code may run under the lock: it could switch to a thread that waits for it.
        let cache = || self.cache.lock().expect("nothing panics under this lock");
        let find = |key: &[i64]| cache().get(key).cloned();
        // The bare key is that of tensors with no flag set, which its guard confirms in one call.
        if let Some(entry) = find(&call.key)
            && entry.guard.bind(py).call1(PyTuple::new(py, &call.tensors)?)?.is_truthy()?
        {
            return Ok(entry);
        }
        let flags = call.tensors.iter().map(|tensor| torch.flags(tensor));
        let flags = flags.collect::<PyResult<SmallVec<[i64; 8]>>>()?;
        if flags.iter().any(|&set| set != 0) {
            call.key.push(Tag::Flags as i64);
            call.key.extend(flags);
        }
        if let Some(entry) = find(&call.key) {
            return Ok(entry);
        }
        let prepared = self.prepare.bind(py).call1(PyTuple::new(py, arguments)?)?;
        let entry = Arc::new(Entry {
            guard: prepared.getattr("guard")?.unbind(),
            launch: prepared.getattr("launch")?.unbind(),
            extras: prepared.getattr("extras")?.extract()?,
            result: prepared.getattr("program")?.getattr("result")?.extract()?,
            prepared: prepared.unbind(),
        });
        let mut cache = cache();
        let dropped = (cache.len() >= CACHE_ENTRIES).then(|| std::mem::take(&mut *cache));
        let replaced = cache.insert(call.key.to_vec(), entry.clone());
        drop((cache, dropped, replaced));
        Ok(entry)
    }
}

impl<'py> Arguments<'py> {
    fn add(&mut self, torch: &Torch, item: &Bound<'py, PyAny>, may_nest: bool) -> PyResult<()> {
        if torch.is_tensor(item) {
            let view = torch.view(item)?;
            let ([shape, strides], address, span) = (view.layout(), view.address(), view.span());
            // Complex numbers are aligned like their parts.
            let alignment = view.element_size() >> usize::from(view.is_complex());
            if span > 0 && (address.is_null() || address.addr() & alignment.wrapping_sub(1) != 0) {
                return Err(PyTypeError::new_err(
                    "a tensor's memory is missing or misaligned; clone it",
                ));
            }
            let aligned = address.addr().is_multiple_of(16);
            self.key.extend_from_slice(&[
                Tag::Tensor as i64,
                shape.len() as i64,
                view.kind(),
                aligned.into(),
            ]);
            self.key.extend_from_slice(shape);
            self.key.extend_from_slice(strides);
            self.tensors.push(item.clone());
            self.addresses.push(address);
            self.spans.push(span);
        } else if item.is_none() {
            self.key.push(Tag::None as i64);
        } else if let Ok(text) = item.cast::<PyString>() {
            let bytes = text.to_str()?.as_bytes();
            self.key.extend_from_slice(&[Tag::Text as i64, bytes.len() as i64]);
            self.key.extend(
                bytes
                    .chunks(8)
                    .map(|chunk| chunk.iter().fold(0, |word, &b| word << 8 | i64::from(b))),
            );
        } else if item.is_instance_of::<PyInt>() {
            let is_bool = !item.is_exact_instance_of::<PyInt>();
            self.key.extend_from_slice(&[Tag::Int as i64, is_bool.into(), item.extract()?]);
        } else if may_nest && (item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>())
        {
            self.key.extend_from_slice(&[Tag::List as i64, item.len()? as i64]);
            item.try_iter()?.try_for_each(|inner| self.add(torch, &inner?, false))?;
        } else {
            return Err(PyTypeError::new_err(format!("cannot take a {}", item.get_type().name()?)));
        }
        Ok(())
    }
}
