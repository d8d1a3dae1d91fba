//! Steering each link to where its state wants it, and proving that it leads there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::config::{Config, Shaper};
use super::host::{Host, Link, Traffic};
use super::netem::{self, Netem};
use super::netlink::Netlink;
use super::network::{self, Network};
use super::probe::{Probe, Prober};
use super::relay::{Relay, RelayReport};
use super::state::LinkState;

/// Few enough for the default buffer of the socket that they all may arrive at.
const PROBES_AT_ONCE: usize = 64;

/// A link is broken only after both this long and [`PROBE_ATTEMPTS`], so a stall proves nothing.
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const PROBE_ATTEMPTS: u64 = 80;

const DRAIN_POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Route {
    #[default]
    Bridge,
    Sink,
    Relay,
    Netem,
}

impl Route {
    fn end(self) -> &'static str {
        match self {
            Route::Bridge => "its destination",
            Route::Sink => "the sink for cut links",
            Route::Relay => "the relay",
            Route::Netem => "netem",
        }
    }
}

pub(super) struct Links(Arc<Mutex<Switch>>);

struct Switch {
    nodes: usize,
    seed: u64,
    hub: Netlink,
    prober: Prober,
    round: u64,
    /// How many packets had entered each netem before this round's first probe.
    netem_counts: BTreeMap<Link, u32>,
    /// Started with the first fault.
    relay: Option<Relay>,
    netem: Option<Netem>,
    states: BTreeMap<Traffic, LinkState>,
    routes: BTreeMap<Link, Route>,
    /// Changed, and not yet seen to work. They stay here if a call fails or is cancelled.
    unproven: BTreeSet<Link>,
    /// Hosts whose broadcasts have yet to be seen at the relay.
    unproven_broadcasts: BTreeSet<Host>,
    /// Hosts whose broadcasts have yet to be sent there.
    bridged_broadcasts: BTreeSet<Host>,
    /// Links that need the relay only until it has delivered their last packets.
    draining: BTreeSet<Link>,
    drain_task: Option<tokio::task::JoinHandle<()>>,
}

impl Links {
    pub async fn new(network: &Network, config: &Config) -> Result<Links> {
        // A port forwards only once the kernel has noticed its carrier, a moment after wiring.
        let with_clients = |link: &Link| link.from == Host::Clients || link.to == Host::Clients;
        let links = Links(Arc::new(Mutex::new(Switch {
            nodes: config.nodes,
            seed: config.seed,
            hub: Netlink::open()?,
            prober: Prober::new(network)?,
            round: 0,
            netem_counts: BTreeMap::new(),
            relay: None,
            netem: (config.shaper == Shaper::Netem).then(|| Netem::new(config.seed)),
            states: BTreeMap::new(),
            routes: BTreeMap::new(),
            unproven: Link::all(config.nodes).filter(with_clients).collect(),
            unproven_broadcasts: BTreeSet::new(),
            bridged_broadcasts: network.hosts().collect(),
            draining: BTreeSet::new(),
            drain_task: None,
        })));
        links.prove().await?;
        Ok(links)
    }

    pub async fn set(&self, states: &[(Traffic, LinkState)]) -> Result<()> {
        {
            let mut switch = lock(&self.0);
            switch.apply(states)?;
            let running = switch
                .drain_task
                .as_ref()
                .is_some_and(|task| !task.is_finished());
            if !switch.draining.is_empty() && !running {
                switch.drain_task =
                    Some(tokio::spawn(return_drained_links(Arc::downgrade(&self.0))));
            }
        }
        self.prove().await
    }

    async fn prove(&self) -> Result<()> {
        let (started, mut attempts) = (Instant::now(), 0);
        lock(&self.0).start_round();
        while let Some(problem) = { lock(&self.0).probe_unproven()? } {
            attempts += 1;
            ensure!(
                attempts < PROBE_ATTEMPTS || started.elapsed() < PROBE_DEADLINE,
                "{problem}"
            );
            tokio::time::sleep(Duration::from_millis(attempts - 1)).await;
        }
        Ok(())
    }

    pub fn clear_backlogs(&self) -> Result<()> {
        let switch = &mut *lock(&self.0);
        switch.relay.iter().for_each(Relay::flush);
        if let Some(netem) = &mut switch.netem {
            let whole = switch.states.iter().filter(|(it, _)| it.port.is_none());
            for (&Traffic { link, .. }, state) in whole {
                netem
                    .empty(&mut switch.hub, link, state)
                    .with_context(|| format!("cannot empty the link from {link}"))?;
            }
        }
        Ok(())
    }

