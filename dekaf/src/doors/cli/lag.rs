//! `lag`

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::Exit;
use super::output::{Output, or_dash};
use super::program::{Made, Program};
use crate::runtime::inspect::Inspector;
use crate::runtime::inspect::lag::Lag;
use crate::words::error::Error;
use crate::words::text::spell;

struct Report {
    name: String,
    lags: Vec<Lag>,
    missing: Vec<String>,
    total: u64,
}

pub(super) async fn run(
    program: Program,
    names: &[String],
    max: Option<u64>,
    output: &mut Output,
) -> Result<Exit, Error> {
    let reports = try_join_all(program.consumers(names, false)?.into_iter().map(measure)).await?;
    if output.json {
        output.value(&json!({ "consumers": reports.iter().map(as_json).collect::<Value>() }));
    } else {
        let row = |name: &str, Lag { extent, tier, committed, behind, .. }: &Lag| {
            let (topic, partition) =
                (extent.partition.topic().into(), extent.partition.partition.to_string());
            let (tier, end) = (or_dash(tier.map(spell)), extent.offsets.end.to_string());
            [name.into(), topic, tier, partition, or_dash(*committed), end, behind.to_string()]
        };
        let rows = reports.iter().flat_map(|one| one.lags.iter().map(|lag| row(&one.name, lag)));
        output.table(["CONSUMER", "TOPIC", "TIER", "PARTITION", "COMMITTED", "END", "LAG"], rows);
        output.line("");
        for Report { name, missing, total, .. } in &reports {
            output.line(format!("`{name}` is {total} behind"));
            missing.iter().for_each(|topic| {
                output.line(format!("`{name}` waits for {topic}, which does not exist"))
            });
        }
    }
    let is_amiss = |one: &Report| !one.missing.is_empty() || max.is_some_and(|max| one.total > max);
    Ok(Exit::attention_if(reports.iter().any(is_amiss)))
}

async fn measure((name, made): Made) -> Result<Report, Error> {
    let measured = async { Inspector::connect(&made?).await?.lag().await }.await;
    let (lags, missing) = measured.map_err(|error| error.within(format!("consumer `{name}`")))?;
    Ok(Report {
        name: name.to_string(),
        total: lags.iter().map(|lag| lag.behind).sum(),
        lags,
        missing,
    })
}

fn as_json(Report { name, lags, missing, total }: &Report) -> Value {
    let partition = |Lag { extent, tier, committed, behind, .. }: &Lag| {
        json!({
            "topic": extent.partition.topic(),
            "tier": tier.map(spell),
            "partition": extent.partition.partition,
            "earliest": extent.offsets.start,
            "committed": committed,
            "end": extent.offsets.end,
            "lag": behind,
        })
    };
    let partitions: Value = lags.iter().map(partition).collect();
    json!({ "name": name, "lag": total, "missing_topics": missing, "partitions": partitions })
}
