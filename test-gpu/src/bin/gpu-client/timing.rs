//! Words for the benchmarks, which print a time.

use std::time::Instant;

use test_gpu::address_of;

use crate::{Answer, Client};

impl Client {
    /// The nanoseconds of one allocate-and-free pair beside `live` other allocations, in the
    /// fastest of five rounds.
    pub fn time_pairs(&mut self, live: u64) -> Answer {
        const PAIRS: u32 = 1_000_000;
        let mut pointer = 0u64;
        let place = address_of(&mut pointer);
        let (names, [a, b, c, d]) = match self.hsa {
            Some(card) => (
                ["hsa_amd_memory_pool_allocate", "hsa_amd_memory_pool_free"],
                [card.pool, 256, 0, place],
            ),
            None => (["cuMemAlloc_v2", "cuMemFree_v2"], [place, 256, 0, 0]),
        };
        (0..live).try_for_each(|_| self.call(names[0], &[a, b, c, d]))?;
        let [allocate, free] = names.map(|name| self.driver.function(name));
        let round = |_| {
            let start = Instant::now();
            // SAFETY: their arguments, of which `place` is that of `pointer`.
            (0..PAIRS).for_each(|_| unsafe {
                assert!(allocate(a, b, c, d, 0) | free(*(place as *const u64), 0, 0, 0, 0) == 0)
            });
            start.elapsed()
        };
        Ok(format!(
            "{:.2}",
            (0..5).map(round).min().unwrap().as_secs_f64() * 1e9 / f64::from(PAIRS)
        ))
    }

    /// The microseconds of one question for the free memory, in a loop of them.
    pub fn time_memory_info(&mut self, calls: u64) -> Answer {
        let start = Instant::now();
        (0..calls).try_for_each(|_| self.free_mib().map(drop))?;
        Ok(format!(
            "{:.3}",
            start.elapsed().as_secs_f64() * 1e6 / calls as f64
        ))
    }

    /// The milliseconds of a start like a framework's, which ends up holding about 18 GiB: a
    /// context, 2,000 loads of code, and 4,000 allocations of which a quarter are freed.
    pub fn time_startup(&mut self) -> Answer {
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(9));
        self.ensure_context()?;
        for round in 0..1000 {
            self.act("kernel", 1)?;
            self.act("library", 0)?;
            self.act("uselibrary", 0)?;
            for _ in 0..4 {
                let mib = if random.u8(..100) == 0 {
                    128
                } else {
                    [2, 2, 2, 2, 2, 2, 20][random.usize(..7)]
                };
                self.act("alloc", mib)?;
            }
            self.act("free", 0)?;
            if round % 10 == 0 {
                self.free_mib()?;
            }
        }
        Ok(format!("{:.1}", start.elapsed().as_secs_f64() * 1e3))
    }
}
