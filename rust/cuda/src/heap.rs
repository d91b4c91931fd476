//! The bookkeeping of the device allocator: blocks that split and merge within segments. It makes no driver call.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks are reused only within their pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pool {
    /// Work on one stream runs in order, so a block freed on it can be handed out again without waiting.
    pub stream: usize,
    /// Small blocks are kept apart, lest one that lives long pin a large segment.
    pub small: bool,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    bytes: usize,
    /// Where its segment starts.
    segment: usize,
    pool: Pool,
    free: bool,
}

#[derive(Default)]
pub(crate) struct Heap {
    blocks: BTreeMap<usize, Block>,
    /// Pool, size and address, so that the first match is the best fit.
    free: BTreeSet<(Pool, usize, usize)>,
    /// The size of each segment, by its address.
    segments: BTreeMap<usize, usize>,
    /// The bytes of all segments.
    pub reserved: usize,
}

impl Heap {
    pub fn add_segment(&mut self, pool: Pool, address: usize, bytes: usize) {
        self.segments.insert(address, bytes);
        self.reserved += bytes;
        self.insert_free(address, Block { bytes, segment: address, pool, free: true });
    }

    fn insert_free(&mut self, address: usize, block: Block) {
        self.blocks.insert(address, Block { free: true, ..block });
        self.free.insert((block.pool, block.bytes, address));
    }

    fn remove(&mut self, address: usize) -> Block {
        let block = self.blocks.remove(&address).expect("the address is a block's");
        self.free.remove(&(block.pool, block.bytes, address));
        block
    }

    pub fn take(&mut self, pool: Pool, bytes: usize) -> Option<usize> {
        let &(_, found, address) = self.free.range((pool, bytes, 0)..=(pool, usize::MAX, usize::MAX)).next()?;
        let block = self.remove(address);
        self.blocks.insert(address, Block { bytes, free: false, ..block });
        if found > bytes {
            self.insert_free(address + bytes, Block { bytes: found - bytes, ..block });
        }
        Some(address)
    }

    pub fn give_back(&mut self, mut address: usize) {
        let mut block = self.remove(address);
        let segment = block.segment;
        let joins = |other: &Block| other.free && other.segment == segment;
        if self.blocks.get(&(address + block.bytes)).is_some_and(joins) {
            block.bytes += self.remove(address + block.bytes).bytes;
        }
        if let Some((&before, _)) = self.blocks.range(..address).next_back().filter(|(_, other)| joins(other)) {
            block.bytes += self.remove(before).bytes;
            address = before;
        }
        self.insert_free(address, block);
    }

    /// The start and the pool of the block in use that holds `address`.
    pub fn holder(&self, address: usize) -> Option<(usize, Pool)> {
        let (&start, block) = self.blocks.range(..=address).next_back()?;
        (!block.free && address < start + block.bytes).then_some((start, block.pool))
    }

    /// The pool, size and address of each segment that is wholly free.
    pub fn idle_segments(&self) -> Vec<(Pool, usize, usize)> {
        self.free.iter().filter(|(_, bytes, address)| self.segments.get(address) == Some(bytes)).copied().collect()
    }

    pub fn remove_idle_segment(&mut self, address: usize) {
        self.segments.remove(&address);
        self.reserved -= self.remove(address).bytes;
    }
}

#[test]
fn blocks_never_overlap_and_merge_back_into_their_segments() {
    let (mut heap, mut random) = (Heap::default(), rushlight_base::GeneratorState::new(1));
    let pools = [Pool { stream: 0, small: false }, Pool { stream: 7, small: false }];
    // The segments touch, which must not make their blocks merge.
    for segment in 0..4 {
        heap.add_segment(pools[segment / 2], 1000 * segment, 1000);
    }
    let mut held: Vec<(usize, usize)> = Vec::new();
    for _ in 0..5000 {
        let (draw, bytes) = (random.next_u32() as usize, 1 + random.next_u32() as usize % 300);
        if draw % 5 < 2 && !held.is_empty() {
            heap.give_back(held.swap_remove(draw % held.len()).0);
        } else if let Some(start) = heap.take(pools[draw % 2], bytes) {
            assert_eq!((start / 2000, start / 1000), (draw % 2, (start + bytes - 1) / 1000));
            assert!(held.iter().all(|&(other, size)| start + bytes <= other || other + size <= start));
            assert_eq!(heap.holder(start + bytes - 1), Some((start, pools[draw % 2])));
            held.push((start, bytes));
        }
    }
    held.into_iter().for_each(|(start, _)| heap.give_back(start));
    assert_eq!((heap.idle_segments().len(), heap.blocks.len(), heap.holder(10)), (4, 4, None));
    heap.idle_segments().into_iter().for_each(|(_, _, address)| heap.remove_idle_segment(address));
    assert_eq!((heap.reserved, heap.take(pools[0], 1)), (0, None));
}
