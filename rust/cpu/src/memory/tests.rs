use super::*;
use rushlight_base::{ErrorKind, GeneratorState};

const MIB: usize = 1 << 20;

/// A heap of its own, with blocks that hold their size at both ends, to show any overlap.
struct Arena {
    heap: Heap<true>,
    blocks: Vec<(NonNull<u8>, usize)>,
}

impl Arena {
    fn new() -> Arena {
        Arena { heap: Heap::new(), blocks: Vec::new() }
    }

    fn allocate(&mut self, bytes: usize) {
        let address = self.heap.allocate(bytes).unwrap();
        assert_eq!(address.as_ptr() as usize % ALIGNMENT, 0);
        // SAFETY: the bytes lie in the block.
        [0, bytes - 1].into_iter().for_each(|at| unsafe { address.add(at).write(bytes as u8) });
        self.blocks.push((address, bytes));
    }

    fn release(&mut self, position: usize) {
        let (address, bytes) = self.blocks.remove(position);
        // SAFETY: the block came from this heap.
        unsafe {
            assert_eq!([address.read(), address.add(bytes - 1).read()], [bytes as u8; 2]);
            self.heap.release(address, bytes);
        }
    }

    fn release_all(&mut self) {
        (0..self.blocks.len()).rev().for_each(|position| self.release(position));
    }

    /// Sizes of every scale up to `2^bits`, freed in any order.
    fn churn(&mut self, seed: u64, bits: u32) {
        let mut random = GeneratorState::new(seed);
        for _ in 0..2000 {
            if self.blocks.len() == 200 {
                self.release(random.next_u32() as usize % 200);
            }
            let scale = 1 << (random.next_u32() % bits + 1);
            self.allocate(1 + random.next_u32() as usize % scale);
        }
    }

    /// Uses 128 MiB in blocks of this size, and answers whether all came from the cache.
    fn step(&mut self, bytes: usize) -> bool {
        let was_cached = self.heap.stats().cached_bytes >= 128 * MIB;
        self.heap.until_review = usize::MAX;
        (0..128 * MIB / bytes).for_each(|_| self.allocate(bytes));
        self.release_all();
        was_cached
    }

    /// Reviews the cache once a second, and answers what is left of it.
    fn wait(&mut self, now: &mut Instant, seconds: usize) -> usize {
        for _ in 0..seconds {
            *now += Duration::from_secs(1);
            self.heap.review(*now);
        }
        self.heap.stats().cached_bytes
    }

    fn held_over_peak(&self) -> f64 {
        let stats = self.heap.stats();
        (stats.live_bytes + stats.cached_bytes) as f64 / stats.peak_bytes as f64
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.release_all();
        self.heap.empty_cache();
    }
}

#[test]
fn the_figures_are_exact() {
    let mut arena = Arena::new();
    arena.churn(1, 20);
    let live = arena.blocks.iter().map(|block| block.1).sum();
    assert_eq!(arena.heap.stats().live_bytes, live);
    arena.heap.reset_peak();
    arena.release_all();
    assert!(arena.heap.stats().cached_bytes >= live);
    arena.heap.empty_cache();
    assert_eq!(arena.heap.stats(), MemoryStats { live_bytes: 0, peak_bytes: live, cached_bytes: 0 });
}

#[test]
fn a_repeated_step_settles() {
    let mut arena = Arena::new();
    let held = [(); 4].map(|()| {
        arena.churn(2, 23);
        let large: Vec<_> = arena.blocks.iter().copied().filter(|block| block.1 > small::LIMIT).collect();
        arena.release_all();
        (large, arena.heap.stats().cached_bytes)
    });
    assert!(held[2] == held[3]);
}

#[test]
fn steps_of_varying_shapes_hold_little_more_than_their_peak() {
    let (mut arena, mut random) = (Arena::new(), GeneratorState::new(3));
    for _ in 0..100 {
        // Each layer keeps an activation and drops a temporary. Backward passes a gradient down, freeing as it goes.
        let batch = 20_000 + random.next_u32() as usize % 100_000;
        let layers = (0..40).map(|layer| batch * [4, 12, 4, 16, 7][layer % 5]);
        for bytes in layers.clone() {
            arena.allocate(bytes / 2);
            arena.allocate(bytes);
            arena.release(arena.blocks.len() - 2);
        }
        for bytes in layers.rev() {
            arena.allocate(bytes);
            (0..2).for_each(|_| arena.release(arena.blocks.len().saturating_sub(2)));
            arena.allocate(bytes);
        }
        arena.release_all();
    }
    assert!(arena.held_over_peak() < 1.15, "{}", arena.held_over_peak());
}

#[test]
fn holes_that_are_too_small_go_back_to_the_system() {
    let mut arena = Arena::new();
    (0..200).for_each(|_| arena.allocate(MIB));
    (0..100).for_each(|position| arena.release(position));
    arena.allocate(90 * MIB);
    assert!(arena.held_over_peak() < 1.1);

    // As when a tensor grows by concatenation.
    let mut arena = Arena::new();
    arena.allocate(1);
    for size in 40..70 {
        arena.allocate(size * MIB);
        arena.release(0);
        assert!(arena.held_over_peak() < 1.1);
    }
}

#[test]
fn a_single_peak_goes_back_from_around_the_blocks_in_use() {
    let mut arena = Arena::new();
    (0..9).for_each(|index| arena.allocate(if index % 2 == 0 { 40 * MIB } else { 50_000 }));
    (0..5).for_each(|position| arena.release(position));
    assert_eq!(arena.wait(&mut Instant::now(), 4), 0);
}

#[test]
fn a_loop_keeps_its_memory_through_pauses_that_it_has_made_before() {
    for bytes in [small::LIMIT, 16 * MIB] {
        let (mut arena, mut now) = (Arena::new(), Instant::now());
        let pauses = [1, 1, 1, 1, 8, 1, 100, 1, 100, 1, 150];
        let cached = pauses.map(|pause| (arena.step(bytes), arena.wait(&mut now, pause)).0);
        assert_eq!(cached, [false, true, true, true, true, true, true, false, true, true, true]);
        assert_eq!(arena.wait(&mut now, 60), 0);
    }
}

#[test]
fn a_request_that_cannot_be_met_is_an_error_with_its_size() {
    let mut arena = Arena::new();
    arena.allocate(MIB);
    for (limit, bytes) in [(None, usize::MAX - MIB), (None, usize::MAX / 4), (Some(2 * MIB), MIB + 1)] {
        arena.heap.set_limit(limit);
        let error = arena.heap.allocate(bytes).unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains(&bytes.to_string()));
    }
    arena.allocate(MIB);
    assert_eq!(arena.heap.stats().peak_bytes, 2 * MIB);
}

#[test]
#[cfg(unix)]
fn a_child_can_allocate_although_another_thread_held_the_lock() {
    let holding = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            with_heap(|_| {
                holding.store(true, Ordering::SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(50));
            })
        });
        while !holding.load(Ordering::SeqCst) {
            std::thread::yield_now();
        }
        let mut status = -1;
        // SAFETY: the child only allocates and exits, and the alarm ends it if it hangs.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(20);
                    libc::_exit(Workspace::<u8>::filled(MIB, 1).is_err().into())
                }
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    });
}