    pub fn take_port_hits(&self) -> BTreeSet<Traffic> {
        let switch = lock(&self.0);
        switch
            .relay
            .iter()
            .flat_map(Relay::take_port_hits)
            .collect()
    }

    pub fn report(&self) -> RelayReport {
        let switch = &mut *lock(&self.0);
        let mut report = switch.relay.as_ref().map(Relay::report).unwrap_or_default();
        if let Some(netem) = &mut switch.netem {
            report.overflowed += netem.overflowed(&mut switch.hub);
        }
        report
    }
}

fn lock(switch: &Mutex<Switch>) -> MutexGuard<'_, Switch> {
    switch.lock().expect("a change of links panicked")
}

/// Gives links back to the kernel as the relay finishes with them.
async fn return_drained_links(switch: Weak<Mutex<Switch>>) {
    loop {
        tokio::time::sleep(DRAIN_POLL).await;
        let Some(switch) = switch.upgrade() else {
            return;
        };
        let mut switch = lock(&switch);
        for link in switch.draining.clone() {
            // On failure the relay goes on passing packets through, which is as good.
            if switch.steer(link).is_err() {
                switch.draining.remove(&link);
            }
        }
        if switch.draining.is_empty() {
            switch.drain_task = None;
            return;
        }
    }
}

impl Switch {
    fn state(&self, traffic: impl Into<Traffic>) -> LinkState {
        self.states
            .get(&traffic.into())
            .copied()
            .unwrap_or_default()
    }

    fn route(&self, link: Link) -> Route {
        self.routes.get(&link).copied().unwrap_or_default()
    }

    /// Only the relay holds packets and tells ports apart, under either shaper.
    fn needs_relay(&self, link: Link) -> bool {
        let (state, mut ports) = (
            self.state(link),
            self.states.range(Traffic::each_port(link)),
        );
        state.hold
            || (state.is_shaped() && self.netem.is_none())
            || ports.any(|(_, state)| *state != LinkState::default())
    }

    fn apply(&mut self, states: &[(Traffic, LinkState)]) -> Result<()> {
        for (traffic, state) in states {
            traffic.validate(self.nodes)?;
            state.validate()?;
        }
        let mut changes: BTreeMap<_, _> = states.iter().copied().collect();
        changes.retain(|&traffic, state| {
            *state != self.state(traffic) || self.unproven.contains(&traffic.link)
        });
        if !changes.is_empty() {
            self.relay_broadcasts().context("cannot start the relay")?;
        }
        self.states.extend(&changes);
        self.unproven
            .extend(changes.keys().map(|traffic| traffic.link));

        // Cuts come first, so that no packet crosses a link that both states forbid, and so that
        // no two hosts are briefly joined that neither state joins.
        let failed = |link| move || format!("cannot change the link from {link}");
        let (cuts, others): (Vec<Traffic>, Vec<_>) = changes.keys().partition(|it| changes[it].cut);
        for &Traffic { link, .. } in &cuts {
            if self.state(link).cut {
                self.steer(link).with_context(failed(link))?;
            }
        }
        for batch in [cuts, others] {
            // A link is steered only when all its queues are ready, or a packet could miss them.
            for &traffic in &batch {
                self.shape(traffic).with_context(failed(traffic.link))?;
            }
            for &Traffic { link, .. } in &batch {
                self.steer(link).with_context(failed(link))?;
            }
        }
        Ok(())
    }

    /// The bridge would copy a broadcast or multicast frame to every host, past the links' filters.
    /// So from the first fault on, the relay makes those copies.
    fn relay_broadcasts(&mut self) -> Result<()> {
        if self.relay.is_none() {
            self.relay = Some(Relay::start(&mut self.hub, self.nodes, self.seed)?);
        }
        while let Some(&host) = self.bridged_broadcasts.first() {
            self.hub
                .execute(network::group_filter(host).set(Some(network::RELAY)))?;
            self.bridged_broadcasts.remove(&host);
            self.unproven_broadcasts.insert(host);
        }
        Ok(())
    }

    fn shape(&mut self, traffic: Traffic) -> Result<()> {
        let (link, mut state) = (traffic.link, self.state(traffic));
        let mut exit = network::port(link.to);
        if let Some(netem) = self.netem.as_mut().filter(|_| traffic.port.is_none()) {
            netem.set(&mut self.hub, link, &state)?;
            if netem.has(link) {
                exit = network::netem_device(link);
            }
            state = LinkState {
                cut: state.cut,
                hold: state.hold,
                ..LinkState::default()
            };
        }
        if let Some(relay) = &self.relay {
            relay.set(traffic, state, exit);
        }
        Ok(())
    }

