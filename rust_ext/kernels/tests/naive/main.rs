//! Random passes against a naive loop, on every instruction set and at several thread counts.
//!
//! Machines with tiny caches make small passes take the paths of large ones. Every operand
//! runs once with its first element at a guard page, and once with its last.

mod guarded;
mod reference;
mod scenario;

use guarded::{Edge, Guarded};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};
use scenario::{Kind, Scenario};
use stridebench_kernels::threads::{self, Spawn};
use stridebench_kernels::{
    Access, Combine, DType, Flip, Level, Machine, Pass, Plan, Slots, stream,
};

fn machines() -> impl Iterator<Item = Machine> {
    let caches = [(1 << 10, 1 << 9), (16 << 10, 1 << 12), (1 << 20, 32 << 20)];
    Level::available()
        .into_iter()
        .flat_map(move |level| caches.map(|(l2, llc)| Machine { level, l2, llc }))
}

fn agrees(scenario: &Scenario) -> Result<(), TestCaseError> {
    threads::set_executor(&Spawn(3));
    let mut expected = scenario.memory.clone();
    let outcome = reference::run(&scenario.pass, &mut expected);
    let (pass, mut guarded) = (&scenario.pass, Guarded::for_slots(&scenario.pass));
    // A small pass with no index is planned only after its first two runs.
    let rounds = if pass.accesses().all(|access| access.lookups.is_empty()) { 2 } else { 1 };
    for machine in machines() {
        let plan = Plan::new(pass, &machine);
        for edge in [Edge::Start, Edge::End].repeat(rounds) {
            let mut memory = scenario.memory.clone();
            guarded.iter_mut().zip(&memory).for_each(|(slot, buffer)| slot.write(edge, buffer));
            let slots: Vec<_> = guarded.iter().map(|slot| slot.address(edge)).collect();
            // SAFETY: each slot has all that the pass can reach.
            let found = unsafe { plan.run(Slots(&slots)) };
            guarded.iter_mut().zip(&mut memory).for_each(|(slot, buffer)| slot.read(edge, buffer));
            prop_assert_eq!(found, outcome, "{:?}", machine);
            if outcome.is_ok() {
                prop_assert!(reference::same(pass, &memory, &expected), "{machine:?}");
            } else if !pass.target.lookups.is_empty() {
                prop_assert!(memory == scenario.memory, "written despite an error on {machine:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn one_element_read_past_either_end_faults() {
    let (dtype, flip) = (DType::F32, Flip::default());
    let row =
        |slot, offset| Access { slot, dtype, offset, strides: vec![1], lookups: vec![], flip };
    let copy = |offset| Pass {
        shape: vec![21],
        target: row(0, 0),
        factors: vec![row(1, offset)],
        combine: Combine::Set,
    };
    let guarded = Guarded::for_slots(&copy(0));
    for machine in machines() {
        for (edge, offset) in [(Edge::Start, -1), (Edge::Start, 0), (Edge::End, 0), (Edge::End, 1)]
        {
            let plan = Plan::new(&copy(offset), &machine);
            let slots = [0, 1].map(|slot| guarded[slot].address(edge));
            // SAFETY: the one element that is not valid is in a guard.
            let faults = guarded::faults(|| _ = unsafe { plan.run(Slots(&slots)) });
            assert_eq!(faults, offset != 0, "{edge:?} {machine:?}");
        }
    }
}

fn scenarios(kind: Kind) -> impl Strategy<Value = Scenario> {
    Just(()).prop_perturb(move |(), rng: TestRng| Scenario::new(kind, rng))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: ProptestConfig::default().cases * 2,
        ..ProptestConfig::default()
    })]

    #[test]
    fn products_and_copies(scenario in scenarios(Kind::Plain)) {
        agrees(&scenario)?;
    }

    #[test]
    fn reads_at_indices(scenario in scenarios(Kind::Read)) {
        agrees(&scenario)?;
    }

    #[test]
    fn writes_at_indices(scenario in scenarios(Kind::Write)) {
        agrees(&scenario)?;
    }

    #[test]
    fn fused_chains(scenario in scenarios(Kind::Fused)) {
        agrees(&scenario)?;
    }

    #[test]
    fn the_limit_fills_exactly_its_buffer(
        read in 0..600_000usize,
        (skip, written) in (0..70usize, 0..400_000usize),
        variant in 0..stream::VARIANTS,
    ) {
        threads::set_executor(&Spawn(3));
        for (level, edge) in Level::available().into_iter().flat_map(|l| [(l, Edge::Start), (l, Edge::End)]) {
            let (mut input, mut output) = (Guarded::new(0..read), Guarded::new(0..skip + written));
            let slots = [input.address(edge), output.address(edge).wrapping_add(skip)];
            // SAFETY: the buffers have these lengths.
            unsafe { stream::run(level, Slots(&slots), &[read, written], variant) };
            let expected = [vec![0; skip], vec![stream::FILL; written]].concat();
            prop_assert!(output.bytes(edge) == expected && input.bytes(edge) == vec![0; read]);
        }
    }
}
