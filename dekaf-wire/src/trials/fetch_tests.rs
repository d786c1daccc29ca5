//! The fetch machine against the model cluster: under seeded faults, and rule by rule.

use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::*;

use super::cluster::broker_of;
use super::log::Log;
use super::world::World;
use super::writer::Draft;
use crate::fetch::machine::{Ask, Request, Response};
use crate::{Error, Position};

impl World {
    fn started(logs: usize, properties: &[(&str, &str)]) -> Self {
        let mut rng = Rng::with_seed(3);
        let mut world =
            Self::new((0..logs).map(|_| Log::random(9, &mut rng)).collect(), properties);
        (0..logs).for_each(|at| world.start(at));
        world
    }

    /// Runs for `seconds`, with each response changed by `meddle`, and gives what was asked.
    fn run_with(
        &mut self,
        seconds: u64,
        mut meddle: impl FnMut(&Ask, Response) -> Result<Response, Error>,
    ) -> Vec<Ask> {
        let (end, mut asked) = (self.now + Duration::from_secs(seconds), Vec::new());
        self.work();
        while self.now < end {
            let Some(at) =
                self.asks.iter().position(|ask| wait_of(ask) == 0).or(self.asks.first().map(|_| 0))
            else {
                self.now = self.alarm.unwrap_or(end).min(end);
                self.work();
                continue;
            };
            let ask = self.asks.remove(at);
            let response = self.cluster.answer(&ask);
            if let Response::Fetch(response, _) = &response {
                let is_idle =
                    response.responses.iter().flat_map(|topic| &topic.partitions).all(|data| {
                        data.error_code == 0
                            && data.preferred_read_replica.0 < 0
                            && data.records.as_ref().is_none_or(|bytes| bytes.is_empty())
                    });
                self.now += Duration::from_millis(if is_idle { wait_of(&ask) as u64 } else { 0 });
            }
            self.answer(&ask, meddle(&ask, response));
            asked.push(ask);
        }
        asked
    }

    fn run(&mut self, seconds: u64) -> Vec<Ask> {
        self.run_with(seconds, |_, response| Ok(response))
    }

    fn notes(&self) -> Vec<String> {
        self.told[0].lock().notes.clone()
    }

    fn log(&mut self) -> &mut Log {
        &mut self.cluster.partitions[0].log
    }

    fn assert_caught_up(&self) {
        for (told, partition) in self.told.iter().zip(&self.cluster.partitions) {
            let (told, log) = (told.lock(), &partition.log);
            let kept = told.records.iter().filter(|record| record.offset >= log.start);
            assert!(kept.eq(&log.visible(log.start)), "records differ; told {:?}", told.notes);
            assert_eq!(told.position.map(|position| position.offset), Some(log.end()));
        }
    }

    fn suffer(&mut self, stale: &mut Option<Response>, rng: &mut Rng) {
        let at = rng.usize(..self.told.len());
        let partition = &mut self.cluster.partitions[at];
        match rng.u8(..100) {
            0..12 => partition.log.append(rng),
            fault @ 12..17 => {
                (partition.leader, partition.log.epoch) = (rng.i32(0..3), partition.log.epoch + 1);
                (fault < 14).then(|| partition.log.truncate(rng));
            }
            17 => partition.log.start = rng.i64(partition.log.start..=partition.log.end()),
            18..20 => partition.follower = rng.bool().then(|| rng.i32(0..3)),
            20..24 => {
                partition.error = rng
                    .choice([KafkaStorageError, TopicAuthorizationFailed])
                    .filter(|_| rng.u8(..4) == 0)
            }
            24..32 => self.told[at].lock().room = rng.usize(..12),
            32 => self.start(at),
            33..35 => self
                .shelves
                .iter_mut()
                .for_each(|(&id, (_, shelf))| shelf.evict(id, &mut self.machine, self.now)),
            35 => *stale = Some(Response::Metadata(self.cluster.metadata())),
            36..50 => self.now += Duration::from_millis(rng.u64(..400)),
            _ => {
                let Some(ask) = rng.choice(0..self.asks.len()).map(|at| self.asks.remove(at))
                else {
                    return;
                };
                let answer = stale.take_if(|_| matches!(ask.request, Request::Metadata(_)));
                self.answer(&ask, damage(answer.unwrap_or_else(|| self.cluster.answer(&ask)), rng));
            }
        }
        self.work();
    }
}

fn wait_of(ask: &Ask) -> i32 {
    if let Request::Fetch(request) = &ask.request { request.max_wait_ms } else { 0 }
}

fn fetches(asked: &[Ask]) -> impl Iterator<Item = &Ask> {
    asked.iter().filter(|ask| matches!(ask.request, Request::Fetch(_)))
}

