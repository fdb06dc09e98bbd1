//! From the arguments of a call to work that is ready for their sizes, through two caches.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxBuildHasher;

use crate::arguments::Arguments;
use crate::recipe::{Ready, Recipe};
use crate::tensor::Torch;

/// Exact layouts, and structures, to keep. A model has hundreds of the first for one op.
const CACHE_ENTRIES: usize = 1024;
/// Recipes to keep for one structure. A call on new sizes may try them all.
const RECIPES: usize = 64;
/// With a bit for each of `CACHE_ENTRIES` layouts, one new layout in 30 is taken for a known one.
const SIGHTING_BITS: usize = 16 * CACHE_ENTRIES;

/// Drops what was used longest ago. No Python code may run under its lock, as it could switch to
/// a thread that waits for it. So values are cloned out, and dropped outside.
struct Cache<V>(Mutex<LruCache<Box<[i64]>, V, FxBuildHasher>>);

impl<V: Clone> Cache<V> {
    fn new() -> Self {
        Self(Mutex::new(LruCache::unbounded_with_hasher(FxBuildHasher)))
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Box<[i64]>, V, FxBuildHasher>> {
        self.0.lock().expect("nothing panics under this lock")
    }

    fn get(&self, key: &[i64]) -> Option<V> {
        self.lock().get(key).cloned()
    }

    fn put(&self, key: &[i64], value: V) {
        let mut cache = self.lock();
        let replaced = cache.put(key.into(), value);
        let oldest = (cache.len() > CACHE_ENTRIES).then(|| cache.pop_lru());
        drop((cache, replaced, oldest));
    }
}

/// The layouts that were planned lately. A plan is kept only when its layout comes again.
///
/// Many never do, and `malloc` cuts a kept plan out of the result that was freed last. The next
/// result then lies in cold memory, which made calls on new lengths up to three times as slow.
struct Sightings {
    bits: [u64; SIGHTING_BITS / 64],
    count: usize,
}

impl Sightings {
    const NONE: Self = Self { bits: [0; SIGHTING_BITS / 64], count: 0 };

    fn has_seen(&mut self, key: &[i64]) -> bool {
        if self.count == CACHE_ENTRIES {
            *self = Self::NONE;
        }
        let at = FxBuildHasher.hash_one(key) as usize % SIGHTING_BITS;
        let (word, bit) = (&mut self.bits[at / 64], 1 << (at % 64));
        let seen = std::mem::replace(word, *word | bit) & bit != 0;
        self.count += usize::from(!seen);
        seen
    }
}

#[pyclass(frozen, module = "runners._native")]
pub struct Dispatcher {
    screen: Py<PyAny>,
    prepare: Py<PyAny>,
    /// For each argument, whether it may be a number that is data.
    numbers: Vec<bool>,
    by_layout: Cache<Arc<Ready>>,
    sightings: Mutex<Sightings>,
    /// The newest recipe is first.
    by_structure: Cache<Arc<[Arc<Recipe>]>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(
        py: Python,
        screen: Py<PyAny>,
        prepare: Py<PyAny>,
        numbers: Vec<bool>,
    ) -> PyResult<Self> {
        // Now, because a call may come under a mode that would fake the tensor which this makes.
        Torch::get(py)?;
        let (by_layout, by_structure) = (Cache::new(), Cache::new());
        Ok(Self {
            screen,
            prepare,
            numbers,
            by_layout,
            sightings: Mutex::new(Sightings::NONE),
            by_structure,
        })
    }

    /// Takes its arguments as one tuple, which is the quickest call that the stable ABI has.
    fn run<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let (torch, mut call) = (Torch::get(py)?, Arguments::default());
        if !torch.is_watching(py)?
            && call.read(torch, arguments, &self.numbers, false).is_ok()
            && let Some(result) = self.run_known(py, torch, &mut call)?
        {
            return Ok(result);
        }
        self.run_anew(torch, arguments)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.screen)?;
        visit.call(&self.prepare)
    }
}

impl Dispatcher {
    /// Python looks at a call that is unlike any before it, or that PyTorch may want to see.
    #[cold]
    fn run_anew<'py>(
        &self,
        torch: &Torch,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut call) = (arguments.py(), Arguments::default());
        let answer = self.screen.bind(py).call1(arguments)?;
        if !answer.is_none() {
            return Ok(answer);
        }
        let read = call.read(torch, arguments, &self.numbers, true);
        if read.is_ok()
            && let Some(result) = self.run_known(py, torch, &mut call)?
        {
            return Ok(result);
        }
        // `prepare` knows the operands' names, so its refusal is the clearer one.
        let recipe = Arc::new(self.prepare.bind(py).call1(arguments)?.extract::<Recipe>()?);
        read?;
        let key = call.structure();
        let others = self.by_structure.get(&key).unwrap_or_default();
        let recipes = [recipe].into_iter().chain(others.iter().cloned());
        self.by_structure.put(&key, recipes.take(RECIPES).collect());
        let result = self.run_known(py, torch, &mut call)?;
        result.ok_or_else(|| PyRuntimeError::new_err("a tensor changed during the call"))
    }

    /// Runs a call that some recipe fits.
    fn run_known<'py>(
        &self,
        py: Python<'py>,
        torch: &Torch,
        call: &mut Arguments<'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if !call.are_plain(torch) {
            return Ok(None);
        }
        if let Some(ready) = self.by_layout.get(&call.key) {
            return ready.run(py, torch, call).map(Some);
        }
        let recipes = self.by_structure.get(&call.structure());
        for recipe in recipes.iter().flat_map(|all| all.iter()) {
            if let Some(results) = recipe.replay.get().run(&call.sizes) {
                let ready = Ready::new(py, recipe.clone(), results)?;
                if !self.sightings.lock().expect("it never panics").has_seen(&call.key) {
                    return ready.run(py, torch, call).map(Some);
                }
                let ready = Arc::new(ready);
                self.by_layout.put(&call.key, ready.clone());
                return ready.run(py, torch, call).map(Some);
            }
        }
        Ok(None)
    }
}
