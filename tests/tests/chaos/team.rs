//! A team: one topic, one group, and the processes that are or were its members.

use std::collections::BTreeMap;
use std::sync::Arc;

use dekaf_servers::{Java, Message, wait_until};
use dekaf_tests::journal::now;
use dekaf_tests::process::Process;
use dekaf_tests::scene::Scene;

use crate::Cluster;
use crate::checker::{Evidence, Incident};

const PARTITIONS: i32 = 6;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub protocol: &'static str,
    pub order: &'static str,
    /// What the checker is told.
    pub promised_order: &'static str,
    pub handler: &'static str,
    /// Further settings.
    pub extra: &'static [(&'static str, &'static str)],
}

impl Plan {
    pub(crate) fn has(&self, setting: &str) -> bool {
        self.extra.iter().any(|(key, _)| *key == setting)
    }

    pub(crate) fn publishes(&self) -> bool {
        self.handler.starts_with("forward")
    }
}

pub(crate) struct Member {
    pub process: Process,
    pub proxied: bool,
    /// Until then it is starting or stopped, and is spared.
    pub spared_until: u64,
}

pub(crate) struct Team {
    pub plan: Plan,
    pub members: Vec<Member>,
    /// Members that were sent SIGTERM.
    pub leavers: Vec<Member>,
    pub incidents: Vec<Incident>,
    commits: Vec<(u64, BTreeMap<i32, i64>)>,
    /// Of the partitions, once nothing more is written.
    ends: BTreeMap<i32, i64>,
    proxy_address: String,
    java: Arc<Java>,
    pub scene: Scene,
}

impl Team {
    pub(crate) fn new(cluster: &Cluster, plan: Plan) -> Self {
        let scene = Scene::on(&cluster.kafka.address(), PARTITIONS);
        scene.shut_gate(true);
        if plan.publishes() {
            scene.kafka.create(&scene.out(), 3, &[]);
        }
        let (members, leavers, incidents, commits, ends) = Default::default();
        let proxy_address = cluster.proxy.address();
        let java = cluster.java.clone();
        java.configure_group(&scene.name, "share.record.lock.duration.ms", "5000");
        let mut team =
            Self { plan, members, leavers, incidents, commits, ends, proxy_address, java, scene };
        team.join();
        team.join();
        team
    }

    /// Starts a member. One of them always goes through the proxy.
    pub(crate) fn join(&mut self) {
        let Plan { protocol, order, handler, .. } = self.plan;
        let mut settings = vec![
            ("HANDLER", handler),
            ("order", order),
            ("batch.size", "50"),
            ("retry.attempts", "3"),
            ("retry.delay", "10ms"),
            ("dlq", "true"),
            ("shutdown.timeout", "3s"),
        ];
        // A batch that times out is called again as a whole, by design.
        settings
            .extend((handler != "batch" && !self.plan.publishes()).then_some(("timeout", "400ms")));
        settings.extend(self.plan.extra);
        let classic =
            [("kafka.session.timeout.ms", "6000"), ("kafka.heartbeat.interval.ms", "500")];
        match protocol {
            "eager" => settings.extend(
                classic.into_iter().chain([("kafka.partition.assignment.strategy", "range")]),
            ),
            "cooperative" => settings.extend(classic),
            "share" => settings.extend([("share", "true"), ("fetcher", "auto")]),
            _ => settings.extend([
                ("kafka.group.protocol", "consumer"),
                ("kafka.max.poll.interval.ms", "15000"),
            ]),
        }
        let proxied = !self.members.iter().any(|member| member.proxied);
        settings.extend(proxied.then_some(("brokers", self.proxy_address.as_str())));
        let process = self.scene.spawn(env!("CARGO_BIN_EXE_service"), &settings);
        self.members.push(Member { process, proxied, spared_until: now() + 3_000_000 });
    }

