//! Random passes against a naive loop, on every instruction set and at several thread counts.
//!
//! Machines with tiny caches make small passes take the paths of large ones.

mod reference;
mod scenario;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};
use scenario::{Kind, Scenario};
use stridebench_kernels::{Level, Machine, Plan, Slots, pool, stream};

fn machines() -> impl Iterator<Item = Machine> {
    let caches = [(1 << 10, 1 << 9), (16 << 10, 1 << 12), (1 << 20, 32 << 20)];
    Level::available()
        .into_iter()
        .flat_map(move |level| caches.map(|(l2, llc)| Machine { level, l2, llc }))
}

fn agrees(scenario: &Scenario) -> Result<(), TestCaseError> {
    pool::set_threads(3);
    let mut expected = scenario.memory.clone();
    let outcome = reference::run(&scenario.pass, &mut expected);
    for machine in machines() {
        let mut memory = scenario.memory.clone();
        let slots: Vec<_> = memory.iter_mut().map(|buffer| buffer.as_mut_ptr().cast()).collect();
        // SAFETY: the scenario sized each buffer for its access.
        let found = unsafe { Plan::new(&scenario.pass, &machine).run(Slots(&slots)) };
        prop_assert_eq!(found, outcome, "{:?}", machine);
        if outcome.is_ok() {
            prop_assert!(reference::same(&scenario.pass, &memory, &expected), "{machine:?}");
        } else if !scenario.pass.target.lookups.is_empty() {
            prop_assert!(memory == scenario.memory, "written despite an error on {machine:?}");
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
        pool::set_threads(3);
        let (mut input, mut output) = (vec![1u8; read], vec![0u8; skip + written + 70]);
        let slots = [input.as_mut_ptr(), output[skip..].as_mut_ptr()];
        // SAFETY: the buffers have these lengths.
        unsafe { stream::run(Level::best(), Slots(&slots), &[read, written], variant) };
        let expected = [vec![0; skip], vec![stream::FILL; written], vec![0; 70]].concat();
        prop_assert!(output == expected && input == vec![1; read]);
    }
}
