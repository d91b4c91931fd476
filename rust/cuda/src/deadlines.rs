//! Ending the process when a GPU waits for a rank that will never come.
//!
//! The host then stalls in whichever driver call next needs that GPU, even a launch once the queue is full, and it
//! may hold Python's lock there. So the clock is kept by a thread that needs nothing of Python's.

use crate::Event;
use parking_lot::Mutex;
use rushlight_base::Result;
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);

struct Deadline {
    end: Event,
    start: Instant,
    seconds: f64,
    last_words: String,
}

/// Work that must be done in time, in the order that it runs. Its thread ends soon after it is dropped.
pub(crate) struct Deadlines(Arc<Mutex<VecDeque<Deadline>>>);

impl Deadlines {
    pub fn start() -> Result<Deadlines> {
        let pending = Arc::new(Mutex::new(VecDeque::new()));
        let watched = Arc::downgrade(&pending);
        let watch = move || {
            while watched.upgrade().map(|pending| enforce(&mut pending.lock())).is_some() {
                std::thread::sleep(INTERVAL);
            }
        };
        let spawned = std::thread::Builder::new().name("rushlight-watch".into()).spawn(watch);
        spawned.map_err(|error| error!(Runtime, "cannot start a thread to watch the GPU: {error}"))?;
        Ok(Deadlines(pending))
    }

    pub fn add(&self, end: Event, seconds: f64, last_words: String) {
        self.0.lock().push_back(Deadline { end, start: Instant::now(), seconds, last_words });
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

fn enforce(pending: &mut VecDeque<Deadline>) {
    // A context that has failed stalls nobody: every call on it returns the error.
    while pending.front().is_some_and(|oldest| oldest.end.is_done().unwrap_or(true)) {
        pending.pop_front();
    }
    if let Some(late) = pending.front().filter(|oldest| oldest.start.elapsed().as_secs_f64() > oldest.seconds) {
        let _ = writeln!(std::io::stderr(), "{}", late.last_words);
        // SAFETY: it has no requirement. The handlers that `exit` runs would wait for the GPU.
        #[cfg(unix)]
        unsafe {
            libc::_exit(1)
        }
        #[cfg(not(unix))]
        std::process::abort()
    }
}