    /// The `at`-th of `total` records. One of them is stuck until the end, but not in a share
    /// group, where that stalls its partition.
    pub(crate) fn record(
        plan @ Plan { handler, protocol, .. }: Plan,
        at: usize,
        total: usize,
        rng: &mut fastrand::Rng,
    ) -> Message {
        let value = match (rng.u32(..5_000), handler) {
            (_, "single") if at == total * 2 / 3 && protocol != "share" => "wait",
            (0, _) if handler == "single" || plan.has("timeout") => "hang 1",
            (1..6, "single" | "forward") => "panic 1",
            (600..620, _) if plan.has("retry_topics") => "fail 4",
            (6..8, _) => "fail",
            (8..20, "single" | "forward") | (8..10, _) => "fail 1",
            (20..600, _) => "sleep 2",
            _ => "ok",
        };
        Message {
            key: Some(rng.u8(..120).to_string().into()),
            value: Some(value.into()),
            ..Message::default()
        }
    }

    pub(crate) fn sample_commits(&mut self) {
        let (name, offset) = (&self.scene.name, |(at, (offset, _))| (at, offset));
        let commits = match self.plan.protocol {
            "share" => {
                let finished = |(at, (start, lag))| {
                    (at, self.ends.get(&at).filter(|_| lag == 0).map_or(start, |end| *end))
                };
                self.java.share_offsets(name, name).into_iter().map(finished).collect()
            }
            _ => self.scene.kafka.committed(name, name).into_iter().map(offset).collect(),
        };
        self.commits.push((now(), commits));
    }

    /// Lets the team catch up, frees the stuck record, and ends every member.
    pub(crate) fn finish(&mut self) -> Evidence {
        let log = self.scene.kafka.read(&self.scene.name);
        let place = |record: &Message| (record.partition.unwrap(), record.offset);
        let stuck = log.iter().find(|record| record.value.as_deref() == Some(b"wait")).map(place);
        let ends: BTreeMap<_, _> =
            log.iter().map(place).map(|(at, offset)| (at, offset + 1)).collect();
        self.ends = ends.clone();

        // What is missing after these waits is for the checker to name.
        let short_of_stuck = ends.clone().into_iter().chain(stuck).collect();
        self.await_commits(&short_of_stuck);
        _ = wait_until(60, || self.evidence(&log, stuck, now()).held_up().is_none());
        let freed = now();
        self.scene.shut_gate(false);
        self.await_commits(&ends);
        if self.plan.has("retry_topics") {
            let (kafka, group, tier) =
                (&self.scene.kafka, &self.scene.name, self.scene.tier("200ms"));
            _ = wait_until(60, || {
                let commits = kafka.committed(group, &tier);
                let is_committed =
                    |(at, offset)| commits.get(&at).is_some_and(|(end, _)| *end > offset);
                kafka.read(&tier).iter().map(place).all(is_committed)
            });
        }

        self.members.iter().for_each(|member| member.process.signal("TERM"));
        for member in self.members.iter_mut().chain(&mut self.leavers) {
            let status = member.process.wait();
            assert!(status.success(), "process {} ended with {status}", member.process.id());
        }
        self.sample_commits();
        self.evidence(&log, stuck, freed)
    }

    fn await_commits(&mut self, wanted: &BTreeMap<i32, i64>) {
        _ = wait_until(120, || {
            self.sample_commits();
            self.commits.last().is_some_and(|(_, commits)| commits == wanted)
        });
    }

    fn evidence(&self, log: &[Message], stuck: Option<(i32, i64)>, freed: u64) -> Evidence {
        Evidence {
            order: self.plan.promised_order,
            log: log.to_vec(),
            journal: self.scene.journal.lines(),
            dead_letters: self.scene.kafka.read(&self.scene.dlq()),
            commits: self.commits.clone(),
            incidents: self.incidents.clone(),
            stuck: stuck.map(|place| (place, freed)),
        }
    }
}
