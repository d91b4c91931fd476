//! The loader's threads. Each has its own random numbers and does its jobs in order, as a worker process would.

use crate::archive::Records;
use crate::{Batch, Item, Pipeline, Words};
use std::io::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

pub enum Job {
    Items(Vec<Item>),
    /// Up to so many records of the thread's own stream.
    Next(usize),
}

/// A job's images, which are missing if it had none, and the labels of those that came from a stream.
pub type Loaded<B> = (Option<B>, Vec<i64>);

struct Worker<B> {
    jobs: Sender<Job>,
    results: Receiver<Result<Loaded<B>>>,
    thread: JoinHandle<()>,
}

/// Dropping this tells the threads to end after their current image, and `close` also waits for them.
pub struct Workers<B> {
    workers: Vec<Worker<B>>,
    stopped: Arc<AtomicBool>,
}

fn next_items(stream: &mut Option<Records>, count: usize) -> Result<(Vec<Item>, Vec<i64>)> {
    let records = stream.iter_mut().flatten().take(count);
    records.map(|record| record.map(|it| (Item::Encoded { name: it.name, data: it.data }, it.label))).collect()
}

fn lost() -> Error {
    Error::other("a loader thread has ended")
}

impl<B: Batch> Workers<B> {
    /// Starts a thread for each source of random words, with its stream if it has one.
    pub fn start(pipeline: &Pipeline, sources: Vec<(Box<Words>, Option<Records>)>) -> Result<Workers<B>> {
        let mut workers = Workers { workers: Vec::new(), stopped: Arc::default() };
        for (mut words, mut stream) in sources {
            let ((jobs, inbox), (outbox, results)) = (channel(), channel());
            let (pipeline, stopped) = (pipeline.clone(), workers.stopped.clone());
            let thread = std::thread::Builder::new().name("rushlight-load".into()).spawn(move || {
                for job in inbox.iter().take_while(|_| !stopped.load(Relaxed)) {
                    let loaded = match job {
                        Job::Items(items) => Ok((items, Vec::new())),
                        Job::Next(count) => next_items(&mut stream, count),
                    }
                    .and_then(|(items, labels)| {
                        Ok((pipeline.batch(items, &mut words, || stopped.load(Relaxed))?, labels))
                    });
                    if outbox.send(loaded).is_err() {
                        break;
                    }
                }
            })?;
            workers.workers.push(Worker { jobs, results, thread });
        }
        Ok(workers)
    }

    pub fn submit(&self, worker: usize, job: Job) -> Result<()> {
        self.workers.get(worker).and_then(|worker| worker.jobs.send(job).ok()).ok_or_else(lost)
    }

    /// The result of the worker's oldest job, or nothing if that takes longer than `patience`.
    pub fn take(&self, worker: usize, patience: Duration) -> Result<Option<Loaded<B>>> {
        match self.workers.get(worker).ok_or_else(lost)?.results.recv_timeout(patience) {
            Ok(loaded) => loaded.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(lost()),
        }
    }

    pub fn close(&mut self) {
        self.stopped.store(true, Relaxed);
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        for thread in threads {
            // A panic has been reported already, by `take`.
            let _ = thread.join();
        }
    }
}

impl<B> Drop for Workers<B> {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
    }
}
