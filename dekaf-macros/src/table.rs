//! Every option of `#[consumer]`: its name, the form of its value, and an example of it.

use crate::literals::{self, Check};

pub(crate) struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    pub example: &'static str,
}

pub(crate) enum Kind {
    /// A string or a `const`. A literal is checked here, a `const` at start-up.
    Text(Check),
    /// A string literal, so that it can always be checked here.
    Literal(Check),
    Topics,
    Delays,
    /// A number that is at least this.
    Count(u32),
    Flag,
    Start,
    Word(&'static [&'static str]),
    /// A function, passed to this method of `Options`.
    Function(&'static str),
    /// One of these words, or a hook.
    Disposition(&'static [&'static str]),
    Group(Group),
    /// A topic, or in its place this group.
    TopicOr(Group),
    /// Read together with its neighbours in the group.
    Paired,
    Properties,
}

pub(crate) struct Group {
    pub members: &'static [Spec],
    /// Whether the group is a feature that its name turns on, and `= false` off.
    pub switch: bool,
    /// Of each of these sets, one must be given.
    pub required: &'static [&'static [&'static str]],
    pub exclusive: &'static [(&'static str, &'static str)],
}

const fn spec(name: &'static str, kind: Kind, example: &'static str) -> Spec {
    Spec { name, kind, example }
}

const DURATION: Kind = Kind::Literal(literals::duration);
const POSITIVE_DURATION: Kind = Kind::Literal(literals::positive_duration);
const PLAIN: Group = Group { members: &[], switch: false, required: &[], exclusive: &[] };

pub(crate) const CONSUMER: Group = Group {
    members: &[
        spec("topics", Kind::Topics, r#"topics = ["orders"]"#),
        spec("pattern", Kind::Text(literals::pattern), r#"pattern = "orders-.*""#),
        spec("group", Kind::Text(literals::name), r#"group = "billing""#),
        spec("name", Kind::Text(literals::name), r#"name = "bill""#),
        spec("share", Kind::Group(SHARE), r#"share(renew = "5s")"#),
        spec("order", Kind::Word(&["partition", "key", "none"]), "order = key"),
        spec("concurrency", Kind::Count(1), "concurrency = 16"),
        spec("instances", Kind::Count(1), "instances = 2"),
        spec("prefetch", Kind::Count(1), "prefetch = 1000"),
        spec("fetcher", Kind::Word(&["auto", "direct", "librdkafka"]), "fetcher = librdkafka"),
        spec("batch", Kind::Group(BATCH), r#"batch(size = 100, linger = "20ms")"#),
        spec("timeout", POSITIVE_DURATION, r#"timeout = "30s""#),
        spec("retry", Kind::Group(RETRY), r#"retry(attempts = 3, delay = "1s")"#),
        spec("retry_topics", Kind::Delays, r#"retry_topics = ["5s", "1m"]"#),
        spec("dlq", Kind::Group(DLQ), "dlq(max_failures = 3)"),
        spec("on_error", Kind::Function("on_error"), "on_error = my_hook"),
        spec("on_routing_error", Kind::Function("on_routing_error"), "on_routing_error = my_hook"),
        spec("on_assign", Kind::Function("on_assign"), "on_assign = my_hook"),
        spec("on_revoke", Kind::Function("on_revoke"), "on_revoke = my_hook"),
        spec("on_failure", Kind::Disposition(DISPOSITIONS), "on_failure = stop"),
        spec("idempotent", Kind::Group(IDEMPOTENT), "idempotent(key = my_key, store = MyStore)"),
        spec("breaker", Kind::Group(BREAKER), r#"breaker(failures = 5, cooldown = "30s")"#),
        spec("rate_limit", Kind::Literal(literals::rate), r#"rate_limit = "100/s""#),
        spec("start", Kind::Start, "start = latest"),
        spec("auto_start", Kind::Flag, "auto_start = false"),
        spec("shutdown", Kind::Group(SHUTDOWN), r#"shutdown(timeout = "60s")"#),
        spec("kafka", Kind::Properties, r#"kafka("fetch.min.bytes" = "1")"#),
        spec("reply_to", Kind::TopicOr(REPLY_TO), r#"reply_to = "receipts""#),
        spec("transactional", Kind::Flag, "transactional"),
    ],
    switch: false,
    required: &[&["topics", "pattern"], &["group"]],
    exclusive: &[
        ("topics", "pattern"),
        ("transactional", "order"),
        ("transactional", "idempotent"),
    ],
};

const DISPOSITIONS: &[&str] = &["retry", "stop", "stop_consumer", "discard"];

const REPLY_TO: Group = Group {
    members: &[
        spec("header", Kind::Flag, "header"),
        spec("allow", Kind::Text(literals::pattern), r#"allow = "replies-.*""#),
    ],
    required: &[&["header"], &["allow"]],
    ..PLAIN
};

const SHARE: Group = Group {
    members: &[
        spec("renew", POSITIVE_DURATION, r#"renew = "5s""#),
        spec("delivery_limit", Kind::Count(2), "delivery_limit = 5"),
    ],
    switch: true,
    ..PLAIN
};

/// Options that make no sense with `share`, and why.
pub(crate) const NOT_WITH_SHARE: &[(&str, &str)] = &[
    ("order", "a share group hands records to any member, in no order"),
    ("transactional", "a share group's acknowledgements cannot be part of a transaction"),
    ("fetcher", "only dekaf's own client can renew locks, so there is no choice"),
];

const BATCH: Group = Group {
    members: &[
        spec("size", Kind::Count(1), "size = 100"),
        spec("linger", DURATION, r#"linger = "20ms""#),
    ],
    ..PLAIN
};

const RETRY: Group = Group {
    members: &[
        spec("attempts", Kind::Count(0), "attempts = 3"),
        spec("delay", DURATION, r#"delay = "1s""#),
        spec("backoff", DURATION, r#"backoff = "100ms""#),
        spec("max_delay", DURATION, r#"max_delay = "30s""#),
        spec("jitter", Kind::Flag, "jitter = false"),
        spec("policy", Kind::Function("retry_policy"), "policy = my_policy"),
    ],
    switch: true,
    required: &[&["attempts", "policy"]],
    exclusive: &[
        ("delay", "backoff"),
        ("delay", "max_delay"),
        ("delay", "jitter"),
        ("policy", "attempts"),
        ("policy", "delay"),
        ("policy", "backoff"),
        ("policy", "max_delay"),
        ("policy", "jitter"),
    ],
};

const DLQ: Group = Group {
    members: &[
        spec("max_failures", Kind::Count(1), "max_failures = 3"),
        spec("suffix", Kind::Text(literals::topic), r#"suffix = ".dead""#),
        spec("topic", Kind::Text(literals::topic), r#"topic = "dead-letters""#),
        spec("policy", Kind::Function("dlq_policy"), "policy = my_policy"),
        spec("error_message", Kind::Flag, "error_message = false"),
    ],
    switch: true,
    required: &[],
    exclusive: &[("suffix", "topic")],
};

const IDEMPOTENT: Group = Group {
    members: &[
        spec("key", Kind::Paired, "key = my_key"),
        spec("store", Kind::Paired, "store = MemoryStore"),
        spec("lease", POSITIVE_DURATION, r#"lease = "30s""#),
        spec("retention", POSITIVE_DURATION, r#"retention = "7d""#),
    ],
    required: &[&["key"], &["store"]],
    ..PLAIN
};

const BREAKER: Group = Group {
    members: &[
        spec("failures", Kind::Count(1), "failures = 5"),
        spec("cooldown", POSITIVE_DURATION, r#"cooldown = "30s""#),
        spec("patience", POSITIVE_DURATION, r#"patience = "5m""#),
    ],
    switch: true,
    ..PLAIN
};

const SHUTDOWN: Group = Group {
    members: &[
        spec("timeout", DURATION, r#"timeout = "60s""#),
        spec("drain", Kind::Flag, "drain = false"),
    ],
    ..PLAIN
};
