//! Steering each link to where its state wants it, and proving that it leads there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::netem::{self, Netem};
use super::netlink::Netlink;
use super::network::{self, Network};
use super::probe::{Probe, Prober};
use super::relay::{Relay, RelayReport};
use super::{Config, Host, Link, LinkState, Shaper};

/// Few enough for the default buffer of the socket that they all may arrive at.
const PROBES_AT_ONCE: usize = 64;

/// A link is broken only after both this long and [`PROBE_ATTEMPTS`], so a stall proves nothing.
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const PROBE_ATTEMPTS: u64 = 80;

const RETIRE_INTERVAL: Duration = Duration::from_millis(5);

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
    /// Started when first needed.
    relay: Option<Relay>,
    netem: Option<Netem>,
    states: BTreeMap<Link, LinkState>,
    routes: BTreeMap<Link, Route>,
    /// Changed, and not yet seen to work. They stay here if a call fails or is cancelled.
    unproven: BTreeSet<Link>,
    /// Links that need the relay only until it has delivered their last packets.
    retiring: BTreeSet<Link>,
    retirer: Option<tokio::task::JoinHandle<()>>,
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
            retiring: BTreeSet::new(),
            retirer: None,
        })));
        links.prove().await?;
        Ok(links)
    }

    pub async fn set(&self, states: &[(Link, LinkState)]) -> Result<()> {
        {
            let mut switch = lock(&self.0);
            switch.apply(states)?;
            let running = switch
                .retirer
                .as_ref()
                .is_some_and(|task| !task.is_finished());
            if !switch.retiring.is_empty() && !running {
                switch.retirer = Some(tokio::spawn(retire(Arc::downgrade(&self.0))));
            }
        }
        self.prove().await
    }

    async fn prove(&self) -> Result<()> {
        let (started, mut attempts) = (Instant::now(), 0);
        lock(&self.0).start_round();
        while let Some((link, route)) = { lock(&self.0).probe_unproven()? } {
            attempts += 1;
            ensure!(
                attempts < PROBE_ATTEMPTS || started.elapsed() < PROBE_DEADLINE,
                "the link from {link} is not as it was set: no probe reached {}",
                route.end()
            );
            tokio::time::sleep(Duration::from_millis(attempts - 1)).await;
        }
        Ok(())
    }

    pub fn clear_backlogs(&self) -> Result<()> {
        let switch = &mut *lock(&self.0);
        switch.relay.iter().for_each(Relay::hurry);
        if let Some(netem) = &mut switch.netem {
            for (&link, state) in &switch.states {
                netem
                    .empty(&mut switch.hub, link, state)
                    .with_context(|| format!("cannot empty the link from {link}"))?;
            }
        }
        Ok(())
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
async fn retire(switch: Weak<Mutex<Switch>>) {
    loop {
        tokio::time::sleep(RETIRE_INTERVAL).await;
        let Some(switch) = switch.upgrade() else {
            return;
        };
        let mut switch = lock(&switch);
        for link in switch.retiring.clone() {
            // On failure the relay goes on passing packets through, which is as good.
            if switch.steer(link).is_err() {
                switch.retiring.remove(&link);
            }
        }
        if switch.retiring.is_empty() {
            switch.retirer = None;
            return;
        }
    }
}

impl Switch {
    fn state(&self, link: Link) -> LinkState {
        self.states.get(&link).copied().unwrap_or_default()
    }

    fn route(&self, link: Link) -> Route {
        self.routes.get(&link).copied().unwrap_or_default()
    }

    fn needs_relay(&self, state: &LinkState) -> bool {
        state.hold || (state.is_shaped() && self.netem.is_none())
    }

    fn apply(&mut self, states: &[(Link, LinkState)]) -> Result<()> {
        for (link, state) in states {
            ensure!(link.from != link.to, "there is no link from {link}");
            for host in [link.from, link.to] {
                let known = !matches!(host, Host::Node(node) if node.index() >= self.nodes);
                ensure!(known, "this lab has no node {host}");
            }
            state.validate()?;
        }
        let mut changes: BTreeMap<_, _> = states.iter().copied().collect();
        changes.retain(|&link, state| *state != self.state(link) || self.unproven.contains(&link));
        if self.relay.is_none() && changes.values().any(|state| self.needs_relay(state)) {
            let relay = Relay::start(&mut self.hub, self.seed);
            self.relay = Some(relay.context("cannot start the relay")?);
        }
        self.states.extend(&changes);
        self.unproven.extend(changes.keys());

        // Cuts come first, so that no packet crosses a link that both states forbid, and so that
        // no two hosts are briefly joined that neither state joins.
        let failed = |link| move || format!("cannot change the link from {link}");
        for (&link, _) in changes.iter().filter(|(_, state)| state.cut) {
            self.steer(link).with_context(failed(link))?;
        }
        for &link in changes.keys() {
            self.shape(link).with_context(failed(link))?;
            self.steer(link).with_context(failed(link))?;
        }
        Ok(())
    }

    fn shape(&mut self, link: Link) -> Result<()> {
        let mut state = self.state(link);
        let mut exit = network::port(link.to);
        if let Some(netem) = &mut self.netem {
            netem.set(&mut self.hub, link, &state)?;
            if netem.has(link) {
                exit = network::netem_device(link);
            }
            state = LinkState {
                hold: state.hold,
                ..LinkState::default()
            };
        }
        if let Some(relay) = &self.relay {
            relay.set(link, state, exit);
        }
        Ok(())
    }

    fn steer(&mut self, link: Link) -> Result<()> {
        let state = self.state(link);
        self.retiring.remove(&link);
        let route = if state.cut {
            Route::Sink
        } else if self.needs_relay(&state) {
            Route::Relay
        } else if self.relay.as_ref().is_some_and(|relay| relay.is_busy(link)) {
            self.retiring.insert(link);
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

    /// Probes each unproven link once. Returns one that is still unproven, if any is.
    fn probe_unproven(&mut self) -> Result<Option<(Link, Route)>> {
        let links: Vec<_> = self.unproven.iter().copied().collect();
        for batch in links.chunks(PROBES_AT_ONCE) {
            for &link in batch {
                self.send_probe(link)?;
            }
            self.collect_probes(batch.iter().map(|link| link.to).collect())?;
        }
        Ok(self.unproven.first().map(|&link| (link, self.route(link))))
    }

    fn send_probe(&mut self, link: Link) -> Result<()> {
        let probe = Probe {
            link,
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
            for Probe { link, round } in probes {
                let (route, state) = (self.route(link), self.state(link));
                // netem passes probes on, and a link may have left the relay since its probe.
                let harmless = match place {
                    Route::Bridge => route == Route::Netem,
                    Route::Relay => !state.cut && !self.needs_relay(&state),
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
