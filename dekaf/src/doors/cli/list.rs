//! `list`

use serde_json::{Value, json};

use super::Exit;
use super::output::Output;
use super::program::Program;
use crate::clients::rdkafka::check_properties;
use crate::contracts::config::settings::Settings;
use crate::contracts::config::shown::Shown;
use crate::words::error::Error;

pub(super) fn run(program: &Program, names: &[String], output: &mut Output) -> Result<Exit, Error> {
    let chosen: Vec<_> = program.find(names)?.into_iter().map(|at| &program.settings[at]).collect();
    // A secret under a misspelt name would not be known for one.
    chosen.iter().try_for_each(|settings| check_properties(&settings.connection))?;
    if output.json {
        output.value(&json!({ "consumers": chosen.into_iter().map(as_json).collect::<Value>() }));
        return Ok(Exit::Fine);
    }
    for (at, settings) in chosen.into_iter().enumerate() {
        if at > 0 {
            output.line("");
        }
        output.line(settings.title());
        output.line(format!("On failure: {}", settings.failure_path()));
        output.line("");
        output.table(["SETTING", "VALUE", "FROM"], rows(settings));
    }
    Ok(Exit::Fine)
}

fn rows(settings: &Settings) -> impl Iterator<Item = [String; 3]> {
    settings.shown().into_iter().map(|Shown { key, value, origin }| {
        let origin = match origin {
            Some(place) if place == settings.title() => settings.location.to_string(),
            origin => origin.unwrap_or("default".into()),
        };
        [key, value, origin]
    })
}

fn as_json(settings: &Settings) -> Value {
    let setting = |[key, value, from]: [String; 3]| (key, json!({ "value": value, "from": from }));
    json!({
        "name": *settings.name,
        "location": settings.location.to_string(),
        "failure_path": settings.failure_path(),
        "settings": rows(settings).map(setting).collect::<Value>(),
    })
}
