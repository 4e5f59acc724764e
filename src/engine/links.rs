//! The task that connects to the sinks' Redis, and reads and writes the markers there.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Input, Inputs, Job};
use crate::error::{Error, Result};
use crate::progress::{Checkpoint, Event, Marker, MarkerKey, Watch};
use crate::redis::{Client, Link};
use crate::sink::hyperloglog::{Eviction, KeyRate};
use crate::telemetry::{Backoff, Service};
use crate::watch::{self, Opened, Watcher};

/// A link that has lasted this long ends its outage. One that breaks sooner goes on backing off.
const STABLE: Duration = Duration::from_secs(2);

pub enum Request {
    /// With why the last link was given up.
    Connect(Option<Error>),
    Survey(Vec<MarkerKey>),
    Checkpoint(Checkpoint),
    Forget(Vec<MarkerKey>),
}

/// What a pass's sinks write through.
#[derive(Clone, Default)]
pub struct Connections {
    pub counters: Vec<CountersConnection>,
    pub commands: Vec<Client>,
    pub dead_letters: Option<Client>,
}

#[derive(Clone)]
pub struct CountersConnection {
    pub client: Client,
    /// Under recovery, the one link that the sink may use.
    pub link: Option<Arc<Link>>,
    /// It outlasts any one link.
    pub key_rate: Arc<Mutex<KeyRate>>,
}

/// A sink with counters.
#[derive(Default)]
struct Watched {
    watcher: Option<Watcher>,
    /// Whether the server allows recovery. None before it is asked.
    recovers: Option<bool>,
    has_connected: bool,
    /// Of links that are gone.
    old_witnesses: Vec<String>,
    old_evictions: Vec<i64>,
}

pub struct Links {
    job: Arc<Job>,
    inputs: Inputs,
    connections: Connections,
    sinks: Vec<Watched>,
    connected_at: Instant,
    /// Slots that were met on the move, after each of which the markers try other ones.
    redirects: usize,
    backoff: Backoff,
}

impl Links {
    pub fn new(job: &Arc<Job>, inputs: &Inputs) -> Self {
        let client = |endpoint| Client::new(endpoint, &job.metrics);
        let mut connections = Connections::default();
        // A dry run connects to nothing.
        if job.observer.is_none() {
            for sink in &job.sinks.counters {
                let key_rate = Arc::new(Mutex::new(KeyRate::new(sink.new_keys_per_minute)));
                connections.counters.push(CountersConnection { client: client(&sink.endpoint), link: None, key_rate });
            }
            connections.commands = job.sinks.commands.iter().map(client).collect();
            connections.dead_letters = job.sinks.dead_letters.as_ref().and_then(|letters| letters.redis()).map(client);
        }
        Self {
            sinks: connections.counters.iter().map(|_| Watched::default()).collect(),
            connections,
            job: Arc::clone(job),
            inputs: inputs.clone(),
            connected_at: Instant::now(),
            redirects: 0,
            backoff: Backoff::new(&job.metrics, Service::Redis),
        }
    }

    /// Ends, and deletes its witnesses, when no more can be asked of it.
    pub async fn serve(mut self, mut requests: UnboundedReceiver<Request>) {
        while let Some(request) = requests.recv().await {
            let answer = match request {
                Request::Connect(cause) => {
                    tokio::select! {
                        connected = self.keep_connecting(cause) => connected.unwrap_or_else(|error| self.inputs.tell(Event::Failed(error))),
                        () = until_closed(&mut requests) => return,
                    }
                    continue;
                }
                Request::Survey(keys) => self.survey(&keys).await.map(Event::Surveyed),
                Request::Checkpoint(checkpoint) => self.checkpoint(&checkpoint).await,
                Request::Forget(keys) => {
                    for (sink, watcher) in self.watchers() {
                        watcher.forget(&keys.iter().filter(|key| key.shard.sink == sink).collect::<Vec<_>>()).await;
                    }
                    continue;
                }
            };
            self.inputs.tell(answer.unwrap_or_else(Event::Disconnected));
        }
        for (_, watcher) in self.watchers() {
            watch::delete(&watcher.link, watcher.witness().into_iter()).await;
        }
    }

    fn watchers(&self) -> impl Iterator<Item = (usize, &Watcher)> {
        self.sinks.iter().enumerate().filter_map(|(number, sink)| Some((number, sink.watcher.as_ref()?)))
    }

