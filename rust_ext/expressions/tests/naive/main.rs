//! Random passes against a naive loop, on every instruction set and at several thread counts.
//!
//! Machines with tiny caches make small passes take the paths of large ones. Every operand runs
//! once with its first element at a guard page, and once with its last.

mod accuracy;
#[allow(dead_code, reason = "the other crate's tests use the rest")]
#[path = "../../../kernels/tests/naive/guarded.rs"]
mod guarded;
mod reference;
mod scenario;

use guarded::{Edge, Guarded};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};
use scenario::{Kind, Scenario};
use stridebench_expressions::Program;
use stridebench_kernels::threads::{self, Spawn};
use stridebench_kernels::{Level, Machine, Slots};

fn machines() -> impl Iterator<Item = Machine> {
    let caches = [(1 << 10, 1 << 9), (8 << 10, 1 << 12), (1 << 20, 32 << 20)];
    Level::available()
        .into_iter()
        .flat_map(move |level| caches.map(|(l2, llc)| Machine { level, l2, llc }))
}

fn agrees(scenario: &Scenario) -> Result<(), TestCaseError> {
    threads::set_executor(&Spawn(3));
    let Scenario { pass, memory } = scenario;
    let (target, expected) = (&pass.plain.target, reference::run(pass, memory));
    // An index in a branch that a window discards need not be read.
    if expected.is_none() && !pass.windows.is_empty() {
        return Ok(());
    }
    let mut guarded: Vec<_> = memory.iter().map(|bytes| Guarded::new(0..bytes.len())).collect();
    for machine in machines() {
        let program = Program::new(std::slice::from_ref(pass), &machine);
        for edge in [Edge::Start, Edge::End] {
            for (slot, bytes) in guarded.iter_mut().zip(memory) {
                slot.bytes(edge).copy_from_slice(bytes);
            }
            let slots: Vec<_> = guarded.iter().map(|slot| slot.address(edge)).collect();
            // SAFETY: each slot has all that the pass can reach.
            let outcome = unsafe { program.run(Slots(&slots)) };
            prop_assert_eq!(outcome.is_ok(), expected.is_some(), "{:?}", machine);
            let found = guarded[target.slot].bytes(edge);
            if let Some(expected) = &expected {
                let differs = |&at: &usize| {
                    reference::load(found, target.dtype, at)
                        != reference::load(expected, target.dtype, at)
                };
                let wrong = (0..found.len() / target.dtype.size()).find(differs);
                prop_assert_eq!(wrong, None, "{:?}", machine);
            } else if !target.lookups.is_empty() {
                prop_assert!(
                    *found == memory[target.slot],
                    "written despite an error on {machine:?}"
                );
            }
        }
    }
    Ok(())
}

fn scenarios(kind: Kind) -> impl Strategy<Value = Scenario> {
    Just(()).prop_perturb(move |(), rng: TestRng| Scenario::new(kind, rng))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn elementwise_chains(scenario in scenarios(Kind::Store)) {
        agrees(&scenario)?;
    }

    #[test]
    fn updates(scenario in scenarios(Kind::Update)) {
        agrees(&scenario)?;
    }

    #[test]
    fn reductions(scenario in scenarios(Kind::Reduce)) {
        agrees(&scenario)?;
    }

    #[test]
    fn sums_of_a_tables_rows(scenario in scenarios(Kind::Table)) {
        agrees(&scenario)?;
    }

    #[test]
    fn bags(scenario in scenarios(Kind::Bag)) {
        agrees(&scenario)?;
    }
}
