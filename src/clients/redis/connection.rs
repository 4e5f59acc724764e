//! One pipelined socket, shared by any number of callers. Once it fails, it stays failed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::replies::Replies;
use super::{Address, Credentials, Request, Tls, bare_proxy, login, reply};
use crate::runtime::error::{Error, Result};
use crate::runtime::telemetry::{Metrics, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that owes a reply for this long counts as away.
const SLOW_REPLY: Duration = Duration::from_secs(3);
/// The kernel would keep a connection to a dead peer for a quarter of an hour.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

type Caller = oneshot::Sender<Vec<Value>>;
pub(super) type Requests = mpsc::UnboundedSender<(Request, Caller)>;

pub struct Connection {
    address: Address,
    requests: Requests,
    failure: Arc<OnceLock<String>>,
    /// Dropping it closes the socket.
    tasks: JoinSet<()>,
    /// The server is a proxy that would close the socket for a command that it lacks.
    pub(super) is_bare_proxy: bool,
}

impl Connection {
    pub async fn open(address: &Address, tls: Option<&Tls>, metrics: Option<&Metrics>) -> Result<Self> {
        let connect = async {
            let socket = dial(address).await.map_err(|error| Error::outage(error.to_string()))?;
            Ok(match tls {
                Some(tls) => Self::over(tls.wrap(socket, &address.host).await?, address, metrics),
                None => Self::over(socket, address, metrics),
            })
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(Error::outage("timed out")));
        connected.map_err(|error| error.within(format_args!("can't connect to Redis at {address}")))
    }

    fn over(
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
        address: &Address,
        metrics: Option<&Metrics>,
    ) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let failure = Arc::new(OnceLock::new());
        let mut driver = JoinSet::new();
        driver.spawn(drive(socket, queue, Arc::clone(&failure), metrics.cloned()));
        Self { address: address.clone(), requests, failure, tasks: driver, is_bare_proxy: false }
    }

    pub async fn log_in(&mut self, credentials: &Credentials, database: u32) -> Result<()> {
        let mut setup = credentials.request().await?;
        if credentials.may_change() {
            self.tasks.spawn(login::renew(credentials.clone(), setup.clone(), self.requests.clone()));
        }
        if database != 0 {
            setup.push(&["SELECT", &database.to_string()]);
        }
        let Some(error) = reply::first_error(&self.send(setup).await?).map(reply::to_error) else { return Ok(()) };
        Err(error.within(format_args!("can't log in to Redis at {}", self.address)))
    }

    /// A reply for each command. The server's errors are among them; `Err` means that the socket failed.
    pub async fn send(&self, request: Request) -> Result<Vec<Value>> {
        if !self.is_bare_proxy {
            return self.pass_on(request).await;
        }
        let (known, refusals) = bare_proxy::sift(&request);
        let mut replies = self.pass_on(known).await?.into_iter();
        Ok(refusals.into_iter().filter_map(|refusal| refusal.or_else(|| replies.next())).collect())
    }

    async fn pass_on(&self, request: Request) -> Result<Vec<Value>> {
        let (caller, replies) = oneshot::channel();
        let _ = self.requests.send((request, caller));
        replies.await.map_err(|_| {
            let cause = self.failure.get().map_or("closed", String::as_str);
            Error::outage(format!("lost the connection to Redis at {}: {cause}", self.address))
        })
    }

    pub async fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        reply::parse_last(self.send(Request::default().with(command)).await?)
    }
}

async fn dial(address: &Address) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    let keepalive = socket2::TcpKeepalive::new().with_time(REPLY_TIMEOUT);
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Ok(socket)
}

async fn drive(
    socket: impl AsyncRead + AsyncWrite,
    mut queue: mpsc::UnboundedReceiver<(Request, Caller)>,
    failure: Arc<OnceLock<String>>,
    metrics: Option<Metrics>,
) {
    let (mut reader, mut writer) = tokio::io::split(socket);
    let (sent, mut owed) = mpsc::unbounded_channel();
    let write = async {
        while let Some((request, caller)) = queue.recv().await {
            let _ = sent.send((request.replies, request.most_bytes, request.unparsed, caller));
            writer.write_all(&request.bytes).await?;
        }
        std::io::Result::Ok(())
    };
    let read = async {
        let mut incoming = Replies::default();
        while let Some((count, most_bytes, unparsed, caller)) = owed.recv().await {
            (incoming.room, incoming.keeps_arrays_unparsed) = (most_bytes, unparsed);
            let mut replies = Vec::with_capacity(count);
            let all = async {
                while replies.len() < count {
                    replies.push(incoming.next(&mut reader).await?);
                }
                Ok(())
            };
            if let Err(cause) = in_time(all, metrics.as_ref()).await {
                failure.get_or_init(|| cause);
                return;
            }
            let _ = caller.send(replies);
        }
    };
    tokio::select! {
        Err(error) = write => drop(failure.set(error.to_string())),
        () = read => {}
    }
}

async fn in_time(replies: impl Future<Output = std::io::Result<()>>, metrics: Option<&Metrics>) -> Result<(), String> {
    let mut replies = std::pin::pin!(replies);
    let outcome = match timeout(SLOW_REPLY, &mut replies).await {
        Ok(outcome) => outcome,
        Err(_) => {
            let _waiting = metrics.map(|metrics| metrics.wait_for(Service::Redis));
            let late = timeout(REPLY_TIMEOUT - SLOW_REPLY, replies).await;
            late.map_err(|_| format!("no reply for {} s", REPLY_TIMEOUT.as_secs()))?
        }
    };
    outcome.map_err(|error| error.to_string())
}
