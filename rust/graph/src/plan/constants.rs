//! Leaves out the launches whose results depend on the sizes alone. The recorded run has computed those.

use super::tape::Launch;

/// Each round finds what the one before has made vary. Models need two or three.
const MOST_ROUNDS: usize = 16;

/// The launches that each run must repeat. `varies` marks the blocks that differ between runs, and gains those that
/// must be written again for their sake.
pub fn fold(mut launches: Vec<Launch>, varies: &mut [bool]) -> Option<Vec<Launch>> {
    let is_repeated = |launch: &Launch, varies: &[bool]| launch.accesses().any(|access| varies[access.block]);
    for _ in 0..MOST_ROUNDS {
        let (mut has_changed, mut was_read) = (false, vec![false; varies.len()]);
        for launch in &launches {
            // A block that changes after a repeated launch has read it has no one value to keep.
            if is_repeated(launch, varies) || launch.writes().any(|access| was_read[access.block]) {
                launch.writes().for_each(|access| has_changed |= !std::mem::replace(&mut varies[access.block], true));
                launch.reads().for_each(|access| was_read[access.block] = true);
            }
        }
        if !has_changed {
            launches.retain(|launch| is_repeated(launch, varies));
            return Some(launches);
        }
    }
    None
}
