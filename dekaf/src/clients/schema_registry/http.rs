//! Confluent's REST API, which other registries serve too.

use std::collections::HashSet;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Method, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::contracts::config::properties::SchemaRegistry;
use crate::contracts::layer::BoxFuture;
use crate::contracts::schemas::{Registered, Registry, Schema};
use crate::words::error::Error;
use crate::words::outcome::{FailureKind, Fault};

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 4 << 20;
const MOST_REFERENCES: usize = 200;
/// A bare 404 is not enough: a wrong URL gives that for every id.
const NO_SUCH_SCHEMA: u32 = 40403;

pub(super) struct Http {
    client: Client,
    url: Url,
    settings: SchemaRegistry,
}

/// The members of all its answers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    id: Option<u32>,
    version: Option<Value>,
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
    error_code: u32,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

/// The registry's own code for it, if it gave one, and the cause.
struct Failed(u32, String);

impl Http {
    pub(super) fn new(url: &str, settings: &SchemaRegistry) -> Result<Self, Error> {
        let url = Url::parse(url)
            .map_err(|error| Error::config(format!("`schema_registry.url`: {error}")))?;
        let has_files = [&settings.ca_file, &settings.certificate_file, &settings.key_file]
            .iter()
            .any(|it| it.is_some());
        let builder = match (url.scheme(), has_files) {
            ("https", _) => secure(Client::builder(), settings)?,
            (_, true) => {
                return Err(Error::config(
                    "the schema registry has certificates, but its `url` is not https",
                ));
            }
            (_, false) => Client::builder(),
        };
        let client = builder.timeout(ANSWER_LIMIT).build();
        let client = client.map_err(|error| {
            Error::config(format!("the schema registry's client: {}", causes(error)))
        })?;
        Ok(Self { client, url, settings: settings.clone() })
    }

    async fn ask(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Answer, Failed> {
        let fail = |code, why| Failed(code, format!("the schema registry at {} {why}", self.url));
        let unreachable = |error: reqwest::Error| {
            fail(0, format!("cannot be reached: {}", causes(error.without_url())))
        };
        let mut url = self.url.clone();
        _ = url.path_segments_mut().map(|mut all| _ = all.pop_if_empty().extend(path));
        url.set_query(query);
        let mut request = match body {
            Some(body) => self.client.request(Method::POST, url).body(body.to_string()),
            None => self.client.get(url),
        };
        request = match &self.settings {
            SchemaRegistry { token: Some(token), .. } => request.bearer_auth(token),
            SchemaRegistry { username: Some(name), password, .. } => {
                request.basic_auth(name, password.as_ref())
            }
            _ => request,
        };
        let sending =
            request.header("content-type", "application/vnd.schemaregistry.v1+json").send();
        let (mut response, mut bytes) = (sending.await.map_err(unreachable)?, Vec::new());
        while bytes.len() < LARGEST_ANSWER
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            bytes.extend_from_slice(&chunk);
        }
        let (status, answer) = (response.status(), serde_json::from_slice::<Answer>(&bytes));
        if status.is_success() {
            return answer.map_err(|_| fail(0, "gave an answer that is not a registry's".into()));
        }
        let Answer { error_code, message, .. } = answer.unwrap_or_default();
        Err(fail(
            error_code,
            format!(
                "answered {status} for {}: {:.300}",
                path.join("/"),
                message.unwrap_or_default()
            ),
        ))
    }

    fn lacks(&self, member: &str) -> String {
        format!("the schema registry at {} gave an answer with no `{member}`", self.url)
    }

