//! Turns an Avro value from its writer's schema into its reader's.
//!
//! The library resolves by a value's shape alone. It would take one record for another with the
//! same fields, heed no alias, and narrow numbers. So it is left only the leaves.

use std::collections::HashMap;

use apache_avro::schema::{Name, RecordSchema, ResolvedSchema, SchemaKind as Kind};
use apache_avro::types::Value;
use apache_avro::{AvroResult, Schema};

/// A schema, and the types in it that have names.
pub(super) struct Whole {
    pub root: Schema,
    names: HashMap<Name, Schema>,
}

impl Whole {
    pub(super) fn new(root: Schema) -> AvroResult<Self> {
        let resolved = ResolvedSchema::new(&root)?;
        let names =
            resolved.get_names().iter().map(|(name, &it)| (name.clone(), it.clone())).collect();
        Ok(Self { root, names })
    }
}

/// The error names fields and types, and never a value.
pub(super) fn evolve(value: Value, theirs: &Whole, ours: &Whole) -> Result<Value, String> {
    Evolution { theirs, ours }.value(value, &theirs.root, &ours.root)
}

struct Evolution<'s> {
    theirs: &'s Whole,
    ours: &'s Whole,
}

/// How well one of our types serves for one of theirs, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Same,
    Renamed,
    Promoted,
    /// A `long` as an `int`, which fails for a value that is too large.
    Checked,
}

impl Evolution<'_> {
    /// The decoder has bounded the value's depth.
    fn value(&self, value: Value, theirs: &Schema, ours: &Schema) -> Result<Value, String> {
        let (theirs, ours) = (follow(theirs, self.theirs), follow(ours, self.ours));
        match (value, theirs, ours) {
            (Value::Union(at, value), Schema::Union(union), _) => {
                let branch = union.variants().get(at as usize).ok_or("it has no such branch")?;
                self.value(*value, branch, ours)
            }
            (value, _, Schema::Union(union)) => {
                let branches = union.variants().iter().zip(0..);
                let fits =
                    branches.filter_map(|(it, at)| Some((fit(theirs, follow(it, self.ours))?, at)));
                let (_, at) = fits.min().ok_or_else(|| mismatch(theirs, ours))?;
                Ok(Value::Union(
                    at,
                    self.value(value, theirs, &union.variants()[at as usize])?.into(),
                ))
            }
            _ if fit(theirs, ours).is_none() => Err(mismatch(theirs, ours)),
            (Value::Record(fields), Schema::Record(theirs), Schema::Record(ours)) => {
                self.record(fields, theirs, ours)
            }
            (Value::Array(items), Schema::Array(theirs), Schema::Array(ours)) => {
                let items =
                    items.into_iter().map(|item| self.value(item, &theirs.items, &ours.items));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
            (Value::Map(entries), Schema::Map(theirs), Schema::Map(ours)) => {
                let entry =
                    |(key, value)| Ok((key, self.value(value, &theirs.types, &ours.types)?));
                entries.into_iter().map(entry).collect::<Result<_, _>>().map(Value::Map)
            }
            (value, ..) => {
                let value = if base(ours) == ours.into() { without_meaning(value) } else { value };
                value.resolve(ours).map_err(|_| format!("its value does not fit {}", title(ours)))
            }
        }
    }

    fn record(
        &self,
        mut values: Vec<(String, Value)>,
        theirs: &RecordSchema,
        ours: &RecordSchema,
    ) -> Result<Value, String> {
        let mut fields = Vec::with_capacity(ours.fields.len());
        for field in &ours.fields {
            let (name, place) = (&field.name, |name| values.iter().position(|(it, _)| it == name));
            let is_free = |alias: &&String| ours.fields.iter().all(|other| other.name != **alias);
            let at = place(name).or_else(|| field.aliases.iter().filter(is_free).find_map(place));
            let value = match (at, &field.default) {
                (Some(at), _) => {
                    let (_, value) =
                        std::mem::replace(&mut values[at], (String::new(), Value::Null));
                    self.value(value, &theirs.fields[at].schema, &field.schema)
                }
                (None, Some(default)) => Value::try_from(default.clone())
                    .and_then(|value| value.resolve_with_names(&field.schema, &self.ours.names))
                    .map_err(|_| "its default does not fit".into()),
                (None, None) => {
                    return Err(format!("the field `{name}` is missing and has no default"));
                }
            };
            fields.push((name.clone(), value.map_err(|why| format!("in `{name}`, {why}"))?));
        }
        Ok(Value::Record(fields))
    }
}

