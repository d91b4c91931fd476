//! Places for blocks in one piece of memory, which those share that are never in use at once.

const ALIGNMENT: usize = 64;

/// Each block's offset, and the size of the whole. `moments` lists the blocks in use at each time, and `bytes` gives the
/// size of those that need a place.
pub fn assign(blocks: usize, moments: Vec<Vec<usize>>, bytes: impl Fn(usize) -> Option<usize>) -> (Vec<usize>, usize) {
    let mut last_use = vec![0; blocks];
    for (time, in_use) in moments.iter().enumerate() {
        in_use.iter().for_each(|&block| last_use[block] = time);
    }
    let (mut offsets, mut is_placed, mut size) = (vec![0; blocks], vec![false; blocks], 0);
    // The start, the end and the last use of each block in use, in the order of their starts.
    let mut live = Vec::<(usize, usize, usize)>::new();
    for (time, in_use) in moments.iter().enumerate() {
        live.retain(|&(_, _, last)| last >= time);
        for &block in in_use {
            let Some(length) = bytes(block).filter(|_| !is_placed[block]) else { continue };
            let length = length.next_multiple_of(ALIGNMENT);
            // The first gap that is large enough, so that a run keeps to the memory that is in cache.
            let gap_start = |place: usize| if place == 0 { 0 } else { live[place - 1].1 };
            let place = (0..live.len()).find(|&place| live[place].0 - gap_start(place) >= length).unwrap_or(live.len());
            let start = gap_start(place);
            live.insert(place, (start, start + length, last_use[block]));
            (offsets[block], is_placed[block], size) = (start, true, size.max(start + length));
        }
    }
    (offsets, size)
}