    async fn with_references(&self, answer: Answer) -> Result<Registered, String> {
        let (kind, text) = (
            answer.kind.unwrap_or("AVRO".into()),
            answer.schema.ok_or_else(|| self.lacks("schema"))?,
        );
        // Protobuf is decoded by its tags, and needs none.
        let mut wanted = answer.references.filter(|_| kind == "AVRO").unwrap_or_default();
        let (mut seen, mut references) = (HashSet::new(), Vec::new());
        while references.len() < MOST_REFERENCES
            && let Some(Reference { subject, version }) = wanted.pop()
        {
            if seen.insert((subject.clone(), version)) {
                let path = ["subjects", &subject, "versions", &version.to_string()];
                let found =
                    self.ask(&path, Some("deleted=true"), None).await.map_err(|failed| failed.1)?;
                references.push(found.schema.ok_or_else(|| self.lacks("schema"))?);
                wanted.extend(found.references.unwrap_or_default());
            }
        }
        Ok(Registered { kind, text, references })
    }

    /// Gives the answer to registering it, or with `wants_version` to looking it up.
    async fn enter(
        &self,
        subject: &str,
        schema: &Schema,
        wants_version: bool,
    ) -> Result<Answer, String> {
        let mut references = Vec::new();
        for (name, import) in &schema.imports {
            let version = Box::pin(self.enter(name, import, true)).await?.version;
            references.push(json!({"name": name, "subject": name, "version": version}));
        }
        let body =
            json!({"schemaType": schema.kind, "schema": schema.text, "references": references});
        if !self.settings.only_looks_up {
            let answer = self.ask(&["subjects", subject, "versions"], None, Some(&body)).await;
            if !wants_version || answer.is_err() {
                return answer.map_err(|failed| failed.1);
            }
        }
        self.ask(&["subjects", subject], None, Some(&body)).await.map_err(|failed| failed.1)
    }
}

impl Registry for Http {
    fn fetch(&self, id: u32) -> BoxFuture<'_, Result<Option<Registered>, String>> {
        Box::pin(async move {
            // Registries refuse to parse a larger one, which would look like an outage.
            let Ok(id) = i32::try_from(id) else { return Ok(None) };
            match self.ask(&["schemas", "ids", &id.to_string()], None, None).await {
                Ok(answer) => self.with_references(answer).await.map(Some),
                Err(Failed(NO_SUCH_SCHEMA, _)) => Ok(None),
                Err(Failed(_, why)) => Err(why),
            }
        })
    }

    fn register<'a>(
        &'a self,
        subject: &'a str,
        schema: &'a Schema,
    ) -> BoxFuture<'a, Result<u32, String>> {
        Box::pin(async move {
            self.enter(subject, schema, false).await?.id.ok_or_else(|| self.lacks("id"))
        })
    }
}

fn causes(error: reqwest::Error) -> Fault {
    Fault::new(FailureKind::Decode, error)
}

#[cfg(feature = "tls")]
fn secure(mut builder: ClientBuilder, settings: &SchemaRegistry) -> Result<ClientBuilder, Error> {
    let read = |path: &String| {
        std::fs::read(path).map_err(|error| Error::config(format!("cannot read {path}: {error}")))
    };
    let unusable =
        |path: &String, error| Error::config(format!("{path} cannot be used: {}", causes(error)));
    if let Some(path) = &settings.ca_file {
        let authorities = reqwest::Certificate::from_pem_bundle(&read(path)?);
        builder = builder.tls_certs_only(authorities.map_err(|error| unusable(path, error))?);
    }
    match (&settings.certificate_file, &settings.key_file) {
        (None, None) => Ok(builder),
        (Some(certificate), Some(key)) => {
            let identity = reqwest::Identity::from_pkcs8_pem(&read(certificate)?, &read(key)?);
            Ok(builder.identity(identity.map_err(|error| unusable(key, error))?))
        }
        _ => Err(Error::config(
            "the schema registry needs both a `certificate_file` and a `key_file`, or neither",
        )),
    }
}

#[cfg(not(feature = "tls"))]
fn secure(_: ClientBuilder, _: &SchemaRegistry) -> Result<ClientBuilder, Error> {
    Err(Error::config(
        "an https `schema_registry.url` needs dekaf's `tls` or `tls-vendored` feature",
    ))
}