fn damage(mut response: Response, rng: &mut Rng) -> Result<Response, Error> {
    let fault = rng.u8(..30);
    if let Response::Fetch(fetched, _) = &mut response {
        let partitions = &mut fetched.responses[0].partitions;
        match fault {
            1 => partitions.push(partitions[0].clone()),
            2 => partitions.insert(0, partitions[0].clone().with_partition_index(99)),
            3 => drop(partitions.pop()),
            4 => fetched.error_code = UnknownServerError.code(),
            // Its last offset delta, by which the next fetch is sent before the checksum is known.
            5 if partitions[0].records.as_ref().is_some_and(|bytes| bytes.len() > 61) => {
                let mut bytes = partitions[0].records.take().unwrap_or_default().to_vec();
                bytes[26] += 9;
                partitions[0].records = Some(bytes.into());
            }
            _ => {}
        }
    }
    if fault == 0 { Err(Error::Connection("it broke".into())) } else { Ok(response) }
}

#[test]
fn no_schedule_of_faults_skips_repeats_or_invents_a_record() {
    for seed in 0..400 {
        let run = || {
            let mut rng = Rng::with_seed(seed);
            let logs: Vec<_> =
                (0..rng.usize(1..5)).map(|_| Log::random(rng.usize(..4), &mut rng)).collect();
            let limit = rng.choice(["200", "1500", "100000"]).unwrap();
            let (mut world, mut stale) = (World::new(logs, &[("fetch.max.bytes", limit)]), None);
            (0..world.told.len()).for_each(|at| world.start(at));
            for _ in 0..400 {
                world.suffer(&mut stale, &mut rng);
                let polls = |broker| {
                    world
                        .asks
                        .iter()
                        .filter(|ask| broker_of(ask) == broker && wait_of(ask) > 0)
                        .count()
                };
                assert!((0..3).all(|broker| polls(broker) <= 1) && world.asks.len() <= 10);
            }
            world.cluster.partitions.iter_mut().for_each(|partition| partition.error = None);
            world.told.iter().for_each(|told| told.lock().room = usize::MAX);
            world.run(60);
            world.assert_caught_up();
            assert!(world.told.iter().all(|told| !told.lock().is_stalled));
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

#[test]
fn an_error_rests_its_partition_and_is_told_at_once_unless_it_is_routine() {
    for (error, quiet_for) in
        [(TopicAuthorizationFailed, 0), (UnknownServerError, 0), (KafkaStorageError, 9)]
    {
        let mut world = World::started(2, &[]);
        world.run(1);
        world.cluster.partitions[0].error = Some(error);
        world.log().append(&mut Rng::with_seed(1));
        let mut asked = world.run(quiet_for);
        assert!(world.notes().is_empty());
        asked.extend(world.run(if quiet_for > 0 { 5 } else { 1 }));
        assert!(matches!(&world.notes()[..], [note] if note.starts_with("stalled")), "{error}");
        assert!(asked.len() < 80, "it spins: {} requests", asked.len());
        world.cluster.partitions[0].error = None;
        world.run(4);
        assert_eq!(world.notes()[1..], ["resumed"]);
        world.assert_caught_up();
    }
}

#[test]
fn an_offset_out_of_range_goes_to_the_earliest_and_never_to_the_end() {
    for (offset, note) in [(1, "gap 1..5"), (9_999, "rewound to 5")] {
        let mut world = World::started(1, &[]);
        world.log().start = 5;
        world.told[0].lock().position = Some(Position { offset, epoch: None });
        world.start(0);
        world.run(1);
        assert_eq!(world.notes(), [note]);
        world.assert_caught_up();
    }
}

#[test]
fn a_former_leader_that_comes_back_is_followed_from_where_our_later_epoch_began() {
    let log = |spans: &[(i64, i64, i32)], epoch| {
        let mut log = Log::default();
        log.epoch = epoch;
        spans.iter().for_each(|&(first, end, epoch)| {
            log.push(Draft { offsets: first..end, epoch, ..Draft::default() }, false, true)
        });
        log
    };
    let mut world = World::new(vec![log(&[(0, 10, 1), (10, 12, 2)], 2)], &[]);
    world.start(0);
    world.run(1);
    *world.log() = log(&[(0, 10, 1), (10, 15, 1)], 3);
    world.run(1);
    assert_eq!(world.notes(), ["rewound to 10"]);
}

#[test]
fn an_epoch_that_the_leader_never_had_starts_over_at_the_earliest() {
    let mut world = World::started(1, &[]);
    world.told[0].lock().position = Some(Position { offset: 3, epoch: Some(99) });
    world.start(0);
    world.run(5);
    assert_eq!(world.notes(), ["rewound to 0"]);
    world.assert_caught_up();
}

#[test]
fn a_topic_with_another_id_is_never_read_at_the_old_offsets() {
    let mut world = World::started(1, &[]);
    world.run(1);
    let read = world.told[0].lock().records.len();
    (world.cluster.topic_id, *world.log()) =
        (uuid::Uuid::from_u128(8), Log::random(40, &mut Rng::with_seed(4)));
    world.run(5);
    assert!(
        world.notes().contains(&"made again".into()) && world.told[0].lock().records.len() == read
    );
}

#[test]
fn older_metadata_is_ignored_and_with_every_broker_gone_it_bootstraps_again() {
    let mut world = World::started(1, &[]);
    let old = world.cluster.metadata();
    (world.cluster.partitions[0].leader, world.log().epoch) = (1, 50);
    world.run(1);
    let asked = world.run_with(50, |_, response| match response {
        Response::Metadata(_) => Ok(Response::Metadata(old.clone())),
        other => Ok(other),
    });
    assert_eq!(asked.len() - fetches(&asked).count(), 2, "metadata is refreshed every 20 s");
    assert!(fetches(&asked).all(|ask| broker_of(ask) == 1));
    let asked = world.run_with(10, |_, _| Err(Error::Connection("refused".into())));
    assert!(asked.iter().any(|ask| ask.address.starts_with("bootstrap")) && asked.len() < 30);
}

#[test]
fn a_throttle_is_waited_out() {
    let mut world = World::started(1, &[]);
    let asked = world.run_with(10, |_, response| match response {
        Response::Fetch(response, _) => {
            Ok(Response::Fetch(response.with_responses(vec![]).with_throttle_time_ms(3_000), 0))
        }
        other => Ok(other),
    });
    assert_eq!((fetches(&asked).count(), world.notes().len()), (4, 0));
    world.run(5);
    world.assert_caught_up();
}

#[test]
fn a_follower_serves_for_five_minutes_and_its_out_of_range_is_not_believed() {
    let mut world = World::started(1, &[("client.rack", "west")]);
    world.cluster.partitions[0].follower = Some(2);
    let asked = world.run(400);
    assert_eq!(fetches(&asked).filter(|ask| broker_of(ask) == 0).count(), 2);
    world.assert_caught_up();
    let asked = world.run_with(2, |ask, mut response| {
        if let (Response::Fetch(fetched, _), 2) = (&mut response, broker_of(ask)) {
            fetched.responses[0].partitions[0].error_code = OffsetOutOfRange.code();
        }
        Ok(response)
    });
    assert!(fetches(&asked).any(|ask| broker_of(ask) == 0) && world.notes().is_empty());
    assert!(!asked.iter().any(|ask| matches!(ask.request, Request::Locate(_))));
}

#[test]
fn partitions_take_turns_when_every_batch_is_over_the_limit() {
    let mut world = World::started(5, &[("fetch.max.bytes", "10")]);
    let mut firsts = Vec::new();
    world.run_with(1, |ask, response| {
        if let Request::Fetch(request) = &ask.request {
            firsts.push(request.topics[0].partitions[0].partition);
        }
        Ok(response)
    });
    assert!(
        firsts[..50].windows(12).all(|turns| (0..5).all(|at| turns.contains(&at))),
        "{firsts:?}"
    );
    world.assert_caught_up();
}

#[test]
fn a_partition_that_regains_room_does_not_wait_for_the_long_poll() {
    let mut world = World::started(2, &[]);
    world.told[0].lock().room = 0;
    world.run(2);
    assert!(
        world.told[0].lock().records.is_empty()
            && matches!(&world.asks[..], [poll] if wait_of(poll) == 500)
    );
    world.told[0].lock().room = usize::MAX;
    world.work();
    let quick = world.asks.pop().filter(|ask| wait_of(ask) == 0).unwrap();
    world.answer(&quick, Ok(world.cluster.answer(&quick)));
    world.assert_caught_up();
    world.run(2);
    assert_eq!(fetches(&world.run(5)).count(), 10, "they share one poll again");
}

#[test]
fn a_corrupt_batch_stops_its_partition_alone_until_it_is_mended() {
    let mut world = World::started(2, &[]);
    world.log().batches[4].bytes[20] ^= 1;
    let offset = world.log().batches[4].draft.offsets.start;
    assert!(world.run(20).len() < 150);
    assert_eq!(
        world.notes(),
        [format!("stalled: the batch at offset {offset} is corrupt: its checksum does not match")]
    );
    assert!(world.told[0].lock().position.unwrap().offset <= offset);
    assert_eq!(world.told[1].lock().records, world.cluster.partitions[1].log.visible(0));
    world.log().batches[4].bytes[20] ^= 1;
    world.run(5);
    assert_eq!(world.notes()[1..], ["resumed"]);
    world.assert_caught_up();
}