    fn steer(&mut self, link: Link) -> Result<()> {
        let state = self.state(link);
        self.draining.remove(&link);
        let route = if state.cut {
            Route::Sink
        } else if self.needs_relay(link) {
            Route::Relay
        } else if self.relay.as_ref().is_some_and(|relay| relay.is_busy(link)) {
            self.draining.insert(link);
            Route::Relay
        } else if self.netem.as_ref().is_some_and(|netem| netem.has(link)) {
            Route::Netem
        } else {
            Route::Bridge
        };
        if route == self.route(link) {
            return Ok(());
        }
        let filter = network::filter(link);
        let request = match route {
            Route::Bridge => filter.delete(),
            Route::Sink => filter.set(Some(network::SINK)),
            Route::Relay => filter.set(Some(network::RELAY)),
            Route::Netem => filter.set(Some(network::netem_device(link))),
        };
        self.hub
            .execute(request)
            .context("the kernel refused its filter (modules cls_u32 and act_mirred)")?;
        self.routes.insert(link, route);
        Ok(())
    }

    fn start_round(&mut self) {
        self.round += 1;
        self.netem_counts.clear();
    }

    /// Probes each unproven link once. Describes one that is still unproven, if any is.
    fn probe_unproven(&mut self) -> Result<Option<String>> {
        for &from in &self.unproven_broadcasts {
            self.prober.send(Probe {
                from,
                to: None,
                round: self.round,
            });
        }
        if !self.unproven_broadcasts.is_empty() {
            self.collect_probes(BTreeSet::new())?;
        }
        let links: Vec<_> = self.unproven.iter().copied().collect();
        for batch in links.chunks(PROBES_AT_ONCE) {
            for &link in batch {
                self.send_probe(link)?;
            }
            self.collect_probes(batch.iter().map(|link| link.to).collect())?;
        }
        let link = self.unproven.first().map(|&link| {
            let end = self.route(link).end();
            format!("the link from {link} is not as it was set: no probe reached {end}")
        });
        let broadcast = self.unproven_broadcasts.first();
        Ok(link.or(broadcast.map(|host| {
            format!("broadcasts from {host} evade faults: no probe reached the relay")
        })))
    }

    fn send_probe(&mut self, link: Link) -> Result<()> {
        let probe = Probe {
            from: link.from,
            to: Some(link.to),
            round: self.round,
        };
        if self.route(link) != Route::Netem {
            self.prober.send(probe);
            return Ok(());
        }
        // netem may lose the probe or keep it for long, so its counters are the evidence.
        let now = netem::entered(&mut self.hub, link)?;
        let before = *self.netem_counts.entry(link).or_insert(now);
        self.prober.send(probe);
        if netem::entered(&mut self.hub, link)? != before {
            self.unproven.remove(&link);
        }
        Ok(())
    }

    fn collect_probes(&mut self, hosts: BTreeSet<Host>) -> Result<()> {
        let arrived = hosts.into_iter().flat_map(|host| self.prober.arrived(host));
        let relayed = self.relay.as_ref().map(Relay::take_probes).transpose()?;
        let sightings = [
            (Route::Bridge, arrived.collect()),
            (Route::Sink, self.prober.sunk()),
            (Route::Relay, relayed.unwrap_or_default()),
        ];
        for (place, probes) in sightings {
            for Probe { from, to, round } in probes {
                let Some(link) = to.map(|to| Link { from, to }) else {
                    if place == Route::Relay {
                        self.unproven_broadcasts.remove(&from);
                    }
                    continue;
                };
                let (route, state) = (self.route(link), self.state(link));
                // netem passes probes on, and a link may have left the relay since its probe.
                let harmless = match place {
                    Route::Bridge => route == Route::Netem,
                    Route::Relay => !state.cut && !self.needs_relay(link),
                    Route::Sink | Route::Netem => false,
                };
                if round != self.round {
                    continue;
                } else if place == route {
                    self.unproven.remove(&link);
                } else if !harmless {
                    self.unproven.insert(link);
                    bail!(
                        "the link from {link} is not as it was set: a probe reached {} and not {}",
                        place.end(),
                        route.end()
                    );
                }
            }
        }
        Ok(())
    }
}
