//! A socket to each primary. It breaks, for good, when a socket fails or the primaries change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Value;
use tokio::sync::watch;

use super::client::Dialer;
use super::guard::Guarding;
use super::reply::{self, Refusal};
use super::topology::{SentinelWatch, Topology};
use super::{Address, Connection, Primary, Request};
use crate::runtime::error::{Error, Result};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_REDIRECTS: usize = 16;

pub struct Link {
    dialer: Arc<Dialer>,
    /// In the order of the primaries.
    connections: Vec<Connection>,
    routes: Mutex<Routes>,
    /// Nodes with no slot yet, which are taking in their first.
    newcomers: tokio::sync::Mutex<HashMap<Address, Arc<Connection>>>,
    sentinels: Option<tokio::sync::Mutex<SentinelWatch>>,
    failure: watch::Sender<Option<Error>>,
    pub(super) guarding: tokio::sync::Mutex<Guarding>,
}

/// What goes to one node, and for each request in it, its number and whether `ASKING` precedes it.
type Pipeline = (Request, Vec<(usize, bool)>);

struct Routes {
    topology: Topology,
    owners: Vec<u16>,
}

impl Link {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        topology: Topology,
        connections: Vec<Connection>,
        sentinels: Option<SentinelWatch>,
    ) -> Arc<Self> {
        let routes = Mutex::new(Routes { owners: topology.owners(), topology });
        let (sentinels, failure) = (sentinels.map(tokio::sync::Mutex::new), watch::Sender::new(None));
        let (newcomers, guarding) = Default::default();
        let link = Arc::new(Self { dialer, connections, routes, newcomers, sentinels, failure, guarding });
        tokio::spawn(keep_checking(Arc::downgrade(&link)));
        link
    }

    pub fn primaries(&self) -> Vec<Primary> {
        self.routes().topology.primaries.clone()
    }

    pub fn is_cluster(&self) -> bool {
        self.routes().topology.is_cluster()
    }

    pub fn says_standalone(&self) -> bool {
        self.routes().topology.says_standalone
    }

    pub fn is_broken(&self) -> bool {
        self.failure.borrow().is_some()
    }

    pub fn fail(&self, error: Error) -> Error {
        // The first failure is the cause of any others.
        if !self.is_broken() {
            self.failure.send_replace(Some(error.clone()));
        }
        error
    }

    /// Runs `work` unless the link breaks first. If `work` fails, so does the link.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut failure = self.failure.subscribe();
        let broken = async { failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone()) };
        tokio::select! {
            biased;
            Some(error) = broken => Err(error),
            outcome = work => outcome.map_err(|error| self.fail(error)),
        }
    }

    /// Another socket to a primary, for commands that block or that watch keys.
    pub async fn connect(&self, primary: usize) -> Result<Connection> {
        let address = self.routes().topology.primaries[primary].address.clone();
        self.guard(self.dialer.connect(&address)).await
    }

    /// Sends to one primary, whatever the keys.
    pub async fn send_to(&self, primary: usize, request: Request) -> Result<Vec<Value>> {
        self.guard(self.connections[primary].send(request)).await
    }

    pub async fn send_one(&self, request: &Request) -> Result<Vec<Value>> {
        Ok(self.send(&[request]).await?.pop().unwrap_or_default())
    }

    /// The replies to each request, through one pipeline for each primary.
    pub async fn send(&self, requests: &[&Request]) -> Result<Vec<Vec<Value>>> {
        let mut answers = vec![Vec::new(); requests.len()];
        // Each with the node that an `ASK` named.
        let mut pending: Vec<(usize, Option<Address>)> = (0..requests.len()).map(|index| (index, None)).collect();
        for _ in 0..MAX_REDIRECTS {
            self.guard(self.exchange(requests, &pending, &mut answers)).await?;
            let mut redirected = Vec::new();
            for (index, _) in pending {
                let Some(error) = reply::first_error(&answers[index]) else { continue };
                if reply::classify(error) == Refusal::WrongServer {
                    let target = self.follow(error, requests[index].slot).map_err(|error| self.fail(error))?;
                    redirected.push((index, target));
                }
            }
            if redirected.is_empty() {
                return Ok(answers);
            }
            pending = redirected;
        }
        Err(self.fail(Error::outage("the nodes of the Redis Cluster disagree on who owns a slot")))
    }

    async fn exchange(
        &self,
        requests: &[&Request],
        pending: &[(usize, Option<Address>)],
        answers: &mut [Vec<Value>],
    ) -> Result<()> {
        let mut pipelines: HashMap<Result<usize, &Address>, Pipeline> = HashMap::new();
        {
            let routes = self.routes();
            for (index, asked) in pending {
                let node = match asked {
                    Some(address) => routes.place_of(address).ok_or(address),
                    None => Ok(routes.owners[usize::from(requests[*index].slot)].into()),
                };
                let (pipeline, members) = pipelines.entry(node).or_default();
                if asked.is_some() {
                    pipeline.push(&["ASKING"]);
                }
                pipeline.append(requests[*index]);
                members.push((*index, asked.is_some()));
            }
        }
        let sent = pipelines.into_iter().map(|(node, (pipeline, members))| async move {
            let replies = match node {
                Ok(primary) => self.connections[primary].send(pipeline).await?,
                Err(address) => self.newcomer(address).await?.send(pipeline).await?,
            };
            Ok::<_, Error>((replies, members))
        });
        for (replies, members) in try_join_all(sent).await? {
            let mut replies = replies.into_iter();
            for (index, asked) in members {
                answers[index] = replies.by_ref().skip(asked.into()).take(requests[index].replies).collect();
            }
        }
        Ok(())
    }

    /// Learns from a `MOVED`, or gives the node that an `ASK` names.
    fn follow(&self, error: &redis::ServerError, slot: u16) -> Result<Option<Address>> {
        let mut routes = self.routes();
        let named = error.details().and_then(|details| Address::parse(details.split_once(' ')?.1));
        let target = named.map(|mut target| {
            if target.host.is_empty() {
                target.host.clone_from(&self.dialer.endpoint.address.host);
            }
            target
        });
        match (error.code(), target) {
            ("MOVED", _) if !routes.topology.is_cluster() => {
                Err(Error::outage("Redis is a cluster, and refused CLUSTER SLOTS; allow the user `+cluster|slots`"))
            }
            ("MOVED", Some(target)) if let Some(owner) = routes.place_of(&target) => {
                routes.owners[usize::from(slot)] = owner as u16;
                Ok(None)
            }
            ("ASK", Some(target)) => Ok(Some(target)),
            _ => Err(reply::to_error(error)),
        }
    }

    async fn newcomer(&self, address: &Address) -> Result<Arc<Connection>> {
        let mut newcomers = self.newcomers.lock().await;
        if !newcomers.contains_key(address) {
            newcomers.insert(address.clone(), Arc::new(self.dialer.connect(address).await?));
        }
        Ok(Arc::clone(&newcomers[address]))
    }

    /// Breaks the link if its primaries have been replaced. A deposed primary goes on acknowledging for seconds.
    pub async fn check(&self) -> Result<()> {
        let primaries = self.primaries();
        if let Some(sentinels) = &self.sentinels {
            // With no Sentinel in reach, the primary that we have is the best guess.
            if let Ok(named) = sentinels.lock().await.primary().await
                && named != primaries[0].address
            {
                return Err(self.fail(Error::outage(format!("Sentinel names a new primary, {named}"))));
            }
        } else if self.is_cluster() {
            let asked = fastrand::usize(..primaries.len());
            let discover = self.guard(Topology::discover(&self.connections[asked], &primaries[asked].address));
            // A node that hangs can't say that it was replaced. The next check asks another.
            let Ok(topology) = tokio::time::timeout(CHECK_INTERVAL, discover).await else { return Ok(()) };
            let topology = topology?;
            if !topology.primaries.iter().map(|new| &new.address).eq(primaries.iter().map(|old| &old.address)) {
                return Err(self.fail(Error::outage("the primaries of the Redis Cluster changed")));
            }
            if topology.primaries != primaries {
                *self.routes() = Routes { owners: topology.owners(), topology };
            }
        } else {
            self.send_to(0, Request::default().with(&redis::cmd("PING"))).await?;
        }
        Ok(())
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Routes {
    fn place_of(&self, address: &Address) -> Option<usize> {
        self.topology.primaries.iter().position(|primary| primary.address == *address)
    }
}

async fn keep_checking(link: Weak<Link>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some(link) = link.upgrade() else { return };
        if link.check().await.is_err() {
            return;
        }
    }
}
