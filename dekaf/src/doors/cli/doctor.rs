//! `doctor`

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Exit;
use super::output::Output;
use super::program::{Made, Program};
use crate::runtime::doctor::{Finding, Level, Right, examine};
use crate::words::error::Error;

pub(super) async fn run(
    program: Program,
    names: &[String],
    strict: bool,
    output: &mut Output,
) -> Result<Exit, Error> {
    let check = |(name, made): Made| async move {
        let findings = match made {
            Ok(consumer) => examine(&consumer).await,
            Err(error) => vec![Finding::fatal(&error)],
        };
        findings.into_iter().map(move |finding| (name.clone(), finding))
    };
    let checked = join_all(program.consumers(names, false)?.into_iter().map(check)).await;
    let findings: Vec<_> = checked.into_iter().flatten().collect();
    let count = |level| findings.iter().filter(|(_, finding)| finding.level == level).count();
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));

    if output.json {
        let findings: Value =
            findings.iter().map(|(name, finding)| as_json(name, finding)).collect();
        output.value(&json!({ "errors": errors, "warnings": warnings, "findings": findings }));
    } else {
        let rows = findings.iter().flat_map(|(name, Finding { level, check, what, mend, .. })| {
            let first = [name.to_string(), word(*level).into(), (*check).into(), what.clone()];
            let mend = mend
                .as_ref()
                .map(|mend| ["", "", "", &format!("  to mend: {mend}")].map(String::from));
            [first].into_iter().chain(mend)
        });
        output.table(["CONSUMER", "RESULT", "CHECK", "FINDING"], rows);
        output.line("");
        output.line(format!("{errors} error(s), {warnings} warning(s)"));
    }
    Ok(Exit::attention_if(errors > 0 || (strict && warnings > 0)))
}

fn word(level: Level) -> &'static str {
    match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Note => "note",
        Level::Ok => "ok",
    }
}

fn as_json(consumer: &str, Finding { level, check, what, mend, missing }: &Finding) -> Value {
    let right = |Right { operation, resource, name }: &Right| json!({ "operation": format!("{operation:?}"), "resource": resource, "name": name });
    json!({
        "consumer": consumer,
        "result": word(*level),
        "check": check,
        "finding": what,
        "mend": mend,
        "missing_right": missing.as_ref().map(right),
    })
}
