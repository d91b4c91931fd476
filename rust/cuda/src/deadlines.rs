//! Ending the process when a GPU waits for a rank that will never come.
//!
//! The host then stalls in whichever driver call next needs that GPU, even a launch once the queue is full. It may hold
//! Python's lock there, and one of the driver's that stalls every other thread's calls too. So one thread asks the
//! driver what is done, and another keeps the clock, which needs nothing of Python's or the driver's.

use crate::{Event, Stream};
use parking_lot::Mutex;
use rushlight_base::Result;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);

struct Deadline {
    start: Instant,
    seconds: f64,
    last_words: String,
}

/// No driver call is made while this is locked.
#[derive(Default)]
struct Pending {
    by_number: BTreeMap<u64, Deadline>,
    count: u64,
}

/// Work that must be done in time, in the order that it runs. Its threads end soon after it is dropped.
pub(crate) struct Deadlines {
    pending: Arc<Mutex<Pending>>,
    ends: Sender<(u64, Event)>,
}

impl Deadlines {
    pub fn start() -> Result<Deadlines> {
        let (pending, (ends, awaited)) = (Arc::default(), channel());
        let [for_clock, for_polling] = [(); 2].map(|()| Arc::downgrade(&pending));
        spawn("rushlight-clock", move || keep_time(&for_clock))?;
        spawn("rushlight-watch", move || poll(&for_polling, &awaited))?;
        Ok(Deadlines { pending, ends })
    }

    /// For the work so far on `stream`. The clock starts before the driver is asked for anything.
    pub fn add(&self, stream: Stream, seconds: f64, last_words: String) -> Result<()> {
        let number = {
            let Pending { by_number, count } = &mut *self.pending.lock();
            *count += 1;
            by_number.insert(*count, Deadline { start: Instant::now(), seconds, last_words });
            *count
        };
        let end = stream.mark().inspect_err(|_| drop(self.pending.lock().by_number.remove(&number)))?;
        // The receiver lives as long as this sender.
        let _ = self.ends.send((number, end));
        Ok(())
    }

    pub fn clear(&self) {
        self.pending.lock().by_number.clear();
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|error| error!(Runtime, "cannot start a thread to watch the GPU: {error}"))
}

fn poll(pending: &Weak<Mutex<Pending>>, awaited: &Receiver<(u64, Event)>) {
    for (number, end) in awaited {
        let is_pending = || pending.upgrade().is_some_and(|pending| pending.lock().by_number.contains_key(&number));
        // A context that has failed stalls nobody: every call on it returns the error.
        while is_pending() && !end.is_done().unwrap_or(true) {
            std::thread::sleep(INTERVAL);
        }
        if let Some(pending) = pending.upgrade() {
            pending.lock().by_number.remove(&number);
        }
    }
}

fn keep_time(pending: &Weak<Mutex<Pending>>) {
    while pending.upgrade().map(|pending| enforce(&pending.lock())).is_some() {
        std::thread::sleep(INTERVAL);
    }
}

fn enforce(pending: &Pending) {
    // Not only the oldest, which may be done already if the other thread is stalled, and may have been given longer.
    if let Some(late) = pending.by_number.values().find(|own| own.start.elapsed().as_secs_f64() > own.seconds) {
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