    async fn keep_connecting(&mut self, mut cause: Option<Error>) -> Result<()> {
        loop {
            for sink in &mut self.sinks {
                if let Some(watcher) = sink.watcher.take() {
                    sink.old_witnesses.extend(watcher.witness());
                    sink.old_evictions = watcher.evictions();
                }
            }
            if let Some(cause) = cause.take() {
                self.redirects += usize::from(cause.is_reply("ASK"));
                self.backoff.wait(cause).await?;
            }
            match self.connect().await {
                Ok(()) => break,
                Err(error) => cause = Some(error),
            }
        }
        self.backoff.rest();
        self.connected_at = Instant::now();
        let recovers = !self.sinks.is_empty() && self.sinks.iter().all(|sink| sink.watcher.is_some());
        self.job.metrics.recovery_enabled.set(recovers.into());
        let keys = |(sink, watcher): (usize, &Watcher)| watcher.witness().into_iter().map(move |key| (sink, key));
        let event = Event::Connected { watches: self.watches(), witness: self.watchers().flat_map(keys).collect() };
        self.inputs.send(Input::Connected(self.connections.clone(), event));
        Ok(())
    }

    async fn connect(&mut self) -> Result<()> {
        for client in self.connections.commands.iter().chain(&self.connections.dead_letters) {
            client.link().await?;
        }
        for (number, (sink, connection)) in self.sinks.iter_mut().zip(&mut self.connections.counters).enumerate() {
            let config = &self.job.sinks.counters[number];
            let is_watched = config.recovery && self.job.is_log;
            let link = if is_watched { connection.client.open().await? } else { connection.client.link().await? };
            match Eviction::ask(&link).await?.judge(self.job.has_ttl[number], config.allows_eviction) {
                Err(refusal) if !sink.has_connected => return Err(refusal),
                Err(refusal) => tracing::error!("{refusal}"),
                Ok(Some(warning)) if !sink.has_connected => tracing::warn!("{warning}"),
                Ok(_) => {}
            }
            sink.has_connected = true;
            if is_watched {
                sink.watch(link, number, self.redirects).await?;
            }
            connection.link = sink.watcher.as_ref().map(|watcher| Arc::clone(&watcher.link));
        }
        Ok(())
    }

    fn watches(&self) -> Vec<Watch> {
        let watch = |sink: &Watched| match (&sink.watcher, sink.recovers) {
            (Some(watcher), _) => Watch::On(watcher.shards()),
            (None, Some(_)) => Watch::Refused,
            (None, None) => Watch::Off,
        };
        self.sinks.iter().map(watch).collect()
    }

    async fn survey(&self, keys: &[MarkerKey]) -> Result<Vec<Option<Marker>>> {
        let mut markers = vec![None; keys.len()];
        for (sink, watcher) in self.watchers() {
            let (places, own): (Vec<_>, Vec<_>) =
                keys.iter().enumerate().filter(|(_, key)| key.shard.sink == sink).unzip();
            for (place, marker) in places.into_iter().zip(watch::read_markers(&watcher.link, &own).await?) {
                markers[place] = marker;
            }
        }
        Ok(markers)
    }

    async fn checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<Event> {
        let watches = self.watches();
        let watchers =
            self.sinks.iter_mut().enumerate().filter_map(|(number, sink)| Some((number, sink.watcher.as_mut()?)));
        let on_each = watchers.map(async |(sink, watcher)| {
            let keeper = checkpoint.keeper.iter().flatten().filter(|(own, _)| *own == sink);
            let sees_keeper = watcher.sees(&keeper.map(|(_, key)| key.clone()).collect::<Vec<_>>()).await?;
            watcher
                .checkpoint(&checkpoint.markers.iter().filter(|(key, _)| key.shard.sink == sink).collect::<Vec<_>>())
                .await?;
            if checkpoint.is_last {
                watcher.link.check().await?;
            }
            Ok::<_, Error>(sees_keeper)
        });
        let sees_keeper = !try_join_all(on_each).await?.contains(&false);
        if self.connected_at.elapsed() > STABLE {
            self.backoff.reset();
        }
        Ok(Event::Checkpointed { watches, sees_keeper })
    }
}

/// Nothing else is asked while there is no link.
async fn until_closed(requests: &mut UnboundedReceiver<Request>) {
    while requests.recv().await.is_some() {}
}

impl Watched {
    async fn watch(&mut self, link: Arc<Link>, number: usize, redirects: usize) -> Result<()> {
        match (Watcher::open(link, number, redirects).await?, self.recovers) {
            (Opened::Watching(mut watcher), _) => {
                watcher.discount_evictions(&self.old_evictions);
                watch::delete(&watcher.link, self.old_witnesses.drain(..)).await;
                self.watcher = Some(watcher);
            }
            // A right that is withdrawn from a running job is an outage.
            (Opened::Refused(refusal), Some(true)) => return Err(Error::outage(format!("Redis answered {refusal}"))),
            (Opened::Refused(refusal), None) => {
                tracing::warn!("recovery is off, so writes that Redis loses stay lost: {refusal}");
            }
            (Opened::Refused(_), Some(false)) => {}
        }
        self.recovers = Some(self.watcher.is_some());
        Ok(())
    }
}
