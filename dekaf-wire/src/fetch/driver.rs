//! The one task that owns a fetcher's state, and does the I/O that the machine asks for.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;

use super::lines::Lines;
use super::machine::{Id, Machine};
use super::shelf::{Job, Shelf};
use super::{Sink, Source};
use crate::batch::Position;
use crate::connection::Connector;

/// Less than this is read on the spot, which is quicker than handing it to another task.
const WORTH_A_TASK: usize = 16 << 10;
/// While the shelves are half full, batches that have waited this long for room are dropped,
/// so that slow partitions cannot keep the others from being fetched.
const SHELF_LIFE: Duration = Duration::from_secs(1);
const NO_ALARM: Duration = Duration::from_secs(3600);

pub(super) enum Command {
    Start(Source, Option<Position>, Arc<dyn Sink>),
    Stop(Arc<str>, i32),
    Ping(oneshot::Sender<()>),
}

/// Rung by a sink that has room again.
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) struct Driver {
    machine: Machine,
    lines: Lines,
    ids: HashMap<(Arc<str>, i32), Id>,
    last_id: Id,
    shelves: BTreeMap<Id, Shelf>,
    shelf_bytes: usize,
    jobs: JoinSet<(Id, Job)>,
}

/// A task's result. Its panic becomes the driver's, for the owner's watchdog to find.
pub(crate) fn unwound<T>(joined: Result<T, JoinError>) -> Option<T> {
    joined.map_err(|error| error.try_into_panic().map(std::panic::resume_unwind)).ok()
}

impl Driver {
    pub(super) fn new(connector: Connector) -> Self {
        let (ids, last_id, shelves, jobs) = Default::default();
        let shelf_bytes = connector.config().shelf_bytes;
        let machine = Machine::new(connector.config().clone(), fastrand::u64(..));
        Self { machine, lines: Lines::new(connector), ids, last_id, shelves, shelf_bytes, jobs }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let bell = Arc::new(Bell(Notify::new()));
        let (waker, mut timer) = (Waker::from(bell.clone()), pin!(sleep(NO_ALARM)));
        loop {
            let now = Instant::now();
            let alarm = self.work(&waker, now).unwrap_or(now + NO_ALARM).into();
            // Ringing early is harmless, and cheaper than moving the timer at every turn.
            if alarm < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(alarm);
            }
            tokio::select! {
                command = inbox.recv() => {
                    let Some(command) = command else { return };
                    self.obey(command);
                    std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|more| self.obey(more));
                }
                Some((ticket, answer)) = self.lines.next_answer() => {
                    self.machine.answer(ticket, answer, Instant::now());
                }
                Some(joined) = self.jobs.join_next() => {
                    let Some((id, job)) = unwound(joined) else { return };
                    if let Some(shelf) = self.shelves.get_mut(&id) {
                        shelf.take_back(id, job, &mut self.machine, Instant::now());
                    }
                }
                () = bell.0.notified() => {}
                () = &mut timer => {}
            }
        }
    }

    fn obey(&mut self, command: Command) {
        let replaced = match command {
            Command::Start(source, from, sink) => {
                self.last_id += 1;
                self.machine.start(self.last_id, &source, from, Instant::now());
                self.shelves.insert(self.last_id, Shelf::new(sink));
                self.ids.insert((source.topic, source.partition), self.last_id)
            }
            Command::Stop(topic, partition) => self.ids.remove(&(topic, partition)),
            Command::Ping(answer) => return answer.send(()).unwrap_or_default(),
        };
        if let Some(id) = replaced {
            self.machine.stop(id);
            self.shelves.remove(&id);
        }
    }

    /// Does all that can be done now, and says when to look again.
    fn work(&mut self, waker: &Waker, now: Instant) -> Option<Instant> {
        self.shelve_news(now);
        let (mut large_jobs, mut shelved) = (Vec::new(), 0);
        for (&id, shelf) in &mut self.shelves {
            while let Some(mut job) = shelf.next_job(waker) {
                if job.size() >= WORTH_A_TASK {
                    large_jobs.push((id, job));
                } else {
                    job.run(waker);
                    shelf.take_back(id, job, &mut self.machine, now);
                }
            }
            shelved += shelf.size();
        }
        let eviction = self.make_room(&mut shelved, now);
        self.shelve_news(now);

        let has_space = shelved < self.shelf_bytes;
        let room = |id| self.shelves.get(&id).filter(|_| has_space)?.room(waker);
        let (asks, alarm) = self.machine.plan(now, room);
        asks.into_iter().for_each(|ask| self.lines.send(ask, now));
        // Last, so that tokio runs one on this thread, whose cache has the response.
        for (id, mut job) in large_jobs {
            let waker = waker.clone();
            self.jobs.spawn(async move {
                job.run(&waker);
                (id, job)
            });
        }
        alarm.into_iter().chain(eviction).min()
    }

    fn shelve_news(&mut self, now: Instant) {
        for (id, news) in self.machine.take_news() {
            if let Some(shelf) = self.shelves.get_mut(&id) {
                shelf.put(news, now);
            }
        }
    }

    /// Evicts what is due, and says when more will be.
    fn make_room(&mut self, shelved: &mut usize, now: Instant) -> Option<Instant> {
        let mut next = None::<Instant>;
        for (&id, shelf) in &mut self.shelves {
            if *shelved <= self.shelf_bytes / 2 {
                return None;
            }
            match shelf.waiting_since().map(|since| since + SHELF_LIFE) {
                Some(due) if due <= now => {
                    *shelved -= shelf.size();
                    shelf.evict(id, &mut self.machine, now);
                }
                due => next = next.into_iter().chain(due).min(),
            }
        }
        next
    }
}
