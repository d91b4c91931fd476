//! Work that moves from stream to stream and keeps its order, as a backward pass does.

use crate::{Stream, gpu};
use rushlight_base::Result;

/// Each stream that takes over waits for the one before it, so the work may reuse memory as if it had one stream. When
/// the relay is dropped, all of them wait for the last, and the caller's streams are current again.
#[derive(Default)]
pub struct Relay {
    /// In the order of their first turns, so the first of each device is the caller's.
    visited: Vec<Stream>,
}

impl Relay {
    /// Makes a stream current, by a handle that [`current_stream_handle`](crate::current_stream_handle) gave.
    pub fn pass_to(&mut self, device: u16, handle: usize) -> Result<()> {
        let gpu = gpu(device)?;
        let current = gpu.current_stream();
        if current.handle() != handle {
            let next = gpu.known_stream(handle)?;
            for stream in [current, next] {
                if !self.visited.contains(&stream) {
                    self.visited.push(stream);
                }
            }
            next.wait_for(&current.mark()?)?;
            next.make_current();
        }
        Ok(())
    }

    /// Whether any stream but the caller's has had a turn.
    pub fn has_moved(&self) -> bool {
        !self.visited.is_empty()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // These fail only on a context that is lost, which the next operation reports.
        for &stream in &self.visited {
            if let Ok(last) = gpu(stream.device()).map(|gpu| gpu.current_stream())
                && last != stream
            {
                let _ = last.mark().and_then(|end| stream.wait_for(&end));
            }
        }
        self.visited.iter().rev().for_each(|stream| stream.make_current());
    }
}
