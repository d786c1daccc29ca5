//! Naming the rights that are missing, and checking the group.

use dekaf_wire::survey::Operation::{self, AlterConfigs, DescribeConfigs, Read, Write};
use dekaf_wire::survey::{Readiness, Rights, Survey};

use super::{Doctor, Finding, Level, Right};
use crate::clients::direct::share_group;
use crate::runtime::replay::lock::lock_group;
use crate::runtime::share::joining::{failure, insist};
use crate::words::error::Error;

const TRANSACTIONAL_ID: &str = "transactional-id";

/// A topic, a group or a prefix of transactional ids, and our rights on it if they are known.
#[derive(Clone, Copy)]
pub(super) struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub rights: Option<Rights>,
}

impl Doctor<'_> {
    /// Says whether the right is known to be missing. `purpose` completes "it is needed".
    pub(super) fn need(
        &mut self,
        on: Resource<'_>,
        operation: Operation,
        level: Level,
        purpose: &str,
    ) -> bool {
        let is_allowed = on.rights.and_then(|rights| rights.allow(operation));
        self.has_doubts |= is_allowed.is_none();
        let is_missing = is_allowed == Some(false);
        if is_missing {
            self.lack(on, operation, level, purpose);
        }
        is_missing
    }

    pub(super) fn lack(
        &mut self,
        on: Resource<'_>,
        operation: Operation,
        level: Level,
        purpose: &str,
    ) {
        let Resource { kind, name, .. } = on;
        let right = Some(Right { operation, resource: kind, name: name.into() });
        if self.findings.iter().any(|known| known.missing == right) {
            return;
        }
        let what = format!("no right to {operation:?} {kind} {name}; it is needed {purpose}");
        let quoted = name.replace('\'', r"'\''");
        let pattern =
            if kind == TRANSACTIONAL_ID { " --resource-pattern-type prefixed" } else { "" };
        let mend = format!(
            "kafka-acls.sh --bootstrap-server {} --add --allow-principal \"$PRINCIPAL\"{pattern} --operation {operation:?} --{kind} '{quoted}'",
            self.consumer.cluster.address()
        );
        self.findings
            .push(Finding { missing: right, ..Finding::new(level, "rights", what, Some(&mend)) });
    }

    /// For when none that the consumer cannot do without was found missing.
    pub(super) fn sum_up_rights(&mut self) {
        if self.has_doubts {
            let what = "the brokers do not say what these credentials may do";
            self.find(Level::Warning, "rights", what, "compare their ACLs with the manual's list");
        } else if self.consumer.publishes {
            self.pass("rights", "it has the rights that its settings call for; it also needs Write on each topic that its code names");
        } else {
            self.pass("rights", "it has every right that it needs to run");
        }
    }

    pub(super) async fn check_group(&mut self, survey: &Survey) -> Result<(), Error> {
        let settings = &self.consumer.settings;
        let (name, failed) = (&*settings.group, |error| failure(&error));
        let group = insist(|| survey.group(name)).await.map_err(failed)?;
        let resource = Resource { kind: "group", name, rights: Some(group.rights) };
        let is_shut = self.need(resource, Read, Level::Error, "to join it");
        if group.is_share.is_some_and(|is_share| is_share != settings.is_share()) {
            let kind = if settings.is_share() { "a consumer group" } else { "a share group" };
            let what = format!("`{name}` exists as {kind}, and a group is of one kind");
            self.find(Level::Error, "group", what, "choose another `group`, or delete that one");
        } else if !is_shut {
            let members = if group.is_live { "has members" } else { "has no members" };
            self.pass("group", format!("`{name}` {members}"));
        }
        if settings.dead_letter_topic("").is_some() {
            let name = &lock_group(settings);
            let rights = Some(insist(|| survey.group(name)).await.map_err(failed)?.rights);
            self.need(Resource { name, rights, ..resource }, Read, Level::Note, "by `dlq replay`");
        }
        if settings.transactional {
            let name = &self.consumer.transactional_prefix();
            let id = format!("{name}{}", self.consumer.incarnation);
            if !insist(|| survey.may_describe_transactional_id(&id)).await.map_err(failed)? {
                let ids = Resource { kind: TRANSACTIONAL_ID, name, rights: None };
                self.lack(ids, Write, Level::Error, "to make transactions");
            }
        }
        if !settings.is_share() {
            return Ok(());
        }

        let (group, wanted) =
            (share_group(&self.consumer.cluster, name)?, self.consumer.share_settings());
        if !is_shut && let Err(error) = insist(|| group.exists()).await {
            self.find(
                Level::Error,
                "brokers",
                error.to_string(),
                "enable share groups, or remove `share`",
            );
            return Ok(());
        }
        let readiness = insist(|| survey.rehearse(&group, &wanted)).await.map_err(failed)?;
        if readiness == Readiness::Unreadable {
            self.lack(
                resource,
                DescribeConfigs,
                Level::Error,
                "to check the share group's settings",
            );
        }
        if readiness != Readiness::Ready {
            let wanted = wanted.map(|(name, value)| format!("{name}={value}")).join(" and ");
            self.lack(
                resource,
                AlterConfigs,
                Level::Error,
                &format!("unless you give the group {wanted} yourself"),
            );
        }
        Ok(())
    }
}
