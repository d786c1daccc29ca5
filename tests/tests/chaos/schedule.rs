//! The faults, and the seeded order in which they come while records are being written.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use dekaf_servers::Client;
use dekaf_tests::eventually;
use dekaf_tests::journal::now;

use crate::Cluster;
use crate::checker::Incident;
use crate::team::Team;

const PAUSE: Duration = Duration::from_millis(1_800);
/// Longer than the session timeout.
const OUTAGE: u64 = 8_000_000;
/// The `max.poll.interval.ms` of KIP-848 members. librdkafka misses an assignment that answers a
/// timed-out heartbeat, and its member is fenced after this long.
const FENCING: u64 = 15_000_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    Stop,
    Join,
    CutOff,
    KillBroker,
    /// Gives a broker that came back its leaders and its groups again.
    MoveLeaders,
}

/// What ends a fault, when its time has come.
enum Cure {
    Continue { team: usize, process: u32 },
    Reconnect,
    Revive(usize),
}

/// Every fourteen faults hold each kind. Those of a broker are far apart, so that it can recover.
fn deal(rng: &mut fastrand::Rng) -> Vec<Fault> {
    use Fault::*;
    let mut hand = vec![
        Kill, Kill, Kill, Terminate, Terminate, Terminate, Terminate, Stop, Stop, Join, Join,
        CutOff,
    ];
    rng.shuffle(&mut hand);
    hand.insert(rng.usize(1..4), KillBroker);
    hand.push(MoveLeaders);
    hand
}

pub(crate) fn run(
    cluster: &mut Cluster,
    teams: &mut [Team],
    rng: &mut fastrand::Rng,
    faults: usize,
    records: usize,
) {
    let writing_time = PAUSE * (faults as u32 + 6);
    eventually!(
        teams.iter().all(|team| team
            .members
            .iter()
            .any(|member| member.process.log().contains("assigned")))
    );
    let writers: Vec<_> =
        teams.iter().map(|team| write(team, rng.fork(), records, writing_time)).collect();

    // First a clean departure from every team, which no later fault can excuse.
    for at in (0..teams.len()).filter(|_| faults > 0) {
        eventually!(teams[at].members.iter().all(|member| member.spared_until < now()));
        inflict(Fault::Terminate, cluster, teams, at, rng.usize(..));
    }
    let schedule: Vec<_> = (0..faults.div_ceil(14)).flat_map(|_| deal(rng)).take(faults).collect();
    let (mut faults, mut cures) = (schedule.into_iter().peekable(), Vec::<(u64, Cure)>::new());
    while faults.peek().is_some()
        || !cures.is_empty()
        || !writers.iter().all(thread::JoinHandle::is_finished)
    {
        sleep(PAUSE.mul_f64(0.5 + rng.f64()));
        for (_, cure) in cures.extract_if(.., |(due, _)| *due <= now()) {
            apply(cure, cluster, teams);
        }
        let (team, chance) = (rng.usize(..teams.len()), rng.usize(..));
        let is_broker_down = cures.iter().any(|(_, cure)| matches!(cure, Cure::Revive(_)));
        if !is_broker_down {
            teams[team].sample_commits();
        }
        let is_possible = |fault: &Fault| match fault {
            Fault::KillBroker | Fault::MoveLeaders => !is_broker_down && is_whole(&teams[0]),
            Fault::CutOff => !cures.iter().any(|(_, cure)| matches!(cure, Cure::Reconnect)),
            _ => teams[team].members.iter().any(|member| member.spared_until < now()),
        };
        if let Some(fault) = faults.next_if(is_possible) {
            println!("{} {fault:?} {}", now() / 1_000, teams[team].scene.name);
            cures.extend(inflict(fault, cluster, teams, team, chance));
        }
    }
    writers.into_iter().for_each(|writer| writer.join().unwrap());
}

