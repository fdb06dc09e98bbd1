//! From the arguments of a call to work that is ready for their sizes, through two caches.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxBuildHasher;

use crate::arguments::{Arguments, Key};
use crate::recipe::{Ready, Recipe};
use crate::tensor::Torch;

/// Exact layouts, and structures, to keep. A model has hundreds of the first for one op.
const CACHE_ENTRIES: usize = 1024;
/// Recipes to keep for one structure. A call on new sizes may try them all.
const RECIPES: usize = 64;
/// Once as many layouts as the cache holds have been planned, only one in so many is kept. Most
/// never come again, and dropping an old plan costs about as much as making a small one.
const KEEP_ONE_IN: usize = 13;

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

#[pyclass(frozen, module = "runners._native")]
pub struct Dispatcher {
    screen: Py<PyAny>,
    prepare: Py<PyAny>,
    /// For each argument, whether it may be a number that is data.
    numbers: Vec<bool>,
    by_layout: Cache<Arc<Ready>>,
    planned: AtomicUsize,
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
        Ok(Self { screen, prepare, numbers, by_layout, planned: AtomicUsize::new(0), by_structure })
    }

    /// Takes its arguments as one tuple, which is the quickest call that the stable ABI has.
    fn run<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let (torch, mut call) = (Torch::get(py)?, Arguments::default());
        if !torch.is_watching(py)?
            && call.read(torch, arguments, &self.numbers, false).is_ok()
            && let Some(ready) = self.find(py, torch, &call)?
        {
            return ready.run(py, torch, &mut call);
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
            && let Some(ready) = self.find(py, torch, &call)?
        {
            return ready.run(py, torch, &mut call);
        }
        // `prepare` knows the operands' names, so its refusal is the clearer one.
        let recipe = Arc::new(self.prepare.bind(py).call1(arguments)?.extract::<Recipe>()?);
        read?;
        let key = structure_key(&call);
        let others = self.by_structure.get(&key).unwrap_or_default();
        let recipes = [recipe].into_iter().chain(others.iter().cloned());
        self.by_structure.put(&key, recipes.take(RECIPES).collect());
        let ready = self.find(py, torch, &call)?;
        let ready =
            ready.ok_or_else(|| PyRuntimeError::new_err("a tensor changed during the call"));
        ready?.run(py, torch, &mut call)
    }

    fn find<'py>(
        &self,
        py: Python<'py>,
        torch: &Torch,
        call: &Arguments<'py>,
    ) -> PyResult<Option<Arc<Ready>>> {
        let mut key = Key::from_slice(&call.structure);
        key.extend_from_slice(&call.sizes);
        if let Some(ready) = self.by_layout.get(&key)
            && ready.recipe.admits(py, torch, call)?
        {
            return Ok(Some(ready));
        }
        for recipe in self.by_structure.get(&structure_key(call)).iter().flat_map(|all| all.iter())
        {
            if let Some(results) = recipe.replay.get().run(&call.sizes)
                && recipe.admits(py, torch, call)?
            {
                let ready = Arc::new(Ready::new(py, recipe.clone(), results)?);
                let planned = self.planned.fetch_add(1, Relaxed);
                // By a hash of the count, or a loop's period could leave some layout out for good.
                let drawn = (FxBuildHasher.hash_one(planned) as usize).is_multiple_of(KEEP_ONE_IN);
                if planned < CACHE_ENTRIES || drawn {
                    self.by_layout.put(&key, ready.clone());
                }
                return Ok(Some(ready));
            }
        }
        Ok(None)
    }
}

/// Sizes and strides of 0 or 1 change a program, so telling them apart leaves few recipes to try.
fn structure_key(call: &Arguments) -> Key {
    let mut key = Key::from_slice(&call.structure);
    key.extend(call.sizes.iter().map(|&size| size.min(2)));
    for &word in &call.words {
        key[call.structure.len() + word] = 0;
    }
    key
}
