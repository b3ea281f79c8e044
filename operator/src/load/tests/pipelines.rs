use super::*;
use crate::run::is_cancelled;

const AFTER_USERS: &str = "dependsOn: [{name: users}]";

impl World {
    /// Sees `other` as the BulkLoad `users`, at its time.
    fn beside(&mut self, other: &World) -> &mut Self {
        self.among(&[("users", other)])
    }

    /// Sees the others under these names, at the time of the first.
    fn among(&mut self, others: &[(&str, &World)]) -> &mut Self {
        let named = others.iter().map(|(name, other)| {
            let mut load = other.load.clone();
            load.metadata.name = Some(name.to_string());
            load
        });
        (self.others, self.now) = (named.collect(), others[0].1.now);
        self.settle()
    }
}

#[test]
fn a_slot_waits_for_its_dependencys_latest_slot_up_to_it() {
    let (mut users, mut world) = (
        World::new(NIGHTLY),
        World::new(&format!("schedule: '0 3 * * *', {AFTER_USERS}")),
    );
    assert_eq!(
        world.beside(users.at("01-02 03:00")).says(),
        "Ready WaitingForDependency"
    );
    assert_eq!(
        world.beside(users.fail()).says(),
        "Reconciling WaitingForDependency"
    );
    assert!(
        world
            .health()
            .message
            .ends_with("users has not loaded the slot 2026-01-02T02:00:00Z")
    );
    assert!(
        world
            .beside(users.at("01-03 03:00").succeed())
            .created
            .is_empty(),
        "a later slot is no substitute"
    );
    assert_eq!(
        world
            .beside(users.annotate(names::RETRY, "1").succeed())
            .succeed()
            .started()
            .len(),
        2
    );

    assert_eq!(
        world
            .succeed()
            .beside(users.at("01-04 03:00").fail())
            .started()
            .len(),
        2
    );
    assert_eq!(
        world
            .beside(users.annotate(names::WAIVE, "1"))
            .started()
            .len(),
        3
    );
}

#[test]
fn a_backfill_follows_its_dependencys_backfill() {
    let backfill = nightly("backfill: {from: '2025-12-31', to: '2026-01-01'}");
    let (mut users, mut world) = (
        World::new(&backfill),
        World::new(&format!("{backfill}, {AFTER_USERS}")),
    );
    assert!(world.beside(&users).created.is_empty());
    assert_eq!(
        world.beside(users.succeed()).succeed().started(),
        ["12-31 02:00"]
    );
    assert_eq!(
        world.beside(users.succeed()).succeed().says(),
        "Ready Scheduled"
    );
}

#[test]
fn a_one_off_waits_for_a_one_off_and_a_cycle_is_refused() {
    let (mut users, mut world) = (World::new(""), World::new(AFTER_USERS));
    assert!(
        world.health().message.ends_with("users does not exist")
            && world.beside(&users).created.is_empty()
    );
    assert_eq!(
        world
            .beside(&World::new("dependsOn: [{name: load}]"))
            .says(),
        "Stalled InvalidSpec"
    );
    assert!(world.health().message.ends_with("load -> users -> load") && world.wake.is_some());
    assert_eq!(
        world.beside(users.succeed()).succeed().says(),
        "Ready Loaded"
    );
}

#[test]
fn requests_for_slots_wait_in_turn_and_fill_missing_ones() {
    let mut world = World::new(NIGHTLY);
    world.at("01-03 02:00").fail();
    for request in [
        "2026-01-02T02:00:00Z@a",
        "2025-12-30 02:00@b",
        "2026-01-02T02:00:00Z@c",
    ] {
        world.annotate(names::RUN, request);
    }
    assert_eq!(
        world.succeed().succeed().succeed().says(),
        "Ready Scheduled"
    );
    assert_eq!(world.started()[2..], ["01-02 02:00", "12-30 02:00"]);
}

#[test]
fn a_manual_schedule_runs_only_what_is_asked_for() {
    let mut world = World::new("schedule: '@manual'");
    assert_eq!(
        (world.at("03-01 00:00").says(), world.created.len()),
        ("Ready Scheduled".into(), 0)
    );
    world
        .annotate(names::RUN, "2026-02-01@a")
        .succeed()
        .annotate(names::RUN, "ann@example.com")
        .succeed();
    assert_eq!(world.started(), ["02-01 00:00", "03-01 00:00"]);
}

#[test]
fn a_cancelled_run_is_not_retried_until_someone_asks() {
    let mut world = World::new("");
    assert!(!is_cancelled(
        world.annotate(names::CANCEL, "other@1").oldest_active()
    ));
    assert!(is_cancelled(
        world
            .annotate(names::RUN, "1")
            .annotate(names::CANCEL, "2")
            .oldest_active()
    ));
    assert_eq!(
        (world.fail_for_now().health().state, world.created.len()),
        (State::Stalled, 1)
    );
    assert!(!is_cancelled(
        world.annotate(names::RETRY, "1").oldest_active()
    ));
    assert_eq!(
        world.fail_for_now().annotate(names::CANCEL, "3").says(),
        "Stalled Unreachable"
    );
}

#[test]
fn a_wait_for_a_load_that_is_rolled_back_is_not_routine() {
    let mut users = World::new(&nightly("rollbackTo: '2026-01-01T02:00:00Z'"));
    let mut world = World::new(&format!("schedule: '0 3 * * *', {AFTER_USERS}"));
    assert_eq!(
        world.beside(users.succeed().at("01-02 03:00")).says(),
        "Reconciling WaitingForDependency"
    );
}

#[test]
fn an_edit_that_brings_a_dependency_starts_no_run_before_it_is_met() {
    let mut world = World::new(NIGHTLY);
    world.at("01-02 02:00").fail_for_now();
    world.edit(&nightly(&format!("verify: full, {AFTER_USERS}")));
    assert_eq!(world.created.len(), 1);
}

#[test]
fn a_wait_behind_a_chain_is_routine_only_until_its_first_load_fails() {
    let after_raw = "dependsOn: [{name: raw}]";
    let backfill = "backfill: {from: '2026-01-01', to: '2026-01-01'}";
    for (first, second) in [
        (String::new(), after_raw.into()),
        (NIGHTLY.into(), after_raw.into()),
        (NIGHTLY.into(), nightly(after_raw)),
        (NIGHTLY.into(), nightly(&format!("{backfill}, {after_raw}"))),
    ] {
        let (mut raw, mut users) = (World::new(&first), World::new(&second));
        let mut world = World::new(&format!("schedule: '0 3 * * *', {AFTER_USERS}"));
        let mut says = |raw: &World| {
            users.among(&[("raw", raw)]);
            world.among(&[("raw", raw), ("users", &users)]).says()
        };
        assert_eq!(
            says(raw.at("01-02 03:00")),
            "Ready WaitingForDependency",
            "{second}"
        );
        assert_eq!(
            says(raw.fail()),
            "Reconciling WaitingForDependency",
            "{second}"
        );
        assert!(world.health().message.contains(", because raw "));
    }
}

#[test]
fn a_dependency_at_work_does_not_hide_one_that_failed() {
    let (mut users, mut raw) = (World::new(NIGHTLY), World::new(NIGHTLY));
    let mut world = World::new("schedule: '0 3 * * *', dependsOn: [{name: users}, {name: raw}]");
    world.among(&[
        ("users", users.at("01-02 03:00")),
        ("raw", raw.at("01-02 03:00").fail()),
    ]);
    assert_eq!(world.says(), "Reconciling WaitingForDependency");
    assert!(world.health().message.starts_with("spec.dependsOn: raw "));
}