fn write(
    team: &Team,
    mut rng: fastrand::Rng,
    records: usize,
    time: Duration,
) -> thread::JoinHandle<()> {
    let (kafka, topic, plan) =
        (Client::new(team.scene.kafka.address()), team.scene.name.clone(), team.plan);
    thread::spawn(move || {
        let began = Instant::now();
        let paced = (0..records).inspect(|&at| {
            if at % 50 == 0 {
                sleep(time.mul_f64(at as f64 / records as f64).saturating_sub(began.elapsed()));
            }
        });
        kafka.send_with(
            &[("linger.ms", "50")],
            &topic,
            paced.map(|at| Team::record(plan, at, records, &mut rng)),
        );
    })
}

fn is_whole(team: &Team) -> bool {
    let is_whole = |topic| team.scene.kafka.in_sync(topic).into_iter().min() == Some(3);
    is_whole(&team.scene.name) && is_whole("__consumer_offsets")
}

fn inflict(
    fault: Fault,
    cluster: &mut Cluster,
    teams: &mut [Team],
    at: usize,
    chance: usize,
) -> Option<(u64, Cure)> {
    let (team, began) = (&mut teams[at], now());
    let exposed: Vec<_> =
        (0..team.members.len()).filter(|&at| team.members[at].spared_until < began).collect();
    let victim = exposed.get(chance % exposed.len().max(1)).copied().unwrap_or_default();
    let incident = |process, lasts| Incident { process, from: began, to: began + lasts };
    match fault {
        Fault::Join if team.members.len() < 4 => team.join(),
        Fault::Kill => {
            let killed = team.members.remove(victim).process.id();
            team.incidents.push(incident(Some(killed), now() - began));
            team.join();
        }
        Fault::Terminate | Fault::Join => {
            let leaver = team.members.remove(victim);
            leaver.process.signal("TERM");
            team.leavers.push(leaver);
            if team.members.len() < 2 {
                team.join();
            }
        }
        Fault::Stop => {
            let member = &mut team.members[victim];
            member.process.signal("STOP");
            member.spared_until = u64::MAX;
            let process = member.process.id();
            team.incidents.push(incident(Some(process), u64::MAX - began));
            return Some((began + OUTAGE, Cure::Continue { team: at, process }));
        }
        Fault::CutOff => {
            cluster.set_cut(true);
            for team in teams {
                let leavers = team
                    .leavers
                    .iter_mut()
                    .filter_map(|member| member.process.status().is_none().then_some(&*member));
                let behind = team.members.iter().chain(leavers).filter(|member| member.proxied);
                team.incidents.extend(
                    behind.map(|member| incident(Some(member.process.id()), OUTAGE + 3_000_000)),
                );
            }
            return Some((began + OUTAGE, Cure::Reconnect));
        }
        Fault::KillBroker => {
            // The first broker is also the only controller.
            cluster.kafka.kill(1 + chance % 2);
            for team in teams {
                let fencing = if team.plan.protocol == "kip-848" { FENCING } else { 0 };
                team.incidents.push(incident(None, OUTAGE + fencing));
            }
            return Some((began + 5_000_000, Cure::Revive(1 + chance % 2)));
        }
        Fault::MoveLeaders => {
            let election = ["--election-type", "preferred", "--all-topic-partitions"];
            cluster.kafka.tool("org.apache.kafka.tools.LeaderElectionCommand", &election);
            // Locks live in the leader's memory. Brokers act on the election after the tool ends.
            let sharing = teams.iter_mut().filter(|team| team.plan.protocol == "share");
            sharing.for_each(|team| team.incidents.push(incident(None, now() - began + OUTAGE)));
        }
    }
    None
}

fn apply(cure: Cure, cluster: &mut Cluster, teams: &mut [Team]) {
    match cure {
        Cure::Reconnect => cluster.set_cut(false),
        Cure::Revive(broker) => cluster.kafka.revive(broker),
        Cure::Continue { team, process } => {
            let Team { members, incidents, .. } = &mut teams[team];
            for member in members.iter_mut().filter(|member| member.process.id() == process) {
                member.process.signal("CONT");
                member.spared_until = now();
            }
            incidents
                .iter_mut()
                .filter(|incident| incident.process == Some(process) && incident.to == u64::MAX)
                .for_each(|incident| incident.to = now());
        }
    }
}