fn follow<'s>(schema: &'s Schema, whole: &'s Whole) -> &'s Schema {
    match schema {
        Schema::Ref { name } => whole.names.get(name).unwrap_or(schema),
        _ => schema,
    }
}

fn fit(theirs: &Schema, ours: &Schema) -> Option<Fit> {
    match (base(theirs), base(ours)) {
        (Kind::Record, Kind::Record) | (Kind::Enum, Kind::Enum) | (Kind::Fixed, Kind::Fixed) => {
            // Avro compares names without their namespaces.
            let (name, own) = (theirs.name()?, ours.name()?);
            let mut aliases = ours.aliases().into_iter().flatten();
            let goes_by = own.name() == name.name() || aliases.any(|it| it.name() == name.name());
            goes_by.then_some(if name == own { Fit::Same } else { Fit::Renamed })
        }
        _ if matches!((theirs, ours), (Schema::Decimal(one), Schema::Decimal(other)) if one.scale != other.scale) => {
            None
        }
        (one, other) if one == other => Some(Fit::Same),
        (Kind::Int, Kind::Long | Kind::Float | Kind::Double)
        | (Kind::Long, Kind::Float | Kind::Double)
        | (Kind::Float, Kind::Double)
        | (Kind::String, Kind::Bytes)
        | (Kind::Bytes, Kind::String) => Some(Fit::Promoted),
        (Kind::Long, Kind::Int) => Some(Fit::Checked),
        _ => None,
    }
}

/// The type beneath a logical one.
fn base(schema: &Schema) -> Kind {
    match schema.into() {
        Kind::Date | Kind::TimeMillis => Kind::Int,
        Kind::TimeMicros
        | Kind::TimestampMillis
        | Kind::TimestampMicros
        | Kind::TimestampNanos
        | Kind::LocalTimestampMillis
        | Kind::LocalTimestampMicros
        | Kind::LocalTimestampNanos => Kind::Long,
        Kind::Decimal | Kind::BigDecimal => Kind::Bytes,
        Kind::Uuid => Kind::String,
        Kind::Duration => Kind::Fixed,
        plain => plain,
    }
}

/// For a reader that wants a timestamp as the number that it is, and so on.
fn without_meaning(value: Value) -> Value {
    match value {
        Value::Date(number) | Value::TimeMillis(number) => Value::Int(number),
        Value::TimeMicros(number)
        | Value::TimestampMillis(number)
        | Value::TimestampMicros(number)
        | Value::TimestampNanos(number)
        | Value::LocalTimestampMillis(number)
        | Value::LocalTimestampMicros(number)
        | Value::LocalTimestampNanos(number) => Value::Long(number),
        Value::Uuid(id) => Value::String(id.to_string()),
        Value::Decimal(ref number) => Vec::try_from(number).map_or(value, Value::Bytes),
        plain => plain,
    }
}

fn mismatch(theirs: &Schema, ours: &Schema) -> String {
    let advice = if theirs.name().is_some() { "; give a type that name, or an alias" } else { "" };
    format!("{} cannot be read as {}{advice}", title(theirs), title(ours))
}

fn title(schema: &Schema) -> String {
    match schema {
        Schema::Decimal(decimal) => format!("a decimal of scale {}", decimal.scale),
        Schema::Union(_) => "any branch of the union".into(),
        _ => match schema.name() {
            Some(name) => format!("`{}`", name.name()),
            None => format!("`{:?}`", Kind::from(schema)).to_lowercase(),
        },
    }
}
